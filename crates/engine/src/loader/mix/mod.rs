//! Batches from several datasets, in given proportions and without end.
//!
//! The [quota](super::quota) says how many rows each source has given by a position, and each source
//! follows orders of its own. [Draws](super::draws) lay their rows out in a global batch, and `steps` reads them.

mod columns;
mod loader;
mod sources;
mod state;
mod steps;

pub use loader::MixLoader;
pub use sources::{Mix, MixOptions};
pub use state::MixState;
