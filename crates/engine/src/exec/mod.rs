//! How work runs: in parallel, in order, and inside a memory budget.

mod allocator;
mod descriptors;
mod file_lock;
mod guard;
mod in_flight;
mod monitor;
mod pipeline;
mod pool;
mod relay;
mod resources;
mod split;
mod warnings;

pub(crate) use descriptors::{KeptOpen, OpenFiles, most_descriptors};
pub(crate) use file_lock::{FileLock, POLL, open_to_write};
pub use guard::guard;
pub use in_flight::{InFlight, Permit};
pub use monitor::{Monitor, Progress, TICK, wait};
pub use pipeline::{Allowance, Pipeline};
pub use pool::{Pool, lock, waiting};
pub(crate) use relay::{Relay, Warnings};
pub use resources::{BLOCK_BYTES, Resources, block_bytes};
pub use split::{Split, Step, Weigh, forks, mapped, tasks};
pub use warnings::WarningFilter;
