//! Units of reading, which a [`super::Pipeline`] advances one step at a time.

use std::sync::Arc;

use super::Monitor;
use crate::Result;

/// Each step takes the next place in the order, whenever its result is ready.
pub enum Step<T> {
    /// Makes one item, while another thread may take the split's next step.
    Work(Box<dyn FnOnce() -> Result<T>>),
    /// Puts all the items of another split here.
    Fork(Box<dyn Split<T>>),
    /// Work that makes any number of items. It is a fork whose steps get memory as this split's own.
    Expand(Box<dyn Split<T>>),
    Done,
}

impl<T: 'static> Step<T> {
    pub fn work(work: impl FnOnce() -> Result<T> + 'static) -> Self {
        Self::Work(Box::new(work))
    }

    pub fn ready(item: T) -> Self {
        Self::work(|| Ok(item))
    }

    pub fn fork(split: impl Split<T> + 'static) -> Self {
        Self::Fork(Box::new(split))
    }
}

/// Making a split must be cheap: it opens and fetches nothing before its first step.
pub trait Split<T>: Send {
    /// The memory that it holds from its first step to its last, apart from the items it gives.
    fn footprint(&self) -> usize {
        0
    }

    /// `monitor` fails once nobody wants the result.
    fn step(&mut self, monitor: &dyn Monitor) -> Result<Step<T>>;
}

/// What an item counts against the budget while it waits for its turn.
pub trait Weigh {
    fn weight(&self) -> usize;
}

impl Weigh for arrow_array::RecordBatch {
    fn weight(&self) -> usize {
        shardmill_values::batch_weight(self) + 256 * self.num_columns()
    }
}

struct Steps<I>(I);

impl<T, I: Iterator<Item = Step<T>> + Send> Split<T> for Steps<I> {
    fn step(&mut self, _: &dyn Monitor) -> Result<Step<T>> {
        Ok(self.0.next().unwrap_or(Step::Done))
    }
}

/// The splits, one after another.
pub fn forks<T: 'static>(
    splits: impl Iterator<Item = Box<dyn Split<T>>> + Send + 'static,
) -> Box<dyn Split<T>> {
    Box::new(Steps(splits.map(Step::Fork)))
}

/// One item for each input, made in parallel.
pub fn tasks<I: 'static, T: 'static>(
    inputs: impl Iterator<Item = I> + Send + 'static,
    make: impl Fn(I) -> Result<T> + Send + Sync + 'static,
) -> Box<dyn Split<T>> {
    mapped(Box::new(Steps(inputs.map(Step::ready))), make)
}

/// Applies `map` to each item on the thread that made it, while the item is in the CPU cache.
pub fn mapped<T: 'static, U: 'static>(
    split: Box<dyn Split<T>>,
    map: impl Fn(T) -> Result<U> + Send + Sync + 'static,
) -> Box<dyn Split<U>> {
    Box::new(Mapped { split, map: Arc::new(map) })
}

struct Mapped<T, U> {
    split: Box<dyn Split<T>>,
    map: Arc<dyn Fn(T) -> Result<U> + Send + Sync>,
}

impl<T: 'static, U: 'static> Split<U> for Mapped<T, U> {
    fn footprint(&self) -> usize {
        self.split.footprint()
    }

    fn step(&mut self, monitor: &dyn Monitor) -> Result<Step<U>> {
        let map = self.map.clone();
        Ok(match self.split.step(monitor)? {
            Step::Work(work) => Step::work(move || map(work()?)),
            Step::Fork(split) => Step::fork(Self { split, map }),
            Step::Expand(split) => Step::Expand(Box::new(Self { split, map })),
            Step::Done => Step::Done,
        })
    }
}
