//! The epochs of Python's `StreamingDataset`: so many samples from each of several MDS datasets.
//!
//! `selection` chooses a stream's samples and orders them, the `schedule` says how many each stream
//! has given by a position, and `steps` reads them. Checkpoints depend on the first two.

mod epoch;
mod schedule;
mod selection;
mod sources;
mod steps;

pub use epoch::{Listed, StreamEpoch};
pub use sources::{StreamOptions, Streams};
pub use steps::SampleBatches;
