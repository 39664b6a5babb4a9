//! Sinks: where rows go. Each is a module that implements [`crate::job::Sink`].

pub mod file;
pub mod mds;
mod megatron;
mod parts;
mod stored_schema;
mod target;
#[cfg(test)]
mod tests;

pub use target::{Target, clean, run_task};
