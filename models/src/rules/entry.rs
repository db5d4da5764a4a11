//! Applying a clause's edit to a completion entry.

use std::fmt;

use muslin_transport::{Addr, Completion};

use super::edit::{Field, Value};
use super::evaluate::CompiledClause;
use super::random::{Purpose, Random, Serial};

/// An entry of a completion queue.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Entry {
    /// Its fields, except `buf`.
    pub completion: Completion,
    /// `buf`, as an address or 0.
    pub buf: u64,
    /// Whether `fi_cq_readfrom` leaves the caller's `src_addr` unwritten.
    pub leaves_source: bool,
    /// The provider's own code for an error, if a rule gave one.
    pub prov_errno: u16,
    /// With `FI_SOURCE_ERR`, one more than the number of a sender that is not in the address vector.
    pub stranger: Option<std::num::NonZeroU32>,
}

/// The facts of an operation that an edit can copy into its entry.
#[derive(Clone, Copy, Debug)]
pub struct Original {
    /// The size of the whole message.
    pub size: usize,
    /// Where the data was put.
    pub address: u64,
    /// The length of the buffer that the program posted.
    pub posted_len: usize,
    /// The tag that the program posted.
    pub posted_tag: u64,
    /// The operation's serial, which seeds the values of fields that are set to garbage.
    pub serial: Serial,
}

bitflags::bitflags! {
    /// A set of an entry's fields. `CQ` stands for the queue that the entry goes to.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    #[allow(missing_docs, reason = "each is the field of that name")]
    pub struct EntryFields: u16 {
        const STATUS = 1;
        const CONTEXT = 1 << Field::Context as u16;
        const FLAGS = 1 << 2;
        const LEN = 1 << Field::Len as u16;
        const OLEN = 1 << Field::Olen as u16;
        const BUF = 1 << Field::Buf as u16;
        const DATA = 1 << Field::Data as u16;
        const TAG = 1 << Field::Tag as u16;
        const SOURCE = 1 << Field::Source as u16;
        const CQ = 1 << 9;
    }
}

impl EntryFields {
    /// Sets `field` to `new`. Returns `self` if the value changed, and otherwise the empty set.
    #[inline(always)]
    #[must_use]
    pub fn if_changed<T: Copy + PartialEq>(self, field: &mut T, new: T) -> Self {
        let old = std::mem::replace(field, new);
        if old == new { Self::empty() } else { self }
    }
}

impl fmt::Display for EntryFields {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = |(name, field): (&str, Self)| match field {
            Self::CQ => name.to_owned(),
            _ => name.to_lowercase(),
        };
        f.write_str(&self.iter_names().map(name).collect::<Vec<_>>().join(", "))
    }
}

impl Entry {
    /// Applies a clause's edit, except `flags_echo` and `queue`. Returns the fields that changed.
    #[inline]
    pub fn edit(
        &mut self,
        clause: &CompiledClause,
        original: &Original,
        random: Random,
    ) -> EntryFields {
        let Some(edit) = &clause.then.edit else {
            return EntryFields::empty();
        };
        let changed = self.set_fields(clause, original, random);
        let it = &mut self.completion;
        let (flags, error) = (
            edit.apply_to_flags(it.flags),
            edit.status.map_or(it.error, |it| it.0),
        );
        changed
            | EntryFields::FLAGS.if_changed(&mut it.flags, flags)
            | EntryFields::STATUS.if_changed(&mut it.error, error)
    }

    /// Sets the numeric fields that a clause's edit names. Returns those that changed.
    #[inline(always)]
    pub fn set_fields(
        &mut self,
        clause: &CompiledClause,
        original: &Original,
        random: Random,
    ) -> EntryFields {
        // Most providers do this, and nothing else, to the entry of every receive.
        if let [(Field::Buf, Value::Address)] = *clause.fields {
            return EntryFields::BUF.if_changed(&mut self.buf, original.address);
        }
        self.set_each_field(clause, original, random)
    }

    #[inline(never)]
    fn set_each_field(
        &mut self,
        clause: &CompiledClause,
        original: &Original,
        random: Random,
    ) -> EntryFields {
        let mut changed = EntryFields::empty();
        for &(field, value) in clause.fields.iter() {
            let garbage = random.draw(original.serial, Purpose::Garbage(field as u32)) >> 1;
            let new = |old| value.apply(old, original.size as u64, original.address, || garbage);
            let number = |old, posted| match value {
                Value::Posted => posted,
                _ => new(old).unwrap_or(0),
            };
            let (it, bit) = (
                &mut self.completion,
                EntryFields::from_bits_retain(1 << field as u16),
            );
            let Completion {
                context,
                len,
                olen,
                data,
                tag,
                source,
                ..
            } = *it;
            changed |= match field {
                Field::Context => bit.if_changed(&mut it.context, new(context.unwrap_or(0))),
                Field::Len => bit.if_changed(
                    &mut it.len,
                    number(len as u64, original.posted_len as u64) as usize,
                ),
                Field::Olen => bit.if_changed(&mut it.olen, new(olen as u64).unwrap_or(0) as usize),
                Field::Buf => {
                    let buf = new(self.buf).unwrap_or(0);
                    bit.if_changed(&mut self.buf, buf)
                }
                Field::Data => bit.if_changed(&mut it.data, new(data).unwrap_or(0)),
                Field::Tag => bit.if_changed(&mut it.tag, number(tag, original.posted_tag)),
                Field::Source if value == Value::Untouched => {
                    (self.leaves_source, it.source) = (true, Addr::NOTAVAIL);
                    bit
                }
                Field::Source => {
                    bit.if_changed(&mut it.source, new(source.0).map_or(Addr::NOTAVAIL, Addr))
                }
            };
        }
        changed
    }
}
