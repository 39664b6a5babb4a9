//! Parquet. A piece is a row group, encoded here or copied from an input.

mod copy;
mod dictionary;
mod encode;
mod flat;
mod frame;
mod notes;
mod pages;
mod survey;

pub(super) use copy::{CopyPlan, Copying};
pub(super) use encode::ParquetEncoder;
