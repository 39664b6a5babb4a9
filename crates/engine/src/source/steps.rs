//! Splits made of closures.

use std::fmt::Display;
use std::sync::Arc;

use crate::exec::{Split, Step, guard};
use crate::{Monitor, Result};

pub(super) type Boxed<T> = Box<dyn Split<T>>;

struct Closure<F>(usize, F);

impl<T, F: FnMut(&dyn Monitor) -> Result<Step<T>> + Send> Split<T> for Closure<F> {
    fn footprint(&self) -> usize {
        self.0
    }

    fn step(&mut self, monitor: &dyn Monitor) -> Result<Step<T>> {
        self.1(monitor)
    }
}

pub fn from_fn<T>(
    footprint: usize,
    step: impl FnMut(&dyn Monitor) -> Result<Step<T>> + Send + 'static,
) -> Boxed<T> {
    Box::new(Closure(footprint, step))
}

pub fn items<T: Send + 'static>(mut items: impl Iterator<Item = T> + Send + 'static) -> Boxed<T> {
    from_fn(0, move |_| Ok(items.next().map_or(Step::Done, Step::ready)))
}

pub(super) fn one<T: Send + 'static>(item: T) -> Boxed<T> {
    items(std::iter::once(item))
}

pub(super) fn none<T>() -> Boxed<T> {
    from_fn(0, |_| Ok(Step::Done))
}

/// The split that `open` makes at the first step.
pub fn lazy<T: 'static>(
    footprint: usize,
    open: impl FnOnce(&dyn Monitor) -> Result<Boxed<T>> + Send + 'static,
) -> Boxed<T> {
    let (mut open, mut opened) = (Some(open), None);
    from_fn(footprint, move |monitor| {
        if let Some(open) = open.take() {
            opened = Some(open(monitor)?);
        }
        opened.as_mut().map_or(Ok(Step::Done), |split| split.step(monitor))
    })
}

/// Puts a file's name on every error of a split, a decoder's panic included.
pub(super) fn with_file_name<T: 'static>(
    mut split: Boxed<T>,
    place: Arc<dyn Display + Send + Sync>,
) -> Boxed<T> {
    from_fn(split.footprint(), move |monitor| {
        let place = place.clone();
        Ok(match guard(|| split.step(monitor)).map_err(|error| error.at(&place))? {
            Step::Work(work) => Step::work(move || guard(work).map_err(|error| error.at(place))),
            Step::Fork(split) => Step::Fork(with_file_name(split, place)),
            Step::Expand(split) => Step::Expand(with_file_name(split, place)),
            Step::Done => Step::Done,
        })
    })
}

/// Runs a split on this thread.
pub(super) fn drain<T>(
    mut split: Boxed<T>,
    monitor: &dyn Monitor,
    visit: &mut dyn FnMut(T) -> Result<()>,
) -> Result<()> {
    loop {
        match split.step(monitor)? {
            Step::Work(work) => visit(work()?)?,
            Step::Fork(inner) | Step::Expand(inner) => drain(inner, monitor, visit)?,
            Step::Done => return Ok(()),
        }
    }
}
