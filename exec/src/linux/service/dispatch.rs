//! Which method answers which request.

use muslin_provider::protocol::{Query, Reply, Request};
use muslin_transport::{Addr, Code};

use super::{Result, Service, Yield, failed, names};

impl Service<'_> {
    // A table, which reads best with a line for each request.
    #[rustfmt::skip]
    pub(super) fn dispatch(
        &mut self,
        rank: usize,
        request: &Request,
        is_last_chance: bool,
    ) -> Result<(Reply, Yield)> {
        use Request::*;
        let reply = match *request {
            CqRead { fid, count, patience } => return self.cq_read(rank, fid, count, patience),
            CqReadError { fid } => return self.cq_read_error(rank, fid),
            CounterRead { fid } => return self.counter_read(rank, fid),
            CounterWait { fid, threshold, .. } => return self.counter_wait(rank, fid, threshold, is_last_chance),
            EqRead { fid, room, peek, .. } => return self.eq_read(rank, fid, room, peek),
            Post { ref post } => return self.post(rank, post),
            AvInsert { fid, address } => return self.av_insert(rank, fid, address, is_last_chance),
            TryWait { fid } => return Ok((self.try_wait(rank, fid)?, Yield::Futile)),
            GetInfo { ref query } if !is_last_chance && self.awaits_host(query) => {
                self.ranks[rank].awaits_name = true;
                return Ok((failed(Code::ENODATA), Yield::Empty(0)));
            }

            GetInfo { ref query } => self.answer_query(rank, query),
            Open { fid, parent, ref what } => self.open(rank, fid, parent, what)?,
            Close { fid } => self.close(rank, fid)?,
            Bind { fid, to, flags } => self.bind(rank, fid, to, flags)?,
            Enable { fid } => self.enable(rank, fid)?,
            GetOption { fid, option } => self.get_option(rank, fid, option)?,
            SetMinMultiRecv { fid, value } => self.set_min_multi_recv(rank, fid, value)?,
            SetOption { fid, option } => self.set_other_option(rank, fid, option)?,
            GetName { fid } => self.get_name(rank, fid)?,
            SetName { fid, address } => self.set_name(rank, fid, address)?,
            GetPeer { fid } => self.get_peer(rank, fid)?,
            Listen { fid } => self.listen(rank, fid)?,
            Connect { fid, address, ref data } => self.connect(rank, fid, address, data)?,
            Accept { fid, ref data } => self.accept(rank, fid, data)?,
            Reject { fid, request, ref data } => self.reject(rank, fid, request, data)?,
            Shutdown { fid } => self.shutdown(rank, fid)?,
            Resolve { node: Some(ref node), .. } if !names::may_be_host(node) => failed(Code::ENOENT),
            Resolve { ref node, ref service } => {
                Reply::Address { address: names::resolve(node.as_deref(), service.as_deref()) }
            }
            AvRemove { fid, addr } => self.av_remove(rank, fid, Addr(addr))?,
            AvLookup { fid, addr } => self.av_lookup(rank, fid, Addr(addr))?,
            Cancel { fid, context } => self.cancel(rank, fid, context)?,
            AtomicLimit { fid, verb, datatype, op } => self
                .atomic_limit(rank, fid, verb, datatype, op)
                .unwrap_or_else(|failure| self.fail(rank, request, failure).0),
            CqSignal { fid } => self.cq_signal(rank, fid)?,
            CounterChange { fid, errors, add, value } => {
                self.counter_change(rank, fid, errors, add, value)?
            }
            EqReadError { fid, peek } => self.eq_read_error(rank, fid, peek)?,
            EqWrite { fid, kind, ref data } => self.eq_write(rank, fid, kind, data)?,
            WaitFd { fid, fd } => self.adopt_wait_fd(rank, fid, fd)?,
            Fork => self.fabric.fork(rank).map(|()| Reply::Done)?,
            Refused { why } => self.fail(rank, request, why.into()).0,
            Unsupported { ref call } => return self.unsupported(call),
            Idle | Nap { .. } | Sleep { .. } => Reply::Done,
        };
        Ok((reply, Yield::Something))
    }

    /// A refusal is an answer too, so it does not count as a futile call.
    fn answer_query(&mut self, rank: usize, query: &Query) -> Reply {
        match self.get_info(rank, query) {
            Ok(reply) => {
                self.fabric.forget_failure(rank, "fi_getinfo");
                reply
            }
            Err(_) if self.is_from_absent_layer(query) => failed(Code::ENODATA),
            Err(error) => {
                self.fabric
                    .note_failed_call(rank, &error, self.place, false);
                failed(Code::ENODATA)
            }
        }
    }
}
