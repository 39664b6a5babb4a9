//! Operators: what a plan does to rows between its source and its consumer.

mod apply;
mod batcher;
mod function;
mod op;
mod operator;
mod ordered;
mod select;
mod slice;

pub use apply::Apply;
pub(crate) use batcher::Batcher;
pub use function::{Argument, Batches, Caller, Function, Role};
pub(crate) use function::{read_files, read_source};
pub use op::Op;
pub(crate) use operator::{Kernel, Properties};
pub(crate) use ordered::{OrderedBlocks, Root};
pub use select::Select;
pub use slice::{Limit, Skip};
