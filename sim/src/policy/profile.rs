//! What a model means for the endpoints that are opened from one `fi_info`. It is worked out once,
//! so that an operation looks only at the rules and pools that can apply to its kind.

use muslin_models::rules::{
    Call, ClauseFilter, CompiledClause, Fact, Held, Per, Point, Pool, PoolSet, RuleSet, Settings,
    TakenBy, Traffic, WhenEmpty,
};
use muslin_transport::{Info, Mode, MrMode, OpKind, Progress};

use crate::ledger::PoolUse;

/// In the order of [`OpKind`].
const KINDS: [OpKind; 7] = [
    OpKind::Send,
    OpKind::Recv,
    OpKind::Write,
    OpKind::Read,
    OpKind::Atomic,
    OpKind::FetchAtomic,
    OpKind::CompareAtomic,
];

pub struct Profile {
    pub info: Info,
    pub rules: RuleSet,
    pub settings: Settings,
    pub tx_limit: u64,
    pub rx_limit: u64,
    pub send_window: u64,
    /// The bits of remote CQ data that arrive.
    pub data_mask: u64,
    /// The bytes of each context that the provider uses, under `FI_CONTEXT` or `FI_CONTEXT2`.
    pub context_size: usize,
    /// The bytes before each message that the provider uses, under `FI_MSG_PREFIX`.
    pub prefix: usize,
    /// Whether each buffer needs a descriptor: `FI_MR_LOCAL`.
    pub demands_descriptors: bool,
    /// Whether what one operation leaves in the provider's record matters to the next.
    pub reuses_records: bool,
    /// How many pools each end of a connection takes from.
    pub connection_pools: usize,
    /// A bit for each kind of traffic that needs no progress calls.
    unaided: u8,
    by_kind: [KindProfile; KINDS.len()],
}

/// What can apply to one kind of operation.
pub struct KindProfile {
    pub at_post: ClauseFilter,
    /// The fewer clauses that can fire at a post while every pool has room, if they are fewer.
    pub at_post_with_room: Option<ClauseFilter>,
    pub on_arrival: ClauseFilter,
    pub at_entry: ClauseFilter,
    /// Whether a clause acts when it ends at its target, even if that makes no entry.
    pub is_watched_at_target: bool,
    /// Whether a clause acts on a success that has no entry.
    pub has_rules_for_silent: bool,
    pub pools: Box<[Pool]>,
    /// The pools that it takes from unless a rule says otherwise.
    pub taken: PoolSet,
    /// Whether any of its pools delays a completion when it is empty.
    pub may_complete_late: bool,
    /// The pools that other ranks use too.
    pub shared: PoolSet,
    pub until_progress: UntilProgress,
    /// Whether unexpected messages make room in any of its pools.
    pub may_evict: bool,
    phases: PoolUse,
}

/// The pools whose units come back at their endpoint's next progress, by when they are taken.
#[derive(Clone, Copy)]
pub struct UntilProgress {
    pub at_post: PoolSet,
    /// When a message arrives, or a receive finds one waiting.
    pub at_target: PoolSet,
    pub if_unexpected: PoolSet,
}

impl KindProfile {
    fn new(kind: OpKind, rules: &RuleSet, settings: &Settings) -> Self {
        let filter = |point| ClauseFilter::new(rules.at(point, kind.into()));
        let pools: Box<[_]> = settings
            .pools
            .iter()
            .filter(|it| it.serves(kind))
            .cloned()
            .collect();
        let set = |is_in: fn(&Pool) -> bool| {
            let members = pools.iter().filter(|it| is_in(it));
            members.fold(PoolSet::default(), |set, it| set.union(PoolSet::of(it.id)))
        };
        let at_entry = filter(Point::Entry);
        let at_post = filter(Point::Post);
        let with_room = at_post.all().iter().filter(|it| !it.needs_empty_pool());
        let with_room = Vec::from_iter(with_room.cloned());
        Self {
            at_post_with_room: (with_room.len() < at_post.all().len())
                .then(|| ClauseFilter::new(&with_room)),
            at_post,
            on_arrival: filter(Point::Arrival),
            is_watched_at_target: at_entry.all().iter().any(CompiledClause::watches_target),
            has_rules_for_silent: at_entry
                .all()
                .iter()
                .any(|it| it.sees_silent && it.allows_status(None)),
            at_entry,
            taken: set(|it| it.taken_by == TakenBy::All),
            until_progress: UntilProgress {
                at_post: set(|it| it.held == Held::UntilProgress && it.per != Per::Target),
                at_target: set(|it| it.held == Held::UntilProgress && it.per == Per::Target),
                if_unexpected: set(|it| it.is_replenished() && it.per == Per::Target),
            },
            may_evict: pools.iter().any(|it| it.when_empty == WhenEmpty::Evict),
            may_complete_late: pools
                .iter()
                .any(|it| it.when_empty == WhenEmpty::CompleteLate),
            shared: set(|it| matches!(it.per, Per::Target | Per::Host | Per::TargetHost)),
            phases: PoolUse {
                until_complete: set(|it| it.held == Held::UntilComplete),
                in_transit: set(|it| matches!(it.held, Held::UntilProcessed | Held::UntilMatched)),
                unexpected: set(|it| matches!(it.held, Held::UntilMatched | Held::WhileUnexpected)),
            },
            pools,
        }
    }

    /// Sorts the pools that an operation takes from by when it holds them.
    #[inline(always)]
    pub fn phases_of(&self, taken: PoolSet) -> PoolUse {
        PoolUse {
            until_complete: self.phases.until_complete.intersection(taken),
            in_transit: self.phases.in_transit.intersection(taken),
            unexpected: self.phases.unexpected.intersection(taken),
        }
    }
}

impl Profile {
    pub(super) fn new(info: &Info, rules: RuleSet) -> Self {
        let mut settings = rules.settings();
        for pool in settings.pools.iter_mut().filter(|it| it.is_advertised) {
            pool.size = info.tx_size as u64;
        }
        let automatic = settings
            .automatic
            .iter()
            .filter(|_| info.progress == Progress::Auto);
        let by_kind = KINDS.map(|kind| KindProfile::new(kind, &rules, &settings));
        Self {
            reuses_records: !settings.masks_unexpected
                || rules.asks_for_stale_size()
                || by_kind[OpKind::Recv as usize]
                    .at_entry
                    .asks_for(Fact::StaleTag),
            unaided: settings
                .unaided
                .iter()
                .chain(automatic)
                .fold(0, |bits, it| bits | 1 << *it as u8),
            tx_limit: settings.tx_limit.resolve(info.tx_size),
            rx_limit: settings.rx_limit.resolve(info.rx_size),
            send_window: settings.send_window.resolve(usize::MAX),
            data_mask: match info.cq_data_size {
                bytes @ 1..8 => (1 << (8 * bytes)) - 1,
                _ => u64::MAX,
            },
            context_size: match info.mode {
                mode if mode.contains(Mode::CONTEXT2) => 64,
                mode if mode.contains(Mode::CONTEXT) => 32,
                _ => 0,
            },
            prefix: if info.mode.contains(Mode::MSG_PREFIX) {
                info.prefix_size
            } else {
                0
            },
            demands_descriptors: info.mr_mode.contains(MrMode::LOCAL)
                || info.mode.contains(Mode::LOCAL_MR),
            connection_pools: (settings.pools.iter())
                .filter(|it| it.op.contains(&Call::Connect))
                .count(),
            by_kind,
            info: info.clone(),
            rules,
            settings,
        }
    }

    #[inline(always)]
    pub fn of(&self, kind: OpKind) -> &KindProfile {
        &self.by_kind[kind as usize]
    }

    /// The pools of which this set-up call's object holds a unit.
    pub fn pools_held_by(&self, call: Call) -> Vec<Pool> {
        let pools = self.settings.pools.iter();
        pools.filter(|it| it.op.contains(&call)).cloned().collect()
    }

    /// Whether this traffic advances while the program makes no call.
    #[inline(always)]
    pub fn is_unaided(&self, traffic: Traffic) -> bool {
        self.unaided & 1 << traffic as u8 != 0
    }

    /// The profile of a model with these further rules, for the simplest hints.
    #[cfg(test)]
    pub fn example(rules: &str) -> std::rc::Rc<Self> {
        let text = format!("format = 1\nname = 'example'\nextends = 'ideal'\n{rules}");
        let model = muslin_models::Model::from_toml(&text, "example").unwrap();
        let info = model
            .get_info(&muslin_transport::Hints::new(
                muslin_transport::Caps::TAGGED,
            ))
            .unwrap();
        Self::new(&info, model.compiled().narrowed_to(&info)).into()
    }
}
