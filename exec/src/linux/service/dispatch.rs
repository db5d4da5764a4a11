//! Which method answers which request.

use muslin_provider::protocol::{Fid, Reply, Request};
use muslin_transport::{Addr, Code};

use super::{Failure, Result, Service, Yield, failed, names};

impl Service<'_> {
    pub(super) fn dispatch(
        &mut self,
        rank: usize,
        request: &Request,
        is_last_chance: bool,
    ) -> Result<(Reply, Yield)> {
        let reply = match *request {
            Request::CqRead {
                fid,
                count,
                patience,
            } => return self.cq_read(rank, fid, count, patience),
            Request::CqReadError { fid } => return self.cq_read_error(rank, fid),
            Request::CounterRead { fid } => return self.counter_read(rank, fid),
            Request::CounterWait { fid, threshold, .. } => {
                return self.counter_wait(rank, fid, threshold);
            }
            Request::EqRead {
                fid, room, peek, ..
            } => return self.eq_read(rank, fid, room, peek),
            Request::Post { ref post } => return self.post(rank, post),
            Request::AvInsert { fid, address } => {
                return self.av_insert(rank, fid, address, is_last_chance);
            }
            Request::TryWait { fid } => {
                return self.try_wait(rank, fid).map(|reply| (reply, Yield::Futile));
            }

            Request::GetInfo { ref query } => self.get_info(rank, query).unwrap_or_else(failed),
            Request::Open {
                fid,
                parent,
                ref what,
            } => self.open(rank, fid, parent, what)?,
            Request::Close { fid } => self.close(rank, fid)?,
            Request::Bind { fid, to, flags } => self.bind(rank, fid, to, flags)?,
            Request::Enable { fid } => self.enable(rank, fid)?,
            Request::GetOption { fid, option } => self.get_option(rank, fid, option)?,
            Request::SetMinMultiRecv { fid, value } => self.set_min_multi_recv(rank, fid, value)?,
            Request::GetName { fid } => Reply::Address {
                address: self.held(rank, fid)?.address().ok_or(Code::EINVAL)?,
            },
            Request::SetName { fid, address } => self.set_name(rank, fid, address)?,
            Request::GetPeer { fid } => self.peer_of(rank, fid)?,
            Request::Listen { fid } => self.listen(rank, fid)?,
            Request::Connect {
                fid,
                address,
                ref data,
            } => self.connect(rank, fid, address, data)?,
            Request::Accept { fid, ref data } => self.accept(rank, fid, data)?,
            Request::Reject {
                fid,
                request,
                ref data,
            } => self.reject(rank, fid, request, data)?,
            Request::Shutdown { fid } => self.shutdown(rank, fid)?,
            Request::Resolve {
                ref node,
                ref service,
            } => Reply::Address {
                address: names::resolve(node.as_deref(), service.as_deref()),
            },
            Request::AvRemove { fid, addr } => self.av_remove(rank, fid, Addr(addr))?,
            Request::AvLookup { fid, addr } => self.av_lookup(rank, fid, Addr(addr))?,
            Request::Cancel { fid, context } => self.cancel(rank, fid, context)?,
            Request::AtomicLimit {
                fid,
                verb,
                datatype,
                op,
            } => self
                .atomic_limit(rank, fid, verb, datatype, op)
                .unwrap_or_else(|Failure(code)| failed(code)),
            Request::CqSignal { fid } => self.cq_signal(rank, fid)?,
            Request::CounterChange {
                fid,
                errors,
                add,
                value,
            } => self.counter_change(rank, fid, errors, add, value)?,
            Request::EqReadError { fid, peek } => self.eq_read_error(rank, fid, peek)?,
            Request::EqWrite {
                fid,
                kind,
                ref data,
            } => self.eq_write(rank, fid, kind, data)?,
            Request::WaitFd { fid, fd } => self.adopt_wait_fd(rank, fid, fd)?,
            Request::Unsupported { ref call } => return self.unsupported(call),
            Request::Idle | Request::Nap { .. } | Request::Sleep { .. } => Reply::Done,
        };
        Ok((reply, Yield::Something))
    }

    fn av_remove(&mut self, rank: usize, fid: Fid, addr: Addr) -> Result {
        let av = self.av(rank, fid)?.id;
        self.fabric.av_remove(rank, av, addr)?;
        Ok(Reply::Done)
    }

    fn av_lookup(&mut self, rank: usize, fid: Fid, addr: Addr) -> Result {
        let av = self.av(rank, fid)?.id;
        let name = self.fabric.av_lookup(rank, av, addr)?;
        let address = self.names.address_of(&name).ok_or(Code::EINVAL)?;
        Ok(Reply::Address { address })
    }

    fn cancel(&mut self, rank: usize, fid: Fid, context: u64) -> Result {
        let endpoint = self.endpoint(rank, fid)?.id;
        self.fabric.memory.vectors.take(rank, context);
        self.fabric.cancel(rank, endpoint, context)?;
        Ok(Reply::Done)
    }
}
