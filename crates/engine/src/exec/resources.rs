//! The threads and memory that one pipeline may use.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde::{Deserialize, Serialize};
use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::{Error, Message, Result, Setting, Size, message};

/// A block of this size and its encoded form stay in a core's cache.
pub const BLOCK_BYTES: usize = 1 << 20;
const MEMORY_PER_THREAD: usize = 224 << 20;
const READING_FLOOR: usize = 16 << 20;
const MOST_THREADS: usize = 1024;

/// A block costs something for each column, so one of thousands of columns is larger.
pub fn block_bytes(columns: usize) -> usize {
    (256 * columns).clamp(BLOCK_BYTES, 8 * BLOCK_BYTES)
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Resources {
    pub threads: Option<usize>,
    pub memory: Option<Size>,
}

impl Resources {
    pub fn check(&self) -> Result<()> {
        if self.threads.is_some_and(|threads| !(1..=MOST_THREADS).contains(&threads)) {
            let message = message![Setting::Threads, " must be from 1 to {MOST_THREADS}"];
            return Err(Error::usage(message));
        }
        self.divide(0, Message::default()).map(drop)
    }

    /// The default follows the process's CPU affinity and its container's quota.
    pub fn threads(&self) -> usize {
        self.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from))
    }

    pub fn memory(&self) -> usize {
        self.memory.map_or_else(
            || (self.threads().max(2) * MEMORY_PER_THREAD).min(machine_memory() / 2),
            Size::bytes,
        )
    }

    /// The allowance for reading when nothing is written. The rest is for blocks in the user's
    /// hands and for what the allocator keeps.
    pub fn reading(&self) -> usize {
        (self.memory() / 2).max(READING_FLOOR)
    }

    /// Whether the budget has room for reading and for a writer that needs `floor` bytes.
    pub fn holds(&self, floor: usize) -> bool {
        floor.saturating_add(READING_FLOOR) <= self.memory()
    }

    /// The allowances for reading and for a writer that needs at least `floor` bytes.
    pub fn divide(&self, floor: usize, or_else: Message) -> Result<(usize, usize)> {
        let least = floor.saturating_add(READING_FLOOR);
        if let Some(given) = self.memory.filter(|given| given.bytes() < least) {
            let least = Setting::Memory(Some(least.div_ceil(1 << 20)));
            let cause = format!("a memory budget of {given} is below this job's floor");
            return Err(Error::usage(message!["{cause}; pass ", least, " or more", or_else]));
        }
        // The rest is for the gaps that the allocator keeps between blocks.
        let memory = (self.memory() / 3 * 2).max(least);
        let writing = (memory / 2).max(floor).min(memory - READING_FLOOR);
        Ok((memory - writing, writing))
    }
}

/// The machine's memory, or the limit of this process's container if that is less.
fn machine_memory() -> usize {
    // No lock, since a process may fork while it is held.
    static KNOWN: AtomicUsize = AtomicUsize::new(0);
    let measure = || {
        let (mut system, own) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
        let nothing = ProcessRefreshKind::nothing().without_tasks();
        system.refresh_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, nothing);
        let limits = system.process(own).and_then(Process::cgroup_limits);
        let limit = limits.or_else(|| system.cgroup_limits()).map(|limits| limits.total_memory);
        usize::try_from(limit.unwrap_or(system.total_memory())).ok().filter(|&bytes| bytes > 0)
    };
    if KNOWN.load(Relaxed) == 0 {
        KNOWN.store(measure().unwrap_or(usize::MAX), Relaxed);
    }
    KNOWN.load(Relaxed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_budget_stays_within_the_machine() {
        let resources = Resources { threads: Some(MOST_THREADS), memory: None };
        assert!((1 << 20..usize::MAX).contains(&machine_memory()));
        assert!(resources.memory() <= machine_memory() / 2);
    }

    #[test]
    fn a_budget_below_the_floor_is_refused_by_name() {
        let resources = Resources { threads: None, memory: Some(Size(70 << 20)) };
        let divide = |floor| resources.divide(floor, Message::default());
        assert!(divide(64 << 20).unwrap_err().to_string().contains("Memory(Some(80))"));
        assert_eq!(divide(40 << 20).unwrap(), (16 << 20, 40 << 20));
    }
}
