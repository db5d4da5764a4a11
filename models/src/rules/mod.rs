//! The rule language: its words, the checks of a rule, and the compiled form that a run evaluates.

mod check;
mod edit;
mod entry;
mod evaluate;
mod facts;
mod filter;
mod ids;
mod points;
pub(crate) mod pool_check;
mod pools;
pub mod random;
mod rule;
mod rule_set;
mod settings;
mod tallies;
mod then;
mod usage;
mod when;
mod words;

pub use edit::{Edit, Field, Posted, Queue, Status, Value};
pub use entry::{Entry, EntryFields, Original};
pub use evaluate::{CompiledClause, Facts, Situation};
pub use facts::Fact;
pub use filter::ClauseFilter;
pub use ids::{PoolId, PoolSet, RuleId};
pub use points::{Call, Point};
pub use pools::{EndpointQueue, Held, Per, Pool, PoolPatch, TakenBy, Unit, WhenEmpty};
pub use rule::{Clause, Rule};
pub use rule_set::RuleSet;
pub use settings::{
    AfterBreak, AfterRemove, BreakKeeps, Causes, Channel, Connect, CqCheck, FailOn, Release,
    RxScope, Scope, Settings, SettingsPatch, Traffic,
};
pub use tallies::{Tallies, Trial};
pub use then::{Counted, Death, Hold, Kill, Level, Loss, Payload, Protocol, Then};
pub use when::{Verdict, When};
pub use words::Word;

pub use crate::files::list::List;
pub use crate::files::units::Limit;
