//! The shardmill engine: files in, ordered blocks through a budgeted pipeline, a dataset out.
//!
//! It serves the `shardmill` command and the Python package, which are the supported interfaces.

pub mod dataset;
mod error;
pub mod exec;
mod info;
pub mod loader;
pub mod meter;
mod output;
mod retype;
mod size;
pub mod source;
pub mod tensor;

pub use dataset::Dataset;
pub use error::{Error, ErrorKind, Result};
pub use exec::{Monitor, Progress, Resources};
pub use info::{ColumnInfo, Info};
pub use output::{Existing, Report, cluster, file, mds};
pub use shardmill_message::{Message, Setting, message};
pub use shardmill_store as store;
pub use shardmill_values as values;
pub use size::{Size, counted};
pub use source::{Format, ReadOptions};
