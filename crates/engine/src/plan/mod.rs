//! The plan: a source and its operators. The schema, the handle, a job's identity, its tasks and
//! every pass over the rows come from it.

mod counting;
mod dataset;
mod definition;
mod execute;
mod file_order;
mod iterate;
mod partition;
mod peek;
mod pushdown;
mod reporter;
mod stream;

pub use counting::{StepReport, TokenReport};
pub use dataset::Dataset;
pub(crate) use dataset::widened;
pub use definition::{Plan, Source};
pub(crate) use execute::Request;
pub use file_order::RowOrder;
pub use iterate::BatchIterator;
pub(crate) use pushdown::needed_columns;
pub(crate) use reporter::Reporter;
pub use stream::Stream;
