//! Adds up the CPU time of cutting text, the one serial step that no thread of its own shows.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use rustix::time::{ClockId, clock_gettime};

static NANOSECONDS: AtomicI64 = AtomicI64::new(0);

pub(super) fn timed<T>(cut: impl FnOnce() -> T) -> T {
    let start = clock_gettime(ClockId::ThreadCPUTime);
    let chunk = cut();
    let spent = clock_gettime(ClockId::ThreadCPUTime) - start;
    NANOSECONDS.fetch_add(spent.tv_sec * 1_000_000_000 + spent.tv_nsec, Relaxed);
    chunk
}

/// For this process so far. The benchmarks report it.
pub fn cutting_seconds() -> f64 {
    NANOSECONDS.load(Relaxed) as f64 / 1e9
}
