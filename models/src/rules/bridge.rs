//! Pools for the older settings.

use super::ids::*;
use super::pools::*;
use super::settings::Settings;
use crate::files::list::List;
use crate::files::units::Limit;

const EXCLUSIVE: PoolId = PoolId(1);

pub(super) fn exclusive_if(is_named: bool) -> PoolSet {
    if is_named {
        PoolSet::of(EXCLUSIVE)
    } else {
        PoolSet::default()
    }
}

/// The pools that `peer_limit`, `exclusive`, `inbox_limit` and `stream_buffer` stand for.
pub(super) fn of_limits(settings: &Settings, has_exclusive: bool) -> Vec<Pool> {
    let causes = &settings.causes;
    let pool = |id, name: &str, size: Limit, rule| Pool {
        id: PoolId(id),
        name: name.into(),
        size: size.resolve(usize::MAX),
        per: Per::Peer,
        held: Held::UntilComplete,
        unit: Unit::Operations,
        op: List::default(),
        taken_by: TakenBy::All,
        when_empty: WhenEmpty::Eagain,
        rule,
    };
    let exclusive = if has_exclusive {
        Limit::Of(1)
    } else {
        Limit::None
    };
    let all = [
        pool(0, "peer-queue", settings.peer_limit, causes.peer_limit),
        Pool {
            taken_by: TakenBy::Rules,
            ..pool(EXCLUSIVE.0, "exclusive", exclusive, None)
        },
        Pool {
            per: Per::Target,
            held: if settings.inbox_holds_unexpected {
                Held::UntilMatched
            } else {
                Held::UntilTakenUp
            },
            ..pool(2, "inbox", settings.inbox_limit, causes.inbox_limit)
        },
        Pool {
            held: Held::UntilTakenUp,
            unit: Unit::Bytes,
            when_empty: WhenEmpty::CompleteLate,
            ..pool(
                3,
                "stream-buffer",
                settings.stream_buffer,
                causes.stream_buffer,
            )
        },
    ];
    all.into_iter().filter(|it| it.size < u64::MAX).collect()
}
