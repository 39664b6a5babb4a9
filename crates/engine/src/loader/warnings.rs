//! Carries warnings from background threads to the trainer's thread.

use std::sync::Mutex;

use crate::exec::lock;
use crate::{Message, Monitor, Result};

const MOST_WARNINGS: usize = 10;

/// The messages, and how many of them have been told.
#[derive(Default)]
pub(super) struct Warnings(Mutex<(Vec<Message>, usize)>);

impl Warnings {
    pub fn add(&self, message: Message) {
        let all = &mut lock(&self.0).0;
        if all.len() < MOST_WARNINGS && !all.contains(&message) {
            all.push(message);
        }
    }

    pub fn tell(&self, monitor: &dyn Monitor) {
        let (all, told) = &mut *lock(&self.0);
        all[std::mem::replace(told, all.len())..].iter().for_each(|new| monitor.warn(new.clone()));
    }
}

/// Collects readers' warnings, which a split's own monitor would drop.
pub(super) struct Relay<'a>(pub &'a dyn Monitor, pub &'a Warnings);

impl Monitor for Relay<'_> {
    fn check(&self) -> Result<()> {
        self.0.check()
    }

    fn warn(&self, message: Message) {
        self.1.add(message);
    }
}
