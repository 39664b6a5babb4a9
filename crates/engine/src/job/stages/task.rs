//! One task of a stage.
//!
//! In a job that can be resumed, each run gets a record, which is named after the run before it and
//! says where the input goes on. So the records form a chain that any process can continue, and two
//! that continue it at once cannot mix their runs up.

use serde::{Deserialize, Serialize};
use shardmill_store::{Condition, Location};

use crate::exec::wait;
use crate::job::output::Output;
use crate::job::record::{self, Stored};
use crate::ops::{
    Op, PlacedBlocks, Run, Scratch, Sorter, StoredRun, places_by_hash, sorted_duplicates,
};
use crate::plan::{Dataset, Reporter, Request};
use crate::source::{Position, Totals};
use crate::{ErrorKind, Monitor, Result};

/// What a task, or a whole stage, has written.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(in crate::job) struct Sorted {
    pub runs: Vec<StoredRun>,
    pub totals: Totals,
}

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::job) struct Stage {
    /// The index of the operator.
    pub op: usize,
    pub tasks: usize,
    /// Set for the second stage of `distinct`, which finds the duplicates among these hashes.
    pub hashes: Option<Vec<StoredRun>>,
}

#[derive(Serialize, Deserialize)]
struct Link {
    runs: Vec<StoredRun>,
    /// `None` in the last, which has the totals.
    next: Option<Position>,
    totals: Totals,
}

pub(super) struct StageTask<'a> {
    pub stage: &'a Stage,
    pub index: usize,
    pub dataset: &'a Dataset,
    pub output: &'a Output,
    pub scratch: &'a Scratch,
}

/// The runs that are recorded, and the condition for the next record.
struct Chain(Vec<StoredRun>, Condition);

impl StageTask<'_> {
    fn record_after(&self, runs: &[StoredRun]) -> Location {
        let (Stage { op, tasks, hashes }, job) = (self.stage, &self.output.claim.job);
        let (kind, last) = (
            if hashes.is_some() { "duplicates" } else { "sort" },
            runs.last().map_or("start", |run| &run.name),
        );
        self.scratch.file(&format!("{job}-{kind}-{op}-{}-of-{tasks}-{last}", self.index))
    }

    /// Goes on where the chain ends. `None` if another process has added to it meanwhile. Given
    /// `in_memory`, rows that fit the budget stay there.
    pub fn run(
        &self,
        in_memory: Option<&mut Vec<Run>>,
        has_files: &mut bool,
        monitor: &dyn Monitor,
    ) -> Result<Option<Sorted>> {
        let (mut chain, mut from) = (Chain(Vec::new(), Condition::Absent), Position::default());
        while self.output.claim.identity.is_some() {
            let stored = wait(monitor, record::read::<Link>(self.record_after(&chain.0)))??;
            chain.1 = stored.condition();
            let Stored::Sound(Link { mut runs, next, totals }, _) = stored else { break };
            if !self.are_whole(&runs, monitor)? {
                break;
            }
            chain.0.append(&mut runs);
            match next {
                Some(next) => from = next,
                None => return Ok(Some(Sorted { runs: chain.0, totals })),
            }
        }
        let resources = self.dataset.resources();
        let request =
            Request { bytes: resources.reading() / 3, from, ..Request::reading(resources) };
        match &self.stage.hashes {
            None => self.sort(request, chain, (in_memory, has_files), monitor),
            Some(hashes) => self.find_duplicates(hashes, &request, chain, monitor),
        }
    }

    fn are_whole(&self, runs: &[StoredRun], monitor: &dyn Monitor) -> Result<bool> {
        runs.iter().try_fold(true, |all, run| {
            Ok(all
                && wait(monitor, self.scratch.file(&run.name).stat())??
                    .is_some_and(|it| it.size == run.bytes))
        })
    }

    /// Whether the chain has taken the link. If not, its runs are deleted.
    fn extend(&self, chain: &mut Chain, mut link: Link) -> Result<bool> {
        let recorded =
            self.output.check_open(&()).and_then(|()| match self.output.claim.identity {
                Some(_) => wait(&(), record::write(&self.record_after(&chain.0), &link, chain.1))?,
                None => Ok(()),
            });
        if let Err(error) = recorded {
            let is_beaten = self.output.check_open(&()).is_ok()
                && wait(&(), record::read::<Link>(self.record_after(&chain.0)))??.condition()
                    != chain.1;
            if is_beaten || error.kind() == ErrorKind::Exists {
                link.runs
                    .iter()
                    .for_each(|run| _ = wait(&(), self.scratch.file(&run.name).delete()));
            }
            return if is_beaten { Ok(false) } else { Err(error) };
        }
        chain.0.append(&mut link.runs);
        chain.1 = Condition::Absent;
        Ok(true)
    }

    fn finish(
        &self,
        mut chain: Chain,
        runs: Vec<StoredRun>,
        totals: Totals,
    ) -> Result<Option<Sorted>> {
        let is_taken =
            self.extend(&mut chain, Link { runs, next: None, totals: totals.clone() })?;
        Ok(is_taken.then_some(Sorted { runs: chain.0, totals }))
    }

    fn sort(
        &self,
        request: Request,
        mut chain: Chain,
        (in_memory, has_files): (Option<&mut Vec<Run>>, &mut bool),
        monitor: &dyn Monitor,
    ) -> Result<Option<Sorted>> {
        let (&Stage { op, tasks, .. }, plan) = (self.stage, self.dataset.plan());
        let input = self.dataset.ancestor(op).part_of_chunks(self.index, tasks, monitor)?;
        let (input, map) = match &plan.ops[op] {
            Op::Distinct(distinct) => {
                (input.narrowed(distinct.columns.clone()), Some(distinct.hasher()))
            }
            _ => (input, None),
        };
        let request = Request {
            views: map.is_some() || plan.is_native() && input.plan().properties().makes_tokens,
            ..request
        };
        let mut blocks = PlacedBlocks::new(input.blocks(&request, map, monitor)?);
        let mut reporter = Reporter::new(input.plan(), &request.from);
        let mut sorter = Sorter::new(request.allowance(request.resources.memory() / 3, 0));
        while let Some((mut block, place)) = blocks.next(monitor)? {
            reporter.tell(&mut block.tally, blocks.blocks.next_row(), monitor);
            let Some(position) = block.tally.position else { continue };
            if sorter.is_full() {
                let runs = vec![sorter.write(self.scratch, monitor)?];
                if !self.extend(
                    &mut chain,
                    Link { runs, next: Some(*position), totals: Totals::default() },
                )? {
                    return Ok(None);
                }
                *has_files = true;
            }
            sorter.push(match &plan.ops[op] {
                Op::Shuffle(shuffle) => shuffle.keyed(block.data, place)?,
                _ => places_by_hash(&block.data, place)?,
            })?;
        }
        let mut totals = blocks.blocks.totals();
        // A plan without operators counts no steps.
        totals.steps.at(op).rows = blocks.blocks.next_row();
        if let Some(runs) = in_memory.filter(|_| chain.0.is_empty()) {
            return sorter
                .finish(runs, self.scratch, monitor)
                .map(|()| Some(Sorted { runs: Vec::new(), totals }));
        }
        let last = (!sorter.is_empty()).then(|| sorter.write(self.scratch, monitor)).transpose()?;
        *has_files = true;
        self.finish(chain, last.into_iter().collect(), totals)
    }

    fn find_duplicates(
        &self,
        hashes: &[StoredRun],
        request: &Request,
        chain: Chain,
        monitor: &dyn Monitor,
    ) -> Result<Option<Sorted>> {
        let cut = |task: usize| ((task as u128) << 64) / self.stage.tasks as u128;
        let keys = (cut(self.index) as u64, (cut(self.index + 1) - 1) as u64);
        let hashes = hashes.iter().map(|run| Run::of_job(run.clone(), self.scratch)).collect();
        let (allowance, mut runs) = (request.allowance(request.resources.reading(), 0), Vec::new());
        let mut spill =
            |sorter: &mut Sorter| sorter.write(self.scratch, monitor).map(|run| runs.push(run));
        let mut last =
            sorted_duplicates(hashes, keys, (&allowance, self.scratch), monitor, &mut spill)?;
        if !last.is_empty() {
            spill(&mut last)?;
        }
        self.finish(chain, runs, Totals::default())
    }
}
