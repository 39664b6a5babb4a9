//! How work runs: in parallel, in order, and inside a memory budget.

mod allocator;
mod guard;
mod in_flight;
mod monitor;
mod pipeline;
mod pool;
mod resources;
mod split;
mod warnings;

pub use guard::guard;
pub use in_flight::{InFlight, Permit};
pub use monitor::{Monitor, Progress, TICK, wait};
pub use pipeline::{Allowance, Pipeline};
pub use pool::{Pool, lock, waiting};
pub use resources::{BLOCK_BYTES, Resources, block_bytes};
pub use split::{Split, Step, Weigh, forks, mapped, tasks};
pub use warnings::WarningFilter;
