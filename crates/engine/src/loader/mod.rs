//! Batches for training: shuffled, divided among ranks, and resumable.
//!
//! Where metadata or an index gives row counts (`chunk_index`), the `order` is computed, `indexed`,
//! a `mix` or `streams` follow it, and rows come from mapped files (`chunk`, `cache`). Other datasets are
//! streamed through a shuffle buffer (`buffer_shuffle`, `pass`). A pipeline makes `batches` ahead of
//! the trainer.

mod assemble;
mod batch;
mod batch_maker;
mod batches;
mod buffer_shuffle;
mod cache;
mod chunk;
mod chunk_index;
mod chunking;
mod computed;
mod draws;
mod epoch;
mod evictor;
mod fetch;
mod forecast;
mod gather;
mod image_files;
mod indexed;
mod mapping;
mod mix;
mod options;
mod order;
mod order_reader;
mod parts;
mod pass;
mod permutation;
mod quota;
mod random_access;
mod raw_samples;
mod row_steps;
mod row_weights;
mod samples;
mod single;
mod state;
mod steps;
mod streams;
mod topology;

pub use batch::{Column, Values};
pub use batches::{Batches, Delivered};
use epoch::Epoch;
pub use mix::{Mix, MixLoader, MixOptions, MixState};
pub use options::LoaderOptions;
pub use random_access::RandomAccess;
pub use raw_samples::{RawSamples, SampleGroup};
pub use single::Loader;
pub use state::State;
pub use streams::{Listed, SampleBatches, StreamEpoch, StreamOptions, Streams};
pub use topology::Topology;
