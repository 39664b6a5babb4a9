//! The stages that come before a job's own tasks, for a plan with an exchange.
//!
//! A stage has tasks too, which run wherever the job's do. They write sorted runs to the job's
//! scratch folder, and the operator then reads those in the place of its input.

mod task;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shardmill_store::Condition;
pub(super) use task::Sorted;
use task::{Stage, StageTask};

use super::address::Address;
use super::claim::RECORDS;
use super::output::Output;
use super::record;
use crate::exec::wait;
use crate::ops::{Op, Run, Scratch, Staged, remove_scratch};
use crate::plan::{Dataset, Plan};
use crate::{Monitor, Result};

/// Followed by a hash: a record with the URL of a scratch folder outside the destination.
pub(super) const SCRATCH_RECORD: &str = "_shardmill/elsewhere-";
/// Followed by the job's id: the name of such a folder.
pub(super) const SCRATCH_FOLDER: &str = "_shardmill-";

/// How far a job has come with its stages. It travels to a cluster's workers.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Stages {
    /// The scratch folder, if the user has chosen where.
    elsewhere: Option<Address>,
    /// By the index of its operator, each finished exchange.
    done: Vec<(usize, Sorted)>,
    /// The stage whose tasks are to be run, if it is not the job's own.
    pub current: Option<Stage>,
}

/// How a stage's tasks are run.
pub(super) enum Runner<'a> {
    Alone,
    /// By all parts of the job. Each starts with the task of its own number.
    Part {
        index: usize,
        count: usize,
    },
    /// Gives the number of tasks for an input, and runs the current stage.
    Cluster(&'a dyn Fn(&Plan) -> usize, &'a dyn Fn(&Stages) -> Result<Vec<Sorted>>),
}

/// Whether the operator at this index gets stages. `distinct` needs none in one process, and can
/// have none unless its input gives the same rows again, however it is divided.
fn is_staged(plan: &Plan, index: usize, is_distributed: bool) -> bool {
    match plan.ops[index] {
        Op::Shuffle(_) => true,
        Op::Distinct(_) => {
            let input = plan.first(index);
            is_distributed && input.is_repeatable() && !input.properties().replays
        }
        _ => false,
    }
}

/// The plan as it will be once a cluster has run its stages, but without their runs.
pub(super) fn after_stages(plan: &Plan) -> Plan {
    let staged = |(index, op): (usize, &Op)| {
        op.clone().with_exchange(|it| it.staged = is_staged(plan, index, true).then(Arc::default))
    };
    Plan { source: plan.source.clone(), ops: plan.ops.iter().enumerate().map(staged).collect() }
}

impl Stages {
    pub fn new(dataset: &Dataset, output: &Output) -> Result<Self> {
        let chosen = dataset.plan().ops.iter().find_map(|op| op.exchange()?.scratch_dir.as_ref());
        let options = dataset.plan().storage_options();
        let own = |parent: &String| -> Result<Address> {
            let parent = Address::parse(parent, &options)?;
            Ok(Address::of(
                parent.location().join(&format!("{SCRATCH_FOLDER}{}", output.claim.job)),
                &options,
            ))
        };
        Ok(Self { elsewhere: chosen.map(own).transpose()?, ..Self::default() })
    }

    fn scratch(&self, output: &Output) -> Scratch {
        Scratch::of_job(
            self.elsewhere.as_ref().map_or(output.folder.join(RECORDS), |it| it.location().clone()),
        )
    }

    /// Once the job's own tasks are done. What lies in the destination goes with the job's records.
    pub fn remove_scratch(&self, monitor: &dyn Monitor) -> Result<()> {
        self.elsewhere
            .iter()
            .try_for_each(|folder| remove_scratch(folder.location(), monitor).map(drop))
    }

    /// The dataset with the runs of the finished stages.
    pub fn apply(&self, dataset: &Dataset, output: &Output) -> Dataset {
        let (plan, scratch) = (dataset.plan(), self.scratch(output));
        let exchanges = plan.ops.iter().enumerate().filter(|(_, op)| op.exchange().is_some());
        exchanges.fold(dataset.clone(), |dataset, (index, op)| {
            let staged = self.done.iter().find(|done| done.0 == index).map(
                |(_, Sorted { runs, totals })| {
                    let runs = runs.iter().map(|run| Run::of_job(run.clone(), &scratch)).collect();
                    Arc::new(Staged { runs, totals: totals.clone() })
                },
            );
            // A new dataset would lose the pass that this one has begun for its schema, and with it
            // the rows taken from a pipe or given to the user's code.
            if staged.is_none() && !plan.is_repeatable() {
                return dataset;
            }
            let scratch = Some(scratch.clone());
            dataset.with_op(
                index,
                op.clone().with_exchange(|it| (it.staged, it.scratch) = (staged, scratch)),
            )
        })
    }

    /// One attempt at a task of the current stage, on a cluster's worker.
    pub fn run_task(
        &self,
        stage: &Stage,
        index: usize,
        dataset: &Dataset,
        output: &Output,
        monitor: &dyn Monitor,
    ) -> Result<Sorted> {
        let dataset = self.apply(dataset, output);
        let task =
            StageTask { stage, index, dataset: &dataset, output, scratch: &self.scratch(output) };
        loop {
            if let Some(sorted) = task.run(None, &mut false, monitor)? {
                return Ok(sorted);
            }
        }
    }

    /// Runs all stages, and gives the dataset that the job's own tasks read.
    pub fn run(
        &mut self,
        whole: &Dataset,
        output: &Output,
        runner: &Runner,
        has_files: &mut bool,
        monitor: &dyn Monitor,
    ) -> Result<Dataset> {
        if let Some(url) = self.elsewhere.as_ref().map(|folder| folder.location().url()) {
            let name =
                format!("{SCRATCH_RECORD}{:016x}", xxhash_rust::xxh3::xxh3_64(url.as_bytes()));
            wait(&(), record::write(&output.folder.join(&name), &url, Condition::Any))??;
        }
        let is_alone = matches!(runner, Runner::Alone | Runner::Part { count: 1, .. });
        let (mut dataset, ops) = (self.apply(whole, output), whole.plan().ops.len());
        for op in (0..ops).filter(|&index| is_staged(whole.plan(), index, !is_alone)) {
            let input = dataset.plan().first(op);
            let tasks = match runner {
                Runner::Part { count, .. } if input.is_divisible() => *count,
                Runner::Cluster(task_count, _) => task_count(&input),
                _ => 1,
            };
            let mut in_memory = Vec::new();
            let mut run = |stages: &mut Self, hashes| {
                stages.current = Some(Stage { op, tasks, hashes });
                stages.run_current(
                    &dataset,
                    output,
                    runner,
                    (is_alone.then_some(&mut in_memory), has_files),
                    monitor,
                )
            };
            let mut sorted = run(self, None)?;
            if matches!(whole.plan().ops[op], Op::Distinct(_)) {
                sorted = run(self, Some(sorted.runs))?;
            }
            let scratch = self.scratch(output);
            in_memory.extend(sorted.runs.iter().map(|run| Run::of_job(run.clone(), &scratch)));
            let staged = Some(Staged { runs: in_memory, totals: sorted.totals.clone() }.into());
            let own = dataset.plan().ops[op]
                .clone()
                .with_exchange(|it| (it.staged, it.scratch) = (staged, Some(scratch)));
            dataset = dataset.with_op(op, own);
            self.done.push((op, sorted));
        }
        Ok(dataset)
    }

    fn run_current(
        &mut self,
        dataset: &Dataset,
        output: &Output,
        runner: &Runner,
        (mut in_memory, has_files): (Option<&mut Vec<Run>>, &mut bool),
        monitor: &dyn Monitor,
    ) -> Result<Sorted> {
        let each = match (runner, &self.current) {
            (Runner::Cluster(_, run), _) => {
                *has_files = true;
                run(self)?
            }
            (_, None) => Vec::new(),
            (_, Some(stage)) => {
                let (scratch, mut each) = (&self.scratch(output), vec![None; stage.tasks]);
                let first = if let Runner::Part { index, .. } = runner { *index } else { 0 };
                // No part waits for another. It does what is missing, and moves on if another is ahead.
                let mut order = (first..).map(|task| task % stage.tasks);
                while each.iter().any(Option::is_none)
                    && let Some(index) = order.find(|&task| each[task].is_none())
                {
                    let task = StageTask { stage, index, dataset, output, scratch };
                    each[index] = task.run(in_memory.as_deref_mut(), has_files, monitor)?;
                }
                each.into_iter().flatten().collect()
            }
        };
        self.current = None;
        Ok(each.into_iter().fold(Sorted::default(), |mut all, mut own| {
            all.runs.append(&mut own.runs);
            all.totals.add(&own.totals);
            all
        }))
    }
}
