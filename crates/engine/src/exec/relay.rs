//! Carries warnings from background threads to the caller's thread.

use std::sync::Mutex;

use super::{Monitor, WarningFilter, lock};
use crate::{Message, Result};

/// The warnings that have not been told yet.
#[derive(Default)]
pub(crate) struct Warnings(Mutex<(WarningFilter, Vec<Message>)>);

impl Warnings {
    pub fn add(&self, message: Message) {
        let (filter, untold) = &mut *lock(&self.0);
        untold.extend(filter.admits(&message).then_some(message));
    }

    pub fn tell(&self, monitor: &dyn Monitor) {
        lock(&self.0).1.drain(..).for_each(|message| monitor.warn(message));
    }
}

/// Collects readers' warnings, which a split's own monitor would drop.
pub(crate) struct Relay<'a>(pub &'a dyn Monitor, pub &'a Warnings);

impl Monitor for Relay<'_> {
    fn check(&self) -> Result<()> {
        self.0.check()
    }

    fn warn(&self, message: Message) {
        self.1.add(message);
    }
}
