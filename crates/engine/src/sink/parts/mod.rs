//! A folder of parts. Other tools read it by listing it, so it is complete only while it holds
//! `_SUCCESS`.

mod folder;
mod markers;
mod names;
mod sink;

pub(super) use sink::PartsSink;
