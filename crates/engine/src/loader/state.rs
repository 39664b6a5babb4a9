//! A checkpoint: the position in an epoch, and all that the order depends on.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Topology;
use super::options::check_lanes;
use super::permutation::Key;
use crate::ops::Round;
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

/// `whose` says which kind of loader is to read it.
pub(super) fn parsed<T: DeserializeOwned>(json: &str, whose: &str) -> Result<T> {
    let foreign = |cause| {
        Error::usage(format!(
            "this is not a loader's checkpoint, or not that of {whose} loader ({cause}); pass what \
             state_dict() returned"
        ))
    };
    let value: serde_json::Value = serde_json::from_str(json).map_err(foreign)?;
    if let Some(version) = value["version"].as_u64().filter(|&version| version > VERSION) {
        return Err(Error::usage(format!(
            "the checkpoint has format version {version}, from a later shardmill; upgrade to resume \
             from it"
        )));
    }
    serde_json::from_value(value).map_err(foreign)
}

/// What a checkpoint's batches depend on, whatever its rows come from.
#[derive(Clone, Copy)]
pub(super) struct Batching {
    /// `shuffle`, `seed` and `lanes`.
    pub order: (bool, u64, usize),
    pub global_batch_size: u64,
    pub worker: Option<(u64, u64)>,
    pub has_begun: bool,
}

const START_ANEW: &str = "or start a new epoch with set_epoch() in place of load_state_dict()";

impl Batching {
    /// Checks a checkpoint's against those of the loader that takes it.
    pub fn compare(self, own: Self, topology: &Topology, monitor: &dyn Monitor) -> Result<()> {
        if let Some((worker, workers)) = self.worker.filter(|&saved| Some(saved) != topology.worker)
        {
            return Err(Error::usage(format!(
                "the checkpoint is that of DataLoader worker {worker} of {workers}; load it through \
                 a StatefulDataLoader with num_workers={workers}"
            )));
        }
        let (before, now) = (self.global_batch_size, own.global_batch_size);
        if self.has_begun && before != now {
            if self.worker.is_some() {
                return Err(Error::usage(format!(
                    "a checkpoint of DataLoader workers holds only for its global batch size of \
                     {before}, and this one is {now}; change batch_size, {START_ANEW}"
                )));
            }
            monitor.warn(message![
                "the checkpoint's global batch size is {before} and this loader's is {now}; each \
                 row still comes once, but in other batches"
            ]);
        }
        let (shuffle, seed, lanes) = self.order;
        if self.order != own.order {
            let shuffle = if shuffle { "True" } else { "False" };
            monitor.warn(message![
                "the loader goes on with the checkpoint's shuffle={shuffle}, seed={seed} and \
                 lanes={lanes}, not with its own"
            ]);
        }
        Ok(())
    }
}

impl State {
    pub fn parse(json: &str) -> Result<Self> {
        let state: Self = parsed(json, "a dataset's")?;
        check_lanes(state.lanes).map(|()| state)
    }

    pub(super) fn key(&self, epoch: u64) -> Option<Key> {
        self.shuffle.then(|| Key::of_epoch(self.seed, epoch))
    }

    pub(super) fn round(&self) -> Round {
        Round { seed: self.seed, epoch: self.epoch }
    }

    fn batching(&self) -> Batching {
        let Self { shuffle, seed, lanes, global_batch_size, worker, rows, .. } = *self;
        Batching { order: (shuffle, seed, lanes), global_batch_size, worker, has_begun: rows > 0 }
    }

    /// Checks and adapts this checkpoint for a loader that would otherwise start from `fresh`.
    pub(super) fn adopted(
        self,
        fresh: &Self,
        topology: &Topology,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        if self.dataset != fresh.dataset {
            return Err(Error::usage(format!(
                "the checkpoint is of another dataset; read the data that it was saved with, \
                 {START_ANEW}"
            )));
        }
        if let Some(ranks) = self.world_size.filter(|&n| self.rows > 0 && n != topology.world_size)
        {
            return Err(Error::usage(format!(
                "this dataset's row counts are unknown, so its checkpoint holds only for the same \
                 number of ranks; resume on {ranks}, {START_ANEW}. With indexed(), a run resumes on \
                 any number"
            )));
        }
        self.batching().compare(fresh.batching(), topology, monitor)?;
        Ok(Self {
            global_batch_size: fresh.global_batch_size,
            world_size: fresh.world_size,
            ..self
        })
    }
}
