//! All that an epoch's order depends on.

use serde::Deserialize;

use crate::loader::permutation::Key;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StreamEpoch {
    pub(super) epoch: u64,
    pub(super) seed: u64,
    pub(super) shuffle: bool,
    /// The lanes, and the shards in each one's window.
    pub(super) spread: (usize, u64),
    /// The samples of each stream.
    pub(super) choose: Vec<u64>,
    /// Whether a stream's fraction is the same samples in each epoch.
    pub(super) is_fixed: bool,
    /// The least samples of a shard that is in a fraction.
    pub(super) granularity: u64,
    pub(super) batching: Batching,
    pub(super) batch_size: u64,
    pub(super) ranks: u64,
    /// What each stream had given when this batching began. Positions count from there.
    pub(super) before: Vec<u64>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Batching {
    /// In proportion, or one stream after the other if nothing is shuffled.
    Random,
    /// So many samples of each stream in every global batch.
    Stratified(Vec<u64>),
    /// The streams take turns of so many samples: a global batch, or a rank's.
    Turns(u64),
}

/// Draws that the caller has made for an epoch that is not shuffled.
#[derive(Default)]
pub struct Listed {
    /// For each stream, the sorted numbers of the samples that come once more than its others.
    pub fractions: Vec<Vec<u64>>,
    /// The stream of each turn.
    pub turns: Vec<u32>,
}

impl StreamEpoch {
    pub(super) fn key(&self, epoch: u64) -> Key {
        Key::of_epoch(self.seed, epoch)
    }
}
