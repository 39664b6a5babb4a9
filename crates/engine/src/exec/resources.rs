//! The threads and memory that one pipeline may use.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{Error, Message, Result, Setting, Size, message};

/// A block of this size and its encoded form stay in a core's cache.
pub const BLOCK_BYTES: usize = 1 << 20;
const MEMORY_PER_THREAD: usize = 224 << 20;
const READING_FLOOR: usize = 16 << 20;
const MOST_THREADS: usize = 1024;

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

fn machine_memory() -> usize {
    let read = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
    let groups = read("/proc/self/cgroup".as_ref());
    let total = read("/proc/meminfo".as_ref());
    let total = total.split_whitespace().nth(1).and_then(|kib| kib.parse::<usize>().ok());
    let limits = cgroup_limits(&groups, &read).chain(total.map(|kib| kib << 10));
    limits.min().unwrap_or(usize::MAX)
}

/// The memory limits of this process's control groups and of all above them, version 1 or 2.
fn cgroup_limits(groups: &str, read: &impl Fn(&Path) -> String) -> impl Iterator<Item = usize> {
    let own = groups.lines().filter_map(|line| line.splitn(3, ':').nth(2));
    let folders = own.flat_map(|group| Path::new(group.trim_start_matches('/')).ancestors());
    let files = folders.flat_map(|folder| {
        [
            Path::new("/sys/fs/cgroup").join(folder).join("memory.max"),
            Path::new("/sys/fs/cgroup/memory").join(folder).join("memory.limit_in_bytes"),
        ]
    });
    files.filter_map(move |file| read(&file).trim().parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parent_groups_limit_counts() {
        let read = |path: &Path| match path.to_str().unwrap() {
            "/sys/fs/cgroup/pods/job/memory.max" => "max\n".to_owned(),
            "/sys/fs/cgroup/pods/memory.max" => "4096\n".to_owned(),
            _ => String::new(),
        };
        assert_eq!(cgroup_limits("0::/pods/job\n", &read).min(), Some(4096));
    }

    #[test]
    fn a_budget_below_the_floor_is_refused_by_name() {
        let resources = Resources { threads: None, memory: Some(Size(70 << 20)) };
        let divide = |floor| resources.divide(floor, Message::default());
        assert!(divide(64 << 20).unwrap_err().to_string().contains("Memory(Some(80))"));
        assert_eq!(divide(40 << 20).unwrap(), (16 << 20, 40 << 20));
    }
}
