//! "Not receiving messages from other ranks" (libfabric-users, February 2021).
//!
//! Each rank receives on one endpoint and sends on another, which gets only a transmit CQ.

use muslin_transport::*;

pub(super) async fn run(job: Job, fixed: bool) -> Result {
    let receiver = job.open(Caps::MSG).await?;
    let (domain, av) = (receiver.domain(), receiver.av()?);
    let cq = domain.cq(0)?;
    let open_sender = |key: &str, info: &Info| -> Result<Endpoint> {
        let sender = domain.endpoint(info)?;
        sender.bind_av(&av)?;
        let unused = if fixed { Flags::RECV } else { Flags::empty() };
        sender.bind_cq(&cq, Flags::SEND | unused)?;
        let enabled = sender.enable();
        match enabled.as_ref().err().and_then(Error::code) {
            Some(code) => job.observe(key, code),
            None => job.observe(key, "ok"),
        }
        enabled.map(|()| sender)
    };
    // The report used the receiver's info, which does call for a receive CQ. One that only sends
    // does not.
    let send_only = job.get_info(&Hints::new(Caps::MSG | Caps::SEND))?;
    let sender = open_sender("enable", receiver.info())
        .or_else(|_| open_sender("enable_send_only", &send_only))?;
    av.insert_all(&job.exchange(&sender.name()?).await?)?;
    job.barrier().await?;

    if job.rank() == 0 {
        let message = sender.buffer(8)?;
        message.write_u64(0, 42)?;
        sender.send(&message, Addr::rank(1)).await?;
        sender.barrier().await
    } else {
        let message = receiver.buffer(8)?;
        receiver.recv(&message).await?;
        ensure!(message.read_u64(0)? == 42, "the message is damaged");
        receiver.barrier().await
    }
}
