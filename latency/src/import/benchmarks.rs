//! The benchmarks whose tables are read, and what each one measures.

/// How a benchmark sends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// One message at a time, and its answer.
    PingPong,
    /// One one-sided MPI call, and the synchronization that completes it.
    Synchronized,
    /// A window of messages from each sender. Its table has a rate, and no times.
    Stream {
        window: u32,
        senders: u32,
        is_bidirectional: bool,
    },
}

/// The benchmark that printed a table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Benchmark {
    pub tool: &'static str,
    pub op: &'static str,
    pub method: Method,
    pub is_on_device: bool,
}

impl Benchmark {
    pub const fn new(tool: &'static str, op: &'static str) -> Self {
        Self {
            tool,
            op,
            method: Method::PingPong,
            is_on_device: false,
        }
    }

    const fn synchronized(self) -> Self {
        let method = Method::Synchronized;
        Self { method, ..self }
    }

    pub const fn stream(self, window: u32, is_bidirectional: bool) -> Self {
        let method = Method::Stream {
            window,
            senders: 1,
            is_bidirectional,
        };
        Self { method, ..self }
    }

    /// `osu`, `ib` or `fi`.
    pub fn suite(&self) -> &'static str {
        self.tool.split('_').next().unwrap_or_default()
    }
}

const OSU_WINDOW: u32 = 64;
pub const PERFTEST_DEPTH: u32 = 128;

/// By the words of the title between `OSU` and `Test`, without the accelerator.
#[rustfmt::skip]
pub const OSU: [(&str, Benchmark); 14] = [
    ("latency", Benchmark::new("osu_latency", "tagged")),
    ("bandwidth", Benchmark::new("osu_bw", "tagged").stream(OSU_WINDOW, false)),
    ("bi-directional bandwidth", Benchmark::new("osu_bibw", "tagged").stream(OSU_WINDOW, true)),
    ("bidirectional bandwidth", Benchmark::new("osu_bibw", "tagged").stream(OSU_WINDOW, true)),
    ("multiple bandwidth / message rate", Benchmark::new("osu_mbw_mr", "tagged").stream(OSU_WINDOW, false)),
    ("mpi_put bandwidth", Benchmark::new("osu_put_bw", "write").stream(OSU_WINDOW, false)),
    ("mpi_put bi-directional bandwidth", Benchmark::new("osu_put_bibw", "write").stream(OSU_WINDOW, true)),
    ("mpi_get bandwidth", Benchmark::new("osu_get_bw", "read").stream(OSU_WINDOW, false)),
    ("mpi_put latency", Benchmark::new("osu_put_latency", "write").synchronized()),
    ("mpi_get latency", Benchmark::new("osu_get_latency", "read").synchronized()),
    ("mpi_fetch_and_op latency", Benchmark::new("osu_fop_latency", "atomic").synchronized()),
    ("mpi_accumulate latency", Benchmark::new("osu_acc_latency", "accumulate").synchronized()),
    ("mpi_get_accumulate latency", Benchmark::new("osu_get_acc_latency", "get-accumulate").synchronized()),
    ("mpi_compare_and_swap latency", Benchmark::new("osu_cas_latency", "compare-and-swap").synchronized()),
];

/// The title's first word, the programs for latency and for bandwidth, and the operation.
pub const PERFTESTS: [(&str, [&str; 2], &str); 6] = [
    ("send", ["ib_send_lat", "ib_send_bw"], "send"),
    ("send_imm", ["ib_send_lat", "ib_send_bw"], "send"),
    ("rdma_write", ["ib_write_lat", "ib_write_bw"], "write"),
    (
        "rdma_write_imm",
        ["ib_write_lat", "ib_write_bw"],
        "writedata",
    ),
    ("rdma_read", ["ib_read_lat", "ib_read_bw"], "read"),
    ("atomic", ["ib_atomic_lat", "ib_atomic_bw"], "atomic"),
];

pub const FABTESTS: [Benchmark; 6] = [
    Benchmark::new("fi_msg_pingpong", "send"),
    Benchmark::new("fi_rdm_pingpong", "send"),
    Benchmark::new("fi_dgram_pingpong", "send"),
    Benchmark::new("fi_rdm_cntr_pingpong", "send"),
    Benchmark::new("fi_rdm_tagged_pingpong", "tagged"),
    Benchmark::new("fi_rma_pingpong", "write"),
];
