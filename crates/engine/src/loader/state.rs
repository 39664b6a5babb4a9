//! A checkpoint: the position in an epoch, and all that the order depends on.

use serde::{Deserialize, Serialize};

use super::Topology;
use super::options::check_lanes;
use super::permutation::Key;
use crate::{Error, Monitor, Result, message};

/// The version of the fields, and of the order that they lead to.
pub(super) const VERSION: u64 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct State {
    pub(super) version: u64,
    pub(super) dataset: String,
    pub(super) shuffle: bool,
    pub(super) seed: u64,
    pub(super) lanes: usize,
    pub(super) epoch: u64,
    /// Delivered in this epoch, by all ranks together.
    pub(super) rows: u64,
    pub(super) global_batch_size: u64,
    /// Only where the order depends on it, which is where row counts are unknown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) world_size: Option<u64>,
    /// The index and the number of DataLoader workers, once this one has delivered a batch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) worker: Option<(u64, u64)>,
    /// Only where bad JSON rows are skipped. Without it, as in the first release, those include
    /// the rows that do not fit a struct.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) as_written: bool,
}

impl State {
    pub fn parse(json: &str) -> Result<Self> {
        let foreign = |cause| {
            Error::usage(format!(
                "this is not a loader's checkpoint ({cause}); pass what state_dict() returned"
            ))
        };
        let value: serde_json::Value = serde_json::from_str(json).map_err(foreign)?;
        if let Some(version) = value["version"].as_u64().filter(|&version| version > VERSION) {
            return Err(Error::usage(format!(
                "the checkpoint has format version {version}, from a later shardmill; upgrade to \
                 resume from it"
            )));
        }
        let state: Self = serde_json::from_value(value).map_err(foreign)?;
        check_lanes(state.lanes).map(|()| state)
    }

    pub(super) fn key(&self, epoch: u64) -> Option<Key> {
        self.shuffle.then(|| Key::of_epoch(self.seed, epoch))
    }

    /// Checks and adapts this checkpoint for a loader that would otherwise start from `fresh`.
    pub(super) fn adopted(
        self,
        fresh: &Self,
        topology: &Topology,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let start_anew = "or start a new epoch with set_epoch() in place of load_state_dict()";
        if self.dataset != fresh.dataset {
            return Err(Error::usage(format!(
                "the checkpoint is of another dataset; read the data that it was saved with, \
                 {start_anew}"
            )));
        }
        if let Some(ranks) = self.world_size.filter(|&n| self.rows > 0 && n != topology.world_size)
        {
            return Err(Error::usage(format!(
                "this dataset's row counts are unknown, so its checkpoint holds only for the same \
                 number of ranks; resume on {ranks}, {start_anew}"
            )));
        }
        if let Some((worker, workers)) = self.worker.filter(|&saved| Some(saved) != topology.worker)
        {
            return Err(Error::usage(format!(
                "the checkpoint is that of DataLoader worker {worker} of {workers}; load it through \
                 a StatefulDataLoader with num_workers={workers}"
            )));
        }
        let (before, now) = (self.global_batch_size, fresh.global_batch_size);
        if self.rows > 0 && before != now {
            if self.worker.is_some() {
                return Err(Error::usage(format!(
                    "a checkpoint of DataLoader workers holds only for its global batch size of \
                     {before}, and this one is {now}; change batch_size, {start_anew}"
                )));
            }
            monitor.warn(message![
                "the checkpoint's global batch size is {before} and this loader's is {now}; each \
                 row still comes once, but in other batches"
            ]);
        }
        let Self { shuffle, seed, lanes, .. } = self;
        if (shuffle, seed, lanes) != (fresh.shuffle, fresh.seed, fresh.lanes) {
            let shuffle = if shuffle { "True" } else { "False" };
            monitor.warn(message![
                "the loader goes on with the checkpoint's shuffle={shuffle}, seed={seed} and \
                 lanes={lanes}, not with its own"
            ]);
        }
        Ok(Self { global_batch_size: now, world_size: fresh.world_size, ..self })
    }
}
