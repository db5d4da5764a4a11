//! Which function answers which request.

use muslin_provider::protocol::{Query, Reply, Request};
use muslin_sim::fabric::Place;
use muslin_transport::{Addr, Code, RequestId};

use super::address::Address;
use super::answer::{Failure, Result, Yield, failed};
use super::info::Offers;
use super::memory::Fabric;
use super::names::{self, Names};
use super::objects::Objects;
use super::refusals::Refusals;
use super::waiting::{self, WaitFd};
use super::{adapter, addressing, auth_keys, connections, opening, options, posts, queues};

/// All that one call of one rank can touch.
pub struct Call<'a> {
    pub fabric: &'a mut Fabric,
    pub objects: &'a mut Objects,
    pub wait_fds: &'a mut Vec<WaitFd>,
    pub names: &'a mut Names,
    pub refusals: &'a mut Refusals,
    pub offers: Offers<'a>,
    pub place: Place,
    /// Whether a blocking call's time is up.
    pub is_last_chance: bool,
    pub is_audited: bool,
}

impl Call<'_> {
    pub fn answer(mut self, request: &Request) -> (Reply, Yield) {
        let failure = match self.dispatch(request) {
            Ok(answer) => return answer,
            Err(failure) => failure,
        };
        let (code, is_post) = (failure.code, matches!(request, Request::Post { .. }));
        if let Some(feature) = &failure.unsupported {
            self.refusals.note_unsupported(feature);
        }
        if let Some(error) = failure.into_error(request) {
            self.fabric
                .note_failed_call(self.objects.rank, &error, self.place, is_post);
        }
        // Programs probe with these, so a failure is an answer and not a wait.
        let is_probe = matches!(
            request,
            Request::AtomicLimit { .. } | Request::Refused { .. }
        );
        (failed(code), Yield::futile_if(!is_probe))
    }

    // A table, which reads best with a line for each request.
    #[rustfmt::skip]
    fn dispatch(&mut self, request: &Request) -> Result<(Reply, Yield)> {
        use Request::*;
        let (fabric, objects, names) = (&mut *self.fabric, &mut *self.objects, &mut *self.names);
        let (rank, offers, place, is_last_chance) = (objects.rank, self.offers, self.place, self.is_last_chance);
        let done = |()| Reply::Done;
        let reply = match *request {
            Verbs { ref call } => return Ok(adapter::answer(fabric, self.wait_fds, (rank, place), call)),
            CqRead { fid, count, patience } => return queues::cq_read(fabric, objects, fid, count, patience),
            CqReadError { fid } => return queues::cq_read_error(fabric, objects, (names, offers.model), fid),
            CounterRead { fid } => return queues::counter_read(fabric, objects, fid),
            CounterWait { fid, threshold, .. } => return queues::counter_wait(fabric, objects, fid, threshold, is_last_chance, place),
            EqRead { fid, room, peek, .. } => {
                let next = connections::next_event(fabric, objects, names, offers, fid)?;
                return connections::eq_read(fabric, objects, fid, next, room, peek);
            }
            Post { ref post } => return posts::post(fabric, objects, post, place, self.is_audited),
            AvInsert { fid, ref name, flags, given } => {
                return addressing::av_insert(fabric, objects, names, (fid, name), (flags, given), is_last_chance);
            }
            Wait { fid, .. } => return waiting::wait(fabric, objects, fid),
            TryWait { fid } => return match waiting::needs_attention(fabric, objects, fid).ok_or(Code::EINVAL)? {
                true => Err(Code::EAGAIN.into()),
                false => Ok((Reply::Done, Yield::Futile)),
            },
            GetInfo { ref query } if !is_last_chance && offers.awaits_host(names, query) => {
                names.waiting.insert(rank);
                return Ok((failed(Code::ENODATA), Yield::Empty(0)));
            }

            GetInfo { ref query } => self.get_info(query),
            Open { fid, parent, ref what } => opening::open(fabric, objects, names, offers, (fid, parent), what)?,
            Close { fid } => opening::close(fabric, objects, names, fid).inspect(|_| self.wait_fds.retain(|it| it.fid != fid))?,
            Bind { fid, to, flags } => opening::bind(fabric, objects, offers, (fid, to), flags)?,
            Enable { fid } => opening::enable(fabric, objects, fid)?,
            AccessOption { fid, ref access } => options::access(fabric, objects, offers.model, fid, access)?,
            OpenOps { fid, ref name } => match (objects.domain(fid), &offers.model.identity().domain_ops) {
                (Ok(_), Some(offered)) if offered == name => Reply::Done,
                _ => return Err(Failure::unsupported(&format!("fi_open_ops ({name})"))),
            },
            GetName { fid } => addressing::get_name(objects, fid)?,
            SetName { fid, ref name } => addressing::set_name(fabric, objects, names, fid, name)?,
            GetPeer { fid } => {
                let endpoint = objects.endpoint(fid)?;
                addressing::reply(endpoint.format, names.address_of(&fabric.peer_name(rank, endpoint.id)?).ok_or(Code::ENOTCONN)?)
            }
            Listen { fid } => connections::listen(fabric, objects, names, fid)?,
            Connect { fid, ref name, ref data } => {
                let endpoint = objects.endpoint(fid)?;
                let address = name.as_deref().map(|name| addressing::decode(endpoint.format, name)).transpose()?;
                let name = names.find(rank, address.as_ref().or(endpoint.destination.as_ref()).ok_or(Code::EINVAL)?);
                done(fabric.connect(rank, endpoint.id, name.unwrap_or_default(), data)?)
            }
            Accept { fid, ref data } => done(fabric.accept(rank, objects.endpoint(fid)?.id, data)?),
            Reject { fid, request, ref data } => {
                done(fabric.reject(rank, objects.listener(fid)?.id.ok_or(Code::EOPBADSTATE)?, RequestId(request), data)?)
            }
            Shutdown { fid } => done(fabric.shutdown(rank, objects.endpoint(fid)?.id)?),
            Resolve { node: Some(ref node), .. } if !names::may_be_host(node) => failed(Code::ENOENT),
            Resolve { fid, ref node, ref service } => {
                let format = objects.av(fid)?.format;
                let address = names::resolve(format, node.as_deref(), service.as_deref(), None).map_err(|why| Failure::invalid(&why))?;
                addressing::reply(format, &Address::Ip(address))
            }
            Spell { fid, ref name } => Reply::Bytes { bytes: objects.av(fid)?.format.spell(name).ok_or(Code::EINVAL)?.into() },
            AvRemove { fid, addr } => done(fabric.av_remove(rank, objects.av(fid)?.id, Addr(addr))?),
            AvLookup { fid, addr } => addressing::av_lookup(fabric, objects, names, fid, addr)?,
            SetUserId { fid, addr, user_id, flags } => addressing::set_user_id(fabric, objects, fid, (addr, user_id), flags)?,
            InsertAuthKey { fid, ref key } => auth_keys::insert(fabric, objects, offers.model, fid, key)?,
            LookUpAuthKey { fid, addr } => auth_keys::look_up(objects, fid, addr)?,
            Cancel { fid, context } => done(fabric.cancel(rank, objects.endpoint(fid)?.id, context)?),
            AtomicLimit { fid, verb, datatype, op } => posts::atomic_limit(fabric, objects, fid, verb, datatype, op)?,
            CqSignal { fid } => {
                objects.cq(fid)?.is_signalled = true;
                fabric.wake(rank);
                Reply::Done
            }
            CounterChange { fid, errors, add, value } => queues::counter_change(fabric, objects, fid, errors, add, value)?,
            EqReadError { fid, peek } => {
                let next = connections::next_event(fabric, objects, names, offers, fid)?;
                connections::deliver(fabric, objects, fid, next.filter(|it| it.error != 0).ok_or(Code::EAGAIN)?, peek)?
            }
            EqWrite { fid, kind, ref data } => connections::eq_write(fabric, objects, fid, kind, data)?,
            WaitFd { fid, fd } => {
                waiting::needs_attention(fabric, objects, fid).ok_or(Code::EINVAL)?;
                self.wait_fds.push(waiting::WaitFd::adopt(fid, fabric.memory().pids[rank].ok_or(Code::EIO)?, fd)?);
                Reply::Done
            }
            Fork => done(fabric.fork(rank)?),
            Refused { why } => return Err(why.into()),
            Unsupported { ref call } => return Err(Failure::unsupported(call)),
        };
        Ok((reply, Yield::Something))
    }

    /// A refusal is an answer too, so it does not count as a futile call.
    fn get_info(&mut self, query: &Query) -> Reply {
        let Objects { rank, host, .. } = *self.objects;
        match self
            .offers
            .get_info(self.names, self.refusals, (rank, host), query)
        {
            Ok(reply) => {
                self.fabric.forget_failure(rank, "fi_getinfo");
                return reply;
            }
            Err(_) if self.offers.is_from_absent_layer(query) => {}
            Err(error) => self
                .fabric
                .note_failed_call(rank, &error, self.place, false),
        }
        failed(Code::ENODATA)
    }
}
