//! A mix's checkpoint: a count for each source, and all that the order depends on.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::sources::Mix;
use crate::loader::Topology;
use crate::loader::options::check_lanes;
use crate::loader::quota::Cursor;
use crate::loader::state::{Batching, parsed};
use crate::{Error, Monitor, Result, message};

pub(super) const LAST_POSITION: u64 = 1 << 62;

/// The rows that a source has given, a digest of its data, and how many of those rows came before
/// the quotas last started.
#[derive(Clone, Serialize, Deserialize)]
struct Given(u64, u32, #[serde(default, skip_serializing_if = "is_zero")] u64);

fn is_zero(number: &u64) -> bool {
    *number == 0
}

#[derive(Clone, Serialize, Deserialize)]
pub struct MixState {
    version: u64,
    /// A digest of the names and the weights.
    mix: String,
    shuffle: bool,
    seed: u64,
    lanes: usize,
    /// The number of the loop, its batches so far, and all that it has.
    pub(super) epoch: u64,
    pub(super) step: u64,
    pub(super) steps: u64,
    /// Delivered since the start, by all ranks together.
    pub(super) rows: u64,
    /// The position from which the weights hold, and the one from which all loops have been like this.
    pub(super) origin: u64,
    pub(super) alike_from: u64,
    pub(super) global_batch_size: u64,
    sources: BTreeMap<String, Given>,
    /// Set from the last batch of the loop before until that loop has been left.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_at_last_batch: bool,
    /// The index and the number of DataLoader workers, once this one has delivered a batch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) worker: Option<(u64, u64)>,
}

fn foreign() -> Error {
    Error::usage("the checkpoint's counts do not add up; pass what state_dict() returned")
}

impl MixState {
    pub fn parse(json: &str) -> Result<Self> {
        let state: Self = parsed(json, "a mix's")?;
        let counts = state.sources.values().map(|given| given.0);
        let is_sound = counts.chain([state.rows, state.epoch]).all(|count| count <= LAST_POSITION)
            && state.sources.values().all(|given| given.2 <= given.0)
            && state.step <= state.steps;
        check_lanes(state.lanes)?;
        is_sound.then_some(state).ok_or_else(foreign)
    }

    pub(super) fn fresh(
        mix: &Mix,
        (shuffle, seed, lanes): (bool, u64, usize),
        steps: u64,
        global_batch_size: u64,
    ) -> Self {
        let given = mix.sources().iter().map(|source| Given(0, source.digest as u32, 0));
        let (sources, version) =
            (mix.names.iter().cloned().zip(given).collect(), crate::loader::state::VERSION);
        let (epoch, step, rows, origin, alike_from, is_at_last_batch, worker) = Default::default();
        let mix = mix.digest.clone();
        Self {
            version,
            mix,
            shuffle,
            seed,
            lanes,
            epoch,
            step,
            steps,
            rows,
            origin,
            alike_from,
            is_at_last_batch,
            global_batch_size,
            sources,
            worker,
        }
    }

    /// `shuffle`, `seed`, and the lanes that there really are.
    pub(super) fn order(&self) -> (bool, u64, usize) {
        (self.shuffle, self.seed, if self.shuffle { self.lanes } else { 1 })
    }

    pub(super) fn cursor(&self) -> Cursor {
        let (counts, drawn) =
            self.sources.values().map(|given| (given.0, given.0 - given.2)).unzip();
        Cursor { position: self.rows, origin: self.origin, counts, drawn }
    }

    pub(super) fn at(mut self, cursor: &Cursor) -> Self {
        for (given, (count, drawn)) in
            self.sources.values_mut().zip(cursor.counts.iter().zip(&cursor.drawn))
        {
            (given.0, given.2) = (*count, count - drawn);
        }
        Self { rows: cursor.position, origin: cursor.origin, ..self }
    }

    /// The same place, as the start of a loop.
    pub fn with_loop_ended(self) -> Self {
        let alike_from =
            if (1..self.steps).contains(&self.step) { self.rows } else { self.alike_from };
        let epoch = self.epoch + u64::from(self.step > 0);
        Self { epoch, step: 0, alike_from, is_at_last_batch: false, ..self }
    }

    fn batching(&self) -> Batching {
        let Self { shuffle, seed, lanes, global_batch_size, worker, rows, .. } = *self;
        Batching { order: (shuffle, seed, lanes), global_batch_size, worker, has_begun: rows > 0 }
    }

    /// Checks and adapts this checkpoint for a loader that would otherwise start from `fresh`.
    pub(super) fn adopted(
        mut self,
        fresh: Self,
        mix: &Mix,
        topology: &Topology,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let is_other = |(name, own): &(&String, &Given)| {
            self.sources.get(*name).is_some_and(|saved| saved.1 != own.1 && saved.0 > 0)
        };
        if let Some((name, _)) = fresh.sources.iter().find(is_other) {
            return Err(Error::usage(format!(
                "source {name:?} is other data than the checkpoint was saved with; read that data, \
                 or give the source a new name to start it from its beginning"
            )));
        }
        self.batching().compare(fresh.batching(), topology, monitor)?;
        let only_in = |one: &Self, other: &Self| {
            Vec::from_iter(
                one.sources.keys().filter(|name| !other.sources.contains_key(*name)).cloned(),
            )
        };
        let (added, removed) = (only_in(&fresh, &self), only_in(&self, &fresh));
        let is_changed = self.mix != fresh.mix || added.len() + removed.len() > 0;
        if self.worker.is_some() && (is_changed || self.steps != fresh.steps) {
            return Err(Error::usage(
                "a checkpoint of DataLoader workers holds only for its sources, weights and steps; \
                 resume with those, or save checkpoints with num_workers=0",
            ));
        }
        if is_changed {
            let changes = [("adds", added), ("leaves out", removed)]
                .into_iter()
                .filter(|it| !it.1.is_empty());
            let changes = Vec::from_iter(
                changes.map(|(verb, names)| format!("{verb} the sources {names:?}")),
            );
            let changes =
                if changes.is_empty() { "has other weights".into() } else { changes.join(" and ") };
            monitor.warn(message![
                "the mix has changed since the checkpoint: it {changes}. The sources that remain go on \
                 where they were, and the new weights hold from here"
            ]);
            self.origin = self.rows;
        }
        let given = |(name, own): (String, Given)| {
            let Given(rows, _, before) = self.sources.remove(&name).unwrap_or(Given(0, 0, 0));
            (name, Given(rows, own.1, if is_changed { rows } else { before }))
        };
        self.sources = fresh.sources.into_iter().map(given).collect();
        if !mix.quota.admits(&self.cursor()) {
            return Err(foreign());
        }
        if is_changed
            || (self.steps, self.global_batch_size) != (fresh.steps, fresh.global_batch_size)
        {
            self.alike_from = self.rows;
        }
        let state = if self.steps == fresh.steps { self } else { Self { step: 0, ..self } };
        Ok(Self {
            mix: fresh.mix,
            steps: fresh.steps,
            global_batch_size: fresh.global_batch_size,
            ..state
        })
    }
}
