//! Packets, and the other events on the agenda.

use muslin_models::rules::{Channel, Settings};

use crate::base::{Ep, LateKey, LinkKey, PacketKey, RequestKey, Tx};

/// What a packet says. An endpoint sends the last five to itself, to act at its next progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Connect,
    Accept,
    /// The sender's side of the connection is gone.
    Disconnect,
    /// Asks for room for a transfer that is larger than the send window.
    WindowRequest(Tx),
    WindowGrant(Tx),
    /// The operation itself, or the header of a rendezvous.
    Operation(Tx),
    /// The operation has reached its level of completion, or has failed.
    Ack(Tx),
    /// Asks for the data of a rendezvous.
    DataRequest(Tx),
    /// The data of a rendezvous.
    Data(Tx),
    /// The answer to a read or a fetching atomic.
    Response(Tx),
    /// Asks for the operations that flow control has dropped.
    Resend,
    /// The endpoint has dropped an operation.
    Dropped,
    /// A rendezvous has been matched, and its data is yet to be asked for.
    Fetch(Tx),
    /// The endpoint's socket has been reset.
    SocketReset,
    /// The bytes have left, which is all that the completion needs.
    LocalCompletion(Tx),
    /// A write has landed, and the entry for its remote CQ data is due.
    RemoteCqData(Tx),
}

impl Kind {
    #[inline(always)]
    pub fn transfer(self) -> Option<Tx> {
        match self {
            Self::Connect | Self::Accept | Self::Disconnect | Self::SocketReset => None,
            Self::Resend | Self::Dropped => None,
            Self::Operation(tx)
            | Self::WindowRequest(tx)
            | Self::WindowGrant(tx)
            | Self::Ack(tx)
            | Self::DataRequest(tx)
            | Self::Fetch(tx)
            | Self::Data(tx)
            | Self::Response(tx)
            | Self::LocalCompletion(tx)
            | Self::RemoteCqData(tx) => Some(tx),
        }
    }

    /// Whether the packet stays unread while its receiver has stalled the link.
    pub(super) fn waits_behind_stall(self, settings: &Settings, was_accepted: bool) -> bool {
        match self {
            Self::Operation(_) => true,
            // Under `ends_by_halves`, the NIC or the connection manager reports a disconnect,
            // so the report does not queue behind messages.
            Self::Disconnect => !settings.ends_by_halves,
            Self::Response(_) => settings.channel != Channel::Messages,
            // A receiver that opened the old connection still takes it for alive, and refuses a new one.
            Self::Connect => settings.is_socket() && !was_accepted,
            Self::Ack(_) | Self::DataRequest(_) | Self::Data(_) => settings.is_socket(),
            _ => false,
        }
    }

    /// Keys the packet's random delay, so that each packet of a transfer has its own.
    #[inline(always)]
    pub fn delay_key(self) -> u8 {
        match self {
            Self::Operation(_) => 0,
            Self::Ack(_) => 1,
            Self::DataRequest(_) | Self::Fetch(_) => 2,
            Self::Data(_)
            | Self::Response(_)
            | Self::LocalCompletion(_)
            | Self::RemoteCqData(_) => 3,
            Self::Connect | Self::Accept | Self::Disconnect | Self::SocketReset => 4,
            Self::WindowRequest(_) | Self::WindowGrant(_) | Self::Resend | Self::Dropped => 6,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Packet {
    pub kind: Kind,
    pub link: LinkKey,
    /// The endpoint at the end of that link.
    pub to: Ep,
    /// The link's epoch when the packet was sent.
    pub epoch: u32,
}

#[derive(Clone, Copy)]
pub enum Event {
    Packet(Packet),
    /// Wakes a rank.
    Alarm(u32),
    /// A link that was stalled for a time is read again.
    Resume(LinkKey),
    /// A completion entry that was held back is written.
    Entry(LateKey),
    /// A connection request, or its refusal, arrives.
    Request(RequestKey),
    Adapter(PacketKey),
}
