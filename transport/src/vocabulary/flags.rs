named_flags! {
    /// What an endpoint can do. See `fi_getinfo(3)`.
    Caps, "capability", "FI_" {
        MSG = 1, RMA = 2, TAGGED = 3, ATOMIC = 4, MULTICAST = 5, COLLECTIVE = 6,
        READ = 8, WRITE = 9, RECV = 10, SEND = 11, REMOTE_READ = 12, REMOTE_WRITE = 13,
        MULTI_RECV = 16, TRIGGER = 20, FENCE = 21, AV_USER_ID = 41, PEER = 43, HMEM = 47,
        RMA_PMEM = 49, SOURCE_ERR = 50,
        LOCAL_COMM = 51, REMOTE_COMM = 52, SHARED_AV = 53, RMA_EVENT = 56, SOURCE = 57,
        NAMED_RX_CTX = 58, DIRECTED_RECV = 59,
    }
}

named_flags! {
    /// The flags of an operation or of its completion. See `fi_msg(3)` and `fi_cq(3)`.
    Flags, "flag", "FI_" {
        MSG = 1, TAGGED = 3, RMA = 2, ATOMIC = 4,
        SEND = 11, RECV = 10, READ = 8, WRITE = 9, REMOTE_READ = 12, REMOTE_WRITE = 13,
        REMOTE_CQ_DATA = 17, MULTI_RECV = 16, MORE = 18, FENCE = 21, COMPLETION = 24, INJECT = 25,
        INJECT_COMPLETE = 26, TRANSMIT_COMPLETE = 27, DELIVERY_COMPLETE = 28, MATCH_COMPLETE = 31,
        PEEK = 19, CLAIM = 59, DISCARD = 58,
    }
}

named_flags! {
    /// The uses for which memory is registered. See `fi_mr(3)`.
    Access, "access flag", "FI_" {
        SEND = 11, RECV = 10, READ = 8, WRITE = 9, REMOTE_READ = 12, REMOTE_WRITE = 13,
    }
}

impl Access {
    /// Every use by this rank's own operations, and none by a peer.
    pub const LOCAL: Self = Self::SEND
        .union(Self::RECV)
        .union(Self::READ)
        .union(Self::WRITE);
    /// Reads, writes and atomics by a peer.
    pub const REMOTE: Self = Self::REMOTE_READ.union(Self::REMOTE_WRITE);
}

named_flags! {
    /// Requirements that a provider may put on the program. See `fi_getinfo(3)`.
    Mode, "mode bit", "FI_" {
        CONTEXT = 59, CONTEXT2 = 52, MSG_PREFIX = 58, ASYNC_IOV = 57, RX_CQ_DATA = 56,
        LOCAL_MR = 55,
    }
}

named_flags! {
    /// What a provider demands of memory registration. See `fi_mr(3)`.
    MrMode, "mr_mode bit", "FI_MR_" {
        BASIC = 0, SCALABLE = 1, LOCAL = 2, RAW = 3, VIRT_ADDR = 4, ALLOCATED = 5, PROV_KEY = 6,
        MMU_NOTIFY = 7, RMA_EVENT = 8, ENDPOINT = 9, HMEM = 10, COLLECTIVE = 11,
    }
}

impl MrMode {
    /// The same demands without the legacy bits: `FI_MR_BASIC` stands for three others, and
    /// `FI_MR_SCALABLE` for none.
    #[doc(hidden)]
    pub fn spelled_out(self) -> Self {
        let modern = self - Self::BASIC - Self::SCALABLE;
        if self.contains(Self::BASIC) {
            modern | Self::VIRT_ADDR | Self::ALLOCATED | Self::PROV_KEY
        } else {
            modern
        }
    }
}

named_flags! {
    /// Which operations to one peer keep their order. `WAW` is write after write, `SAS` send after
    /// send, and `R` a read. See `fi_endpoint(3)`.
    Order, "ordering", "FI_ORDER_" {
        RAR = 0, RAW = 1, RAS = 2, WAR = 3, WAW = 4, WAS = 5, SAR = 6, SAW = 7, SAS = 8,
        RMA_RAR = 32, RMA_RAW = 33, RMA_WAR = 34, RMA_WAW = 35,
        ATOMIC_RAR = 36, ATOMIC_RAW = 37, ATOMIC_WAR = 38, ATOMIC_WAW = 39,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_are_read_as_people_type_them() {
        let expected = Caps::RMA | Caps::REMOTE_WRITE;
        for text in [
            "FI_RMA|FI_REMOTE_WRITE",
            "rma, fi_remote_write",
            " RMA  remote-write ",
        ] {
            assert_eq!(text.parse(), Ok(expected));
        }
        assert_eq!("mr_basic".parse(), Ok(MrMode::BASIC));
        assert_eq!("0".parse(), Ok(Order::empty()));
    }

    #[test]
    fn a_misspelt_flag_gets_a_suggestion() {
        let error = "FI_TAGED".parse::<Caps>().unwrap_err();
        assert_eq!(
            error.to_string(),
            "unknown capability `FI_TAGED`; did you mean `FI_TAGGED`?"
        );
    }

    #[test]
    fn unnamed_bits_are_printed() {
        assert_eq!(
            Flags::from_bits_retain(1 << 61 | 2).to_string(),
            "FI_MSG|0x2000000000000000"
        );
    }
}
