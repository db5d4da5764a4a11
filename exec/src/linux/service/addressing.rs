//! The calls that take a name or look one up.

use muslin_provider::protocol::{Address, Fid, Reply};
use muslin_transport::{Addr, Code};

use super::objects::Held;
use super::{Result, Service, Yield, failed};

impl Service<'_> {
    pub(super) fn take_port(&mut self, rank: usize, port: u16, name: Vec<u8>) -> Result<Address> {
        let host = self.ranks[rank].host;
        let former = self.names.owner_of(host, port).map(<[u8]>::to_vec);
        let address = self.names.bind(rank, host, port, name.clone())?;
        if let Some(former) = former {
            self.fabric.take_over_name(&former, &name);
        }
        for waiter in (0..self.ranks.len())
            .filter(|waiter| std::mem::take(&mut self.ranks[*waiter].awaits_name))
        {
            self.fabric.wake(waiter);
        }
        Ok(address)
    }

    pub(super) fn get_name(&mut self, rank: usize, fid: Fid) -> Result {
        let address = self.held(rank, fid)?.address().ok_or(Code::EINVAL)?;
        Ok(Reply::Address { address })
    }

    pub(super) fn set_name(&mut self, rank: usize, fid: Fid, wanted: Address) -> Result {
        let held = self.held(rank, fid)?;
        let (old, object) = (held.address().ok_or(Code::EINVAL)?, held.object());
        if wanted.port == 0 || wanted.port == old.port {
            return Ok(Reply::Done);
        }
        let name = object.map_or(Ok(Vec::new()), |object| self.fabric.name(rank, object))?;
        let new = self.take_port(rank, wanted.port, name)?;
        self.names.release(old);
        match self.held(rank, fid)? {
            Held::Endpoint(endpoint) => endpoint.address = new,
            Held::Listener(listener) => listener.address = new,
            _ => {}
        }
        Ok(Reply::Done)
    }

    /// An address that nobody has is waited for. At last it stands for a peer that has gone, since
    /// real providers take any address.
    pub(super) fn av_insert(
        &mut self,
        rank: usize,
        fid: Fid,
        address: Address,
        is_last_chance: bool,
    ) -> Result<(Reply, Yield)> {
        let id = self.av(rank, fid)?.id;
        let name = match self.names.find(rank, address) {
            Some(name) => name.to_vec(),
            None if is_last_chance => {
                let name = self.fabric.name_of_absent_peer(rank, id)?;
                self.names.alias(name.clone(), address);
                name
            }
            None => {
                self.ranks[rank].awaits_name = true;
                return Ok((failed(Code::EADDRNOTAVAIL), Yield::Empty(fid)));
            }
        };
        Ok((
            Reply::Value {
                value: self.fabric.av_insert(rank, id, &name)?.0,
            },
            Yield::Something,
        ))
    }

    pub(super) fn av_remove(&mut self, rank: usize, fid: Fid, addr: Addr) -> Result {
        let av = self.av(rank, fid)?.id;
        self.fabric.av_remove(rank, av, addr)?;
        Ok(Reply::Done)
    }

    pub(super) fn av_lookup(&mut self, rank: usize, fid: Fid, addr: Addr) -> Result {
        let av = self.av(rank, fid)?.id;
        let name = self.fabric.av_lookup(rank, av, addr)?;
        let address = self.names.address_of(&name).ok_or(Code::EINVAL)?;
        Ok(Reply::Address { address })
    }
}
