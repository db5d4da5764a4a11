use std::borrow::Cow;

use crate::few::Few;
use crate::{Addr, AtomicOp, Code, Datatype, Error, Flags, RemoteSpan, Result, Site, Span};

/// The family of calls that an [`Op`] belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum OpKind {
    /// A send or inject, tagged or not.
    Send,
    /// A receive, peek or claim, tagged or not.
    Recv,
    /// An RMA write.
    Write,
    /// An RMA read.
    Read,
    /// An atomic that returns nothing.
    Atomic,
    /// An atomic that returns the old values.
    FetchAtomic,
    /// An atomic that compares, and returns the old values.
    CompareAtomic,
}

impl OpKind {
    /// The flags by which a completion says what kind of operation it is for.
    #[doc(hidden)]
    #[inline]
    pub fn completion_flags(self, is_tagged: bool) -> Flags {
        let message = if is_tagged { Flags::TAGGED } else { Flags::MSG };
        match self {
            Self::Send => message | Flags::SEND,
            Self::Recv => message | Flags::RECV,
            Self::Write => Flags::RMA | Flags::WRITE,
            Self::Read => Flags::RMA | Flags::READ,
            Self::Atomic => Flags::ATOMIC | Flags::WRITE,
            Self::FetchAtomic | Self::CompareAtomic => Flags::ATOMIC | Flags::READ,
        }
    }
}

/// The part of an [`Op`](crate::Op) that only atomics have.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Atomic {
    /// The type of each element.
    pub datatype: Datatype,
    /// What is done to each element.
    pub op: AtomicOp,
    /// The values to compare with.
    pub compare: Option<Span>,
    /// Where the old values go.
    pub result: Option<Span>,
}

/// One operation, ready to post. Start with a constructor and add what it needs:
///
/// ```
/// # use muslin_transport::*;
/// # fn example(endpoint: &Endpoint, region: &Region) -> Result {
/// endpoint.post(&Op::send(region.span(0..64), Addr::rank(1)).tag(7).data(42).context(1))
/// # }
/// ```
///
/// It remembers the line that made it, for reports.
#[derive(Clone, Debug)]
#[must_use = "an operation does nothing until it is posted"]
pub struct Op<'a> {
    /// The family of calls.
    pub kind: OpKind,
    /// The destination, or the source that a receive accepts.
    pub peer: Addr,
    /// The tag, which makes a send or receive a tagged one.
    pub tag: Option<u64>,
    /// The bits of the tag that a receive ignores.
    pub ignore: u64,
    /// Remote CQ data.
    pub data: Option<u64>,
    /// The flags of a `fi_*msg` call. Without them the endpoint's default flags apply.
    pub flags: Option<Flags>,
    /// What the completion will carry. Values from 2^63 up belong to futures.
    pub context: Option<u64>,
    /// Set for the three atomic kinds.
    pub atomic: Option<Atomic>,
    /// Where the program made it.
    pub site: Site,
    local: Few<Span>,
    remote: Few<RemoteSpan>,
    injected: Option<Cow<'a, [u8]>>,
}

impl<'a> Op<'a> {
    /// An operation with no buffer yet: a message of no bytes, or the start of a peek.
    #[track_caller]
    #[inline]
    pub fn new(kind: OpKind, peer: Addr) -> Self {
        Self {
            kind,
            peer,
            tag: None,
            ignore: 0,
            data: None,
            flags: None,
            context: None,
            atomic: None,
            site: Site::rust_caller(),
            local: Few::None,
            remote: Few::None,
            injected: None,
        }
    }

    /// `fi_send`
    #[track_caller]
    #[inline]
    pub fn send(from: impl Into<Span>, to: Addr) -> Self {
        Self {
            local: Few::One(from.into()),
            ..Self::new(OpKind::Send, to)
        }
    }

    /// `fi_inject`: the bytes are copied at once, and no completion follows.
    #[track_caller]
    #[inline]
    pub fn inject(bytes: &'a [u8], to: Addr) -> Self {
        Self {
            injected: Some(Cow::Borrowed(bytes)),
            ..Self::new(OpKind::Send, to)
        }
    }

    /// `fi_recv`, from any peer.
    #[track_caller]
    #[inline]
    pub fn recv(into: impl Into<Span>) -> Self {
        Self {
            local: Few::One(into.into()),
            ..Self::new(OpKind::Recv, Addr::UNSPEC)
        }
    }

    /// `fi_write`. It fills `target` from its start, and the length is that of the local spans.
    #[track_caller]
    pub fn write(from: impl Into<Span>, to: Addr, target: RemoteSpan) -> Self {
        Self::new(OpKind::Write, to).and(from).and_remote(target)
    }

    /// `fi_inject_write`: the bytes are copied at once, and no completion follows.
    #[track_caller]
    pub fn inject_write(bytes: &'a [u8], to: Addr, target: RemoteSpan) -> Self {
        Self {
            kind: OpKind::Write,
            remote: Few::One(target),
            ..Self::inject(bytes, to)
        }
    }

    /// `fi_read`. The length is that of the local spans.
    #[track_caller]
    pub fn read(into: impl Into<Span>, from: Addr, origin: RemoteSpan) -> Self {
        Self::new(OpKind::Read, from).and(into).and_remote(origin)
    }

    /// `fi_atomic`, on as many elements as `operands` holds.
    #[track_caller]
    pub fn atomic(
        op: AtomicOp,
        datatype: Datatype,
        operands: impl Into<Span>,
        to: Addr,
        target: RemoteSpan,
    ) -> Self {
        let atomic = Some(Atomic {
            datatype,
            op,
            compare: None,
            result: None,
        });
        Self {
            atomic,
            ..Self::new(OpKind::Atomic, to)
        }
        .and(operands)
        .and_remote(target)
    }

    /// Makes an atomic return the old values: `fi_fetch_atomic`.
    pub fn fetch(mut self, result: impl Into<Span>) -> Self {
        self.kind = OpKind::FetchAtomic;
        if let Some(atomic) = &mut self.atomic {
            atomic.result = Some(result.into());
        }
        self
    }

    /// Makes an atomic compare, and return the old values: `fi_compare_atomic`.
    pub fn compare(mut self, with: impl Into<Span>, result: impl Into<Span>) -> Self {
        if let Some(atomic) = &mut self.atomic {
            atomic.compare = Some(with.into());
        }
        Self {
            kind: OpKind::CompareAtomic,
            ..self.fetch(result)
        }
    }

    /// Adds a local span, to scatter or gather.
    pub fn and(mut self, span: impl Into<Span>) -> Self {
        self.local.push(span.into());
        self
    }

    /// Adds a remote span. Each is used whole before the next.
    pub fn and_remote(mut self, span: RemoteSpan) -> Self {
        self.remote.push(span);
        self
    }

    /// Makes a send or receive a tagged one.
    #[inline]
    pub fn tag(mut self, tag: u64) -> Self {
        self.tag = Some(tag);
        self
    }

    /// Makes a tagged receive ignore these bits.
    #[inline]
    pub fn ignore(mut self, mask: u64) -> Self {
        self.ignore = mask;
        self
    }

    /// Makes a receive accept only this peer, if the endpoint has `FI_DIRECTED_RECV`.
    #[inline]
    pub fn from(mut self, peer: Addr) -> Self {
        self.peer = peer;
        self
    }

    /// Adds remote CQ data, and with it `FI_REMOTE_CQ_DATA`.
    #[inline]
    pub fn data(mut self, data: u64) -> Self {
        self.data = Some(data);
        self
    }

    /// Uses the `fi_*msg` form, with these flags in place of the endpoint's defaults.
    #[inline]
    pub fn flags(mut self, flags: Flags) -> Self {
        self.flags = Some(flags);
        self
    }

    /// Sets what the completion will carry.
    #[inline]
    pub fn context(mut self, context: u64) -> Self {
        self.context = Some(context);
        self
    }

    /// The local buffers.
    #[inline]
    pub fn local(&self) -> &[Span] {
        &self.local
    }

    /// The remote buffers, cut so that together they are as long as the local ones.
    pub fn remote(&self) -> impl ExactSizeIterator<Item = RemoteSpan> + '_ {
        let mut left = self.size();
        self.remote.iter().map(move |span| {
            let len = span.len.min(left);
            left -= len;
            span.at(0, len)
        })
    }

    /// The bytes of an inject.
    #[inline]
    pub fn injected(&self) -> Option<&[u8]> {
        self.injected.as_deref()
    }

    /// How many bytes it moves, or has room for.
    #[inline]
    pub fn size(&self) -> usize {
        let spans = self
            .local
            .iter()
            .fold(0, |sum, span| span.len().saturating_add(sum));
        self.injected().map_or(spans, <[u8]>::len)
    }

    /// Every span that it reads or writes, those of an atomic included.
    pub fn spans(&self) -> impl Iterator<Item = &Span> {
        let extra = self
            .atomic
            .iter()
            .flat_map(|atomic| atomic.compare.iter().chain(&atomic.result));
        self.local.iter().chain(extra)
    }

    /// libfabric's name for the call, in its simplest form.
    #[inline(always)]
    pub fn call(&self) -> &'static str {
        match (self.kind, self.tag.is_some(), self.injected.is_some()) {
            (OpKind::Send, false, false) => "fi_send",
            (OpKind::Send, true, false) => "fi_tsend",
            (OpKind::Send, false, true) => "fi_inject",
            (OpKind::Send, true, true) => "fi_tinject",
            (OpKind::Recv, false, _) => "fi_recv",
            (OpKind::Recv, true, _) => "fi_trecv",
            (OpKind::Write, _, false) => "fi_write",
            (OpKind::Write, _, true) => "fi_inject_write",
            (OpKind::Read, ..) => "fi_read",
            (OpKind::Atomic, ..) => "fi_atomic",
            (OpKind::FetchAtomic, ..) => "fi_fetch_atomic",
            (OpKind::CompareAtomic, ..) => "fi_compare_atomic",
        }
    }

    /// Refuses, with `FI_EINVAL`, an operation that no libfabric call can express. Every transport
    /// calls this first.
    #[inline]
    pub fn check(&self) -> Result {
        if self.is_plain_message() {
            return Ok(());
        }
        self.flaw().map_or(Ok(()), |flaw| {
            Err(Error::refused(self.call(), Code::EINVAL, flaw))
        })
    }

    /// Whether it is a valid send or receive of at most one buffer.
    #[doc(hidden)]
    #[inline(always)]
    pub fn is_plain_message(&self) -> bool {
        let has_one_source = match &self.local {
            Few::One(span) => self.injected.is_none() && span.is_in_bounds(),
            Few::None => {
                self.injected.is_none() || (self.kind == OpKind::Send && self.flags.is_none())
            }
            Few::Many(_) => false,
        };
        has_one_source
            && matches!(self.kind, OpKind::Send | OpKind::Recv)
            && matches!((&self.remote, &self.atomic), (Few::None, None))
    }

    fn flaw(&self) -> Option<&'static str> {
        if !self.local.iter().all(Span::is_in_bounds) {
            return Some("a span lies outside its region");
        }
        if self.injected.is_some() {
            let is_bare = self.local.is_empty() && self.flags.is_none() && self.remote.len() <= 1;
            if !is_bare || !matches!(self.kind, OpKind::Send | OpKind::Write) {
                return Some("an inject is a send or write with no spans or flags; use FI_INJECT");
            }
        }
        match self.kind {
            OpKind::Send | OpKind::Recv if self.remote.is_empty() && self.atomic.is_none() => None,
            OpKind::Send | OpKind::Recv => Some("a message has no remote span"),
            _ => self.one_sided_flaw(),
        }
    }

    fn one_sided_flaw(&self) -> Option<&'static str> {
        if self.tag.is_some() {
            return Some("only sends and receives have a tag");
        }
        let room = self
            .remote
            .iter()
            .fold(0, |sum, span| span.len.saturating_add(sum));
        if self.remote.is_empty() || room < self.size() {
            return Some("the remote spans are shorter than the local ones");
        }
        let Some(atomic) = &self.atomic else {
            let is_rma = matches!(self.kind, OpKind::Write | OpKind::Read);
            return (!is_rma).then_some("an atomic needs a datatype and an operation");
        };
        let expected = match (&atomic.compare, &atomic.result) {
            (None, None) => OpKind::Atomic,
            (None, Some(_)) => OpKind::FetchAtomic,
            (Some(_), Some(_)) => OpKind::CompareAtomic,
            (Some(_), None) => return Some("an atomic that compares needs a result span"),
        };
        let mut lengths = self
            .local
            .iter()
            .map(Span::len)
            .chain(self.remote().map(|span| span.len));
        let mut extra = atomic.compare.iter().chain(&atomic.result);
        if self.kind != expected {
            Some("an atomic's kind does not fit its compare and result spans")
        } else if !lengths.all(|len| len % atomic.datatype.size() == 0) {
            Some("an atomic's spans must hold whole elements")
        } else if !extra.all(|span| span.is_in_bounds() && span.len() == self.size()) {
            Some(
                "compare and result spans must lie in their regions and be as long as the operands",
            )
        } else {
            None
        }
    }

    /// The same, with its own copy of an inject's bytes.
    #[doc(hidden)]
    pub fn into_owned(self) -> Op<'static> {
        Op {
            kind: self.kind,
            peer: self.peer,
            tag: self.tag,
            ignore: self.ignore,
            data: self.data,
            flags: self.flags,
            context: self.context,
            atomic: self.atomic,
            site: self.site,
            local: self.local,
            remote: self.remote,
            injected: self.injected.map(|bytes| Cow::Owned(bytes.into_owned())),
        }
    }

    /// Replaces each span whose bytes it sends.
    pub(crate) fn replace_sources(&mut self, new: impl Fn(&Span) -> Result<Span>) -> Result {
        for span in std::mem::replace(&mut self.local, Few::None).iter() {
            self.local.push(new(span)?);
        }
        if let Some(span) = self.atomic.as_mut().and_then(|it| it.compare.as_mut()) {
            *span = new(span)?;
        }
        Ok(())
    }
}
