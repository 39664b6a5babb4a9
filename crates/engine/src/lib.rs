//! The shardmill engine: files in, ordered blocks through a budgeted pipeline, a dataset out.
//!
//! It serves the `shardmill` command and the Python package, which are the supported interfaces.

mod classes;
mod column_info;
mod error;
pub mod exec;
mod id;
pub mod index;
mod info;
pub mod job;
pub mod loader;
pub mod meter;
pub mod ops;
pub mod plan;
mod preview;
mod retype;
pub mod sink;
mod size;
pub mod source;
mod stats;
pub mod tensor;

pub use column_info::ColumnInfo;
pub use error::{Error, ErrorKind, Result};
pub use exec::{Monitor, Progress, Resources};
pub use info::Info;
pub use job::Report;
pub use plan::Dataset;
pub use preview::Preview;
pub use shardmill_message::{Message, Setting, message};
pub use shardmill_store as store;
pub use shardmill_values as values;
pub use size::{Size, counted};
pub use source::{Format, ReadOptions};
pub use stats::{ColumnStats, column_stats};
