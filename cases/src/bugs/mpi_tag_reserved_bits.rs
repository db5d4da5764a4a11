//! The worry behind "Default tag for OFI MTL" (Open MPI devel, March 2018).
//!
//! A small MPI keeps the mark of a synchronous send at the top of the tag, as Open MPI 3.1 did. A
//! provider may reserve those bits, and says so only in `mem_tag_format`.

use muslin_transport::*;

const WORLD: u64 = 0;
const SYNCHRONOUS: u64 = 1;
const ACKNOWLEDGEMENT: u64 = 2;

struct Mpi {
    endpoint: Endpoint,
    layout: TagLayout,
    rank: u64,
}

impl Mpi {
    async fn init(job: &Job, fixed: bool) -> Result<Self> {
        let mut hints = Hints::new(Caps::TAGGED | Caps::DIRECTED_RECV);
        hints.cq_data_size = 4;
        let has_cq_data = job.get_info(&hints).is_ok();
        if !has_cq_data {
            hints = Hints::new(Caps::TAGGED);
        }
        let endpoint = job.open(hints).await?;
        let tag_format = endpoint.info().tag_format;
        let layout = match (fixed, has_cq_data) {
            (false, _) => TagLayout::OPENMPI_3_1,
            (true, true) => TagLayout::OFI_TAG_FULL.fitted_to(tag_format)?,
            (true, false) => TagLayout::OFI_TAG_1.fitted_to(tag_format)?,
        };
        let rank = job.rank() as u64;
        Ok(Self {
            endpoint,
            layout,
            rank,
        })
    }

    fn has_rank_in_cq_data(&self) -> bool {
        self.layout.width(TagField::Source) == 0
    }

    /// `MPI_Ssend`: returns once the receiver has matched the message.
    async fn ssend(&self, message: &Region, to: u64, tag: u64) -> Result {
        let nothing = Op::new(OpKind::Recv, Addr(to));
        let ack_bits = self.layout.pack(WORLD, to, ACKNOWLEDGEMENT, tag)?;
        let acknowledged = self.endpoint.start(nothing.tag(ack_bits));
        let bits = self.layout.pack(WORLD, self.rank, SYNCHRONOUS, tag)?;
        let mut send = Op::send(message, Addr(to)).tag(bits);
        send.data = self.has_rank_in_cq_data().then_some(self.rank);
        self.endpoint.start(send).await?;
        acknowledged.await.map(drop)
    }

    /// `MPI_Recv` from `MPI_ANY_SOURCE`. Returns the match bits that came.
    async fn recv(&self, message: &Region, tag: u64) -> Result<u64> {
        let layout = &self.layout;
        let ignored = layout.mask(TagField::Source) | layout.pack(0, 0, SYNCHRONOUS, 0)?;
        let receive = Op::recv(message).tag(layout.pack(WORLD, 0, 0, tag)?);
        let entry = self.endpoint.start(receive.ignore(ignored)).await?;
        if layout.unpack(TagField::Proto, entry.tag) == SYNCHRONOUS {
            let source = match self.has_rank_in_cq_data() {
                true => entry.data,
                false => layout.unpack(TagField::Source, entry.tag),
            };
            let bits = layout.pack(WORLD, self.rank, ACKNOWLEDGEMENT, tag)?;
            let nothing = Op::new(OpKind::Send, Addr(source));
            self.endpoint.start(nothing.tag(bits)).await?;
        }
        Ok(entry.tag)
    }
}

pub(super) async fn run(job: Job, fixed: bool) -> Result {
    let mpi = Mpi::init(&job, fixed).await?;
    let message = mpi.endpoint.buffer(8)?;
    if job.rank() == 1 {
        message.write_u64(0, 42)?;
        mpi.ssend(&message, 0, 7).await?;
    } else {
        let sent = mpi.layout.pack(WORLD, 1, SYNCHRONOUS, 7)?;
        let hex = |bits: u64| format!("{bits:#018x}");
        job.observe("mem_tag_format", hex(mpi.endpoint.info().tag_format));
        job.observe("layout", mpi.layout);
        job.observe("tag_sent", hex(sent));
        job.observe("tag_received", hex(mpi.recv(&message, 7).await?));
        ensure!(message.read_u64(0)? == 42, "the message is damaged");
    }
    mpi.endpoint.barrier().await
}
