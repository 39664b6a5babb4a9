//! Reads every shard of a dataset, and compares it with all that the index says.

use serde::Serialize;
use shardmill_mds::{MdsError, split_sample};
use shardmill_store::{Location, Options};

use crate::exec::{self, Pipeline, Pool, Split, Step, Weigh, guard};
use crate::source::mds::{Shards, damaged};
use crate::source::{Files, ReadOptions};
use crate::{
    Error, ErrorKind, Format, Message, Monitor, Progress, Resources, Result, counted, message,
};

#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Verification {
    pub rows: u64,
    pub bytes: u64,
    pub files: u64,
    /// Shards for which the index has no hash, so that a changed value would go unseen.
    pub unhashed_files: u64,
    /// One message for each bad shard.
    pub problems: Vec<Message>,
}

impl Verification {
    /// The error for a dataset with bad shards.
    pub fn failure(&self, dataset: &Location) -> Option<Error> {
        let (bad, shards) = (self.problems.len(), counted(self.files, "shard"));
        (bad > 0).then(|| Error::data(format!("{dataset} is damaged in {bad} of its {shards}")))
    }
}

struct Checked {
    index: usize,
    problem: Option<Error>,
}

impl Weigh for Checked {
    fn weight(&self) -> usize {
        0
    }
}

struct Checking {
    files: std::sync::Arc<Files>,
    shards: Shards,
    resources: Resources,
    index: Option<usize>,
}

impl Split<Checked> for Checking {
    fn footprint(&self) -> usize {
        self.index.map_or(0, |index| self.shards.footprint(index))
    }

    fn step(&mut self, _: &dyn Monitor) -> Result<Step<Checked>> {
        let Some(index) = self.index.take() else { return Ok(Step::Done) };
        let location = self.files.manifest.location(index)?;
        let checked = guard(|| {
            let shard = self.shards.load(index, &location, usize::MAX, &self.resources)?;
            (0..shard.samples()).try_for_each(|sample| {
                let split =
                    split_sample(self.shards.columns(index), shard.sample(sample), |_, _| {});
                split.map_err(|error| damaged(MdsError { row: Some(sample), ..error }))
            })
        });
        match checked {
            Err(error)
                if !error.kind().may_be_bad_data() && error.kind() != ErrorKind::NotFound =>
            {
                Err(error)
            }
            checked => Ok(Step::ready(Checked {
                index,
                problem: checked.err().map(|error| error.at(location)),
            })),
        }
    }
}

pub fn verify(
    path: &str,
    storage_options: Options,
    resources: Resources,
    monitor: &dyn Monitor,
) -> Result<Verification> {
    resources.check()?;
    let options =
        ReadOptions { format: Some(Format::Mds), storage_options, ..ReadOptions::default() };
    let files = std::sync::Arc::new(Files::list(&[path.into()], options, monitor)?);
    let shards = files
        .shards
        .clone()
        .ok_or_else(|| Error::usage(format!("{path} is not an MDS dataset")))?;
    let checking = {
        let (files, shards) = (files.clone(), shards.clone());
        move |index| {
            Box::new(Checking {
                files: files.clone(),
                shards: shards.clone(),
                resources,
                index: Some(index),
            }) as _
        }
    };
    let root = exec::forks((0..files.manifest.count()).map(checking));
    let mut verification = Verification::default();
    let allowance = files.allowance(Pool::new(&resources), resources.memory());
    Pipeline::new(root, allowance).for_each(monitor, |Checked { index, problem }| {
        let entry = shards.entry(index)?;
        verification.rows += entry.samples;
        verification.bytes = verification.bytes.saturating_add(entry.stored().bytes);
        verification.files += 1;
        let unhashed =
            entry.stored().known_hashes().is_empty() && entry.raw_data.known_hashes().is_empty();
        verification.unhashed_files += u64::from(unhashed);
        verification.problems.extend(problem.map(|problem| problem.message().clone()));
        monitor.progress(Progress::Reading {
            rows: verification.rows,
            done: verification.bytes,
            total: Some(files.manifest.bytes()),
        });
        Ok(())
    })?;
    if verification.unhashed_files > 0 {
        let shards = counted(verification.unhashed_files, "shard");
        monitor.warn(message![
            "the index has no hash for {shards}, so a changed value would go unseen"
        ]);
    }
    Ok(verification)
}
