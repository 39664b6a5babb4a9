//! Runs a tree of splits on a pool, and hands out their items in order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use super::{BLOCK_BYTES, Monitor, Pool, Split, Step, TICK, Weigh, guard, lock, waiting};
use crate::{Error, Result};

const MOST_WAITING_ITEMS: usize = 4096;
/// How long `drop` waits for running steps, which usually lets readers finish their clean-up.
const STOP_WITHIN: Duration = Duration::from_millis(400);

/// What one pipeline may use.
#[derive(Clone)]
pub struct Allowance {
    pub pool: Pool,
    pub bytes: usize,
    /// Steps that may be under way beyond the pool's threads, because they mostly wait.
    pub waiters: usize,
    /// How many bytes the work may get ahead of a consumer that has items to take.
    pub lead: usize,
}

/// Sorts steps into output order.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct OrderKey {
    /// The path of the step's split, then the step's number in it.
    path: Vec<u64>,
    /// How much of the path names the split whose work the step is.
    owner_depth: usize,
}

impl OrderKey {
    fn owner(&self) -> &[u64] {
        &self.path[..self.owner_depth]
    }

    fn next(&self) -> Self {
        let mut next = self.clone();
        next.path[self.path.len() - 1] += 1;
        next
    }

    /// The first step of a [`Step::Expand`].
    fn expanded(&self) -> Self {
        Self { path: [&self.path[..], &[0]].concat(), ..*self }
    }

    /// The first step of a [`Step::Fork`].
    fn forked(&self) -> Self {
        Self { owner_depth: self.path.len(), ..self.expanded() }
    }
}

enum Slot<T> {
    Idle(OpenSplit<T>),
    Busy,
    Ready(Result<T>, usize),
}

struct OpenSplit<T> {
    split: Box<dyn Split<T>>,
    /// The split's footprint, once it has taken a step.
    charged: Option<usize>,
}

/// The steps and items that the consumer has not taken yet, in output order.
struct Backlog<T> {
    slots: BTreeMap<OrderKey, Slot<T>>,
    idle: BTreeSet<OrderKey>,
    used: usize,
    running: usize,
    /// What a step is expected to need, going by the last item.
    step_bytes: usize,
    /// The bytes made beyond those taken, since the consumer last had to wait.
    surplus: usize,
    closed: bool,
}

struct Scheduler<T> {
    allowance: Allowance,
    state: Mutex<Backlog<T>>,
    head_changed: Condvar,
}

/// An ordered stream of items that are made in parallel. Dropping it stops the work.
pub struct Pipeline<T> {
    scheduler: Arc<Scheduler<T>>,
    process: u32,
}

impl<T: Weigh + Send + 'static> Pipeline<T> {
    pub fn new(root: Box<dyn Split<T>>, allowance: Allowance) -> Self {
        let (slots, idle) = Default::default();
        let step_bytes = 2 * BLOCK_BYTES;
        let mut state =
            Backlog { slots, idle, used: 0, running: 0, step_bytes, surplus: 0, closed: false };
        let first = OrderKey { path: vec![0], owner_depth: 0 };
        state.park(first, OpenSplit { split: root, charged: None });
        let (state, head_changed) = (Mutex::new(state), Condvar::new());
        let scheduler = Arc::new(Scheduler { allowance, state, head_changed });
        scheduler.dispatch(&mut lock(&scheduler.state));
        Self { scheduler, process: std::process::id() }
    }

    /// The next item, or the first error in the order, whichever thread met one first.
    pub fn next(&mut self, monitor: &dyn Monitor) -> Result<Option<T>> {
        if self.process != std::process::id() {
            return Err(Error::usage("this iterator was started before a fork; start a new one"));
        }
        loop {
            monitor.check()?;
            if let Some(outcome) = self.scheduler.take_head(&mut lock(&self.scheduler.state)) {
                return outcome;
            }
            waiting(|| self.scheduler.wait_while(TICK, |state| !state.head_is_ready()));
        }
    }

    pub fn for_each(
        mut self,
        monitor: &dyn Monitor,
        mut visit: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        while let Some(item) = self.next(monitor)? {
            visit(item)?;
        }
        Ok(())
    }
}

impl<T> Drop for Pipeline<T> {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            // The threads are the parent's, and one may have held a lock at the fork.
            return std::mem::forget(self.scheduler.clone());
        }
        let mut state = lock(&self.scheduler.state);
        state.closed = true;
        let slots = std::mem::take(&mut state.slots);
        drop(state);
        waiting(|| {
            drop(slots);
            self.scheduler.wait_while(STOP_WITHIN, |state| state.running > 0);
        });
    }
}

impl<T> Backlog<T> {
    fn park(&mut self, key: OrderKey, open: OpenSplit<T>) {
        self.idle.insert(key.clone());
        self.slots.insert(key, Slot::Idle(open));
    }

    fn head_is_ready(&self) -> bool {
        matches!(self.slots.values().next(), None | Some(Slot::Ready(..)))
    }
}

impl<T> Scheduler<T> {
    fn wait_while(&self, longest: Duration, condition: impl FnMut(&mut Backlog<T>) -> bool) {
        drop(self.head_changed.wait_timeout_while(lock(&self.state), longest, condition));
    }
}

impl<T: Send> Monitor for Scheduler<T> {
    fn check(&self) -> Result<()> {
        if lock(&self.state).closed { Err(Error::interrupted()) } else { Ok(()) }
    }
}

impl<T: Weigh + Send + 'static> Scheduler<T> {
    fn take_head(self: &Arc<Self>, state: &mut Backlog<T>) -> Option<Result<Option<T>>> {
        if !state.head_is_ready() {
            return None;
        }
        let Some((_, Slot::Ready(item, weight))) = state.slots.pop_first() else {
            return Some(Ok(None));
        };
        state.used -= weight;
        state.surplus = state.surplus.saturating_sub(weight);
        self.dispatch(state);
        Some(item.map(Some))
    }

    /// Starts the earliest idle splits, for as long as threads and memory allow.
    fn dispatch(self: &Arc<Self>, state: &mut Backlog<T>) {
        let Allowance { pool, bytes, waiters, lead } = &self.allowance;
        while state.running < pool.threads() + waiters && !state.closed {
            let (Some(key), Some(head)) = (state.idle.first(), state.slots.keys().next()) else {
                return;
            };
            let Some(Slot::Idle(open)) = state.slots.get(key) else { return };
            let opening = open.charged.map_or_else(|| open.split.footprint(), |_| 0);
            // Later splits leave memory for the one that the consumer is waiting for.
            let limit = if key.owner() == head.owner() { *bytes } else { bytes / 4 * 3 };
            let is_ahead = state.surplus > *lead && state.head_is_ready();
            let fits = !is_ahead
                && state.used + opening + state.step_bytes <= limit
                && state.slots.len() < MOST_WAITING_ITEMS;
            if !fits && key != head {
                return;
            }
            let Some(key) = state.idle.pop_first() else { return };
            let Some(Slot::Idle(mut open)) = state.slots.insert(key.clone(), Slot::Busy) else {
                return;
            };
            open.charged.get_or_insert(opening);
            let (scheduler, reserved) = (self.clone(), state.step_bytes);
            state.used += opening + reserved;
            state.running += 1;
            pool.spawn(move || scheduler.advance(key, open, reserved));
        }
    }

    fn advance(self: Arc<Self>, key: OrderKey, mut open: OpenSplit<T>, reserved: usize) {
        let step = self.check().and_then(|()| guard(|| open.split.step(&*self)));
        let (mut item, mut released) = (None, reserved);
        match step {
            Ok(Step::Work(work)) => {
                self.continue_after(&key, open, None);
                item = Some(guard(work));
            }
            Ok(Step::Fork(split)) => self.continue_after(&key, open, Some((key.forked(), split))),
            Ok(Step::Expand(split)) => {
                self.continue_after(&key, open, Some((key.expanded(), split)));
            }
            last => {
                released += open.charged.unwrap_or(0);
                drop(open);
                item = last.err().map(Err);
            }
        }
        let weight = item.as_ref().and_then(|item| item.as_ref().ok()).map(Weigh::weight);

        let mut state = lock(&self.state);
        state.running -= 1;
        state.used = state.used + weight.unwrap_or(0) - released;
        if let Some(weight) = weight {
            state.surplus = if state.head_is_ready() { state.surplus + weight } else { 0 };
            state.step_bytes = (2 * weight).max(state.step_bytes / 2).max(BLOCK_BYTES / 4);
        }
        if !state.closed {
            state.slots.remove(&key);
            if let Some(item) = item.take() {
                state.slots.insert(key, Slot::Ready(item, weight.unwrap_or(0)));
            }
            self.dispatch(&mut state);
        }
        let ready = state.head_is_ready();
        drop(state);
        if ready {
            self.head_changed.notify_one();
        }
    }

    /// A child is parked with its parent, so that no later split can open before it.
    fn continue_after(
        self: &Arc<Self>,
        key: &OrderKey,
        open: OpenSplit<T>,
        child: Option<(OrderKey, Box<dyn Split<T>>)>,
    ) {
        let mut state = lock(&self.state);
        if !state.closed {
            if let Some((first, split)) = child {
                state.park(first, OpenSplit { split, charged: None });
            }
            state.park(key.next(), open);
            self.dispatch(&mut state);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;
    use crate::exec::{Resources, forks, tasks};

    const LEAD: usize = 12 * BLOCK_BYTES;

    impl Weigh for u64 {
        fn weight(&self) -> usize {
            BLOCK_BYTES
        }
    }

    /// Gives the numbers of a range through a random tree of forks.
    struct Numbers(std::ops::Range<u64>, fastrand::Rng);

    impl Split<u64> for Numbers {
        fn footprint(&self) -> usize {
            self.0.start as usize % 3 * BLOCK_BYTES
        }

        fn step(&mut self, _: &dyn Monitor) -> Result<Step<u64>> {
            let Some(first) = self.0.next() else { return Ok(Step::Done) };
            if self.1.u8(..4) > 0 {
                return Ok(Step::work(move || {
                    waiting(std::thread::yield_now);
                    Ok(first)
                }));
            }
            self.0.start = self.1.u64(first + 1..=self.0.end);
            let child = Box::new(Self(first..self.0.start, self.1.fork()));
            Ok(if self.1.bool() { Step::Fork(child) } else { Step::Expand(child) })
        }
    }

    fn allowance(threads: usize, blocks: usize) -> Allowance {
        let pool = Pool::new(&Resources { threads: Some(threads), memory: None });
        Allowance { pool, bytes: blocks * BLOCK_BYTES, waiters: threads % 3, lead: LEAD }
    }

    #[test]
    fn items_come_in_order_whatever_the_threads_and_budget() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let allowance = allowance(random.usize(1..9), random.usize(..40));
            let mut seen = Vec::new();
            let pipeline = Pipeline::new(Box::new(Numbers(0..200, random)), allowance);
            pipeline
                .for_each(&(), |number| {
                    seen.push(number);
                    Ok(())
                })
                .unwrap();
            assert_eq!(seen, Vec::from_iter(0..200), "seed {seed}");
        }
    }

    #[test]
    fn work_runs_ahead_only_as_far_as_the_budget() {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let root = tasks(0..500, |number: u64| {
            MADE.fetch_add(1, SeqCst);
            Ok(number)
        });
        let within_budget = |number| {
            assert!(MADE.load(SeqCst) as u64 <= number + 1 + 8);
            Ok(())
        };
        Pipeline::new(root, allowance(4, 8)).for_each(&(), within_budget).unwrap();
    }

    /// Expands each number of a range.
    struct Expanding(std::ops::Range<u64>);

    impl Split<u64> for Expanding {
        fn step(&mut self, _: &dyn Monitor) -> Result<Step<u64>> {
            Ok(self.0.next().map_or(Step::Done, |it| Step::Expand(tasks(it..it + 1, Ok))))
        }
    }

    #[test]
    fn expanded_steps_may_use_the_memory_that_later_splits_must_leave() {
        let files = [0..100, 100..200].map(|range| Box::new(Expanding(range)) as _);
        let allowance = Allowance { lead: usize::MAX, ..allowance(3, 40) };
        let pipeline = Pipeline::new(forks(files.into_iter()), allowance);
        while lock(&pipeline.scheduler.state).running > 0 {
            std::thread::yield_now();
        }
        assert!(lock(&pipeline.scheduler.state).used > 36 * BLOCK_BYTES);
    }

    #[test]
    fn a_slow_consumer_is_not_given_a_whole_budget_to_hold() {
        let pipeline = Pipeline::new(tasks(0..500, Ok::<u64, _>), allowance(3, 400));
        while lock(&pipeline.scheduler.state).running > 0 {
            std::thread::yield_now();
        }
        let state = lock(&pipeline.scheduler.state);
        assert!(state.surplus > LEAD && state.surplus <= LEAD + 3 * BLOCK_BYTES);
    }

    #[test]
    fn the_first_failure_in_the_order_is_the_one_reported() {
        let root = tasks(
            0..50,
            |number: u64| if number < 20 { Ok(number) } else { panic!("at {number}") },
        );
        let error = Pipeline::new(root, allowance(4, 100)).for_each(&(), |_| Ok(())).unwrap_err();
        assert_eq!(error.kind(), crate::ErrorKind::Internal);
        let said = error.at("a.csv").to_string();
        assert!(said.starts_with("a.csv: the data cannot be processed (at 20)"), "{said}");
    }
}
