//! A thread pool. Its threads end when it is dropped, so there is nothing to inherit over `fork`.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::allocator::MemoryLimit;
use super::{Resources, guard};
use crate::{Error, Result};

/// As large as a main thread's stack, because decoders recurse into nested types.
const STACK_BYTES: usize = 8 << 20;

type WorkItem = Box<dyn FnOnce() + Send>;

/// Lets `threads` work items compute at a time. One that is [`waiting`] does not count.
#[derive(Clone)]
pub struct Pool(Arc<PoolOwner>);

struct PoolOwner {
    workers: Arc<Workers>,
}

struct Workers {
    threads: usize,
    limit: Option<MemoryLimit>,
    state: Mutex<RunQueue>,
    work_is_queued: Condvar,
    slot_is_free: Condvar,
}

#[derive(Default)]
struct RunQueue {
    /// Writing frees memory, so it goes before reading.
    writing: VecDeque<WorkItem>,
    reading: VecDeque<WorkItem>,
    computing: usize,
    /// Idle threads, those that are only starting included.
    spare: usize,
    returning: usize,
    closed: bool,
}

thread_local!(static SLOT: RefCell<Option<Arc<Workers>>> = const { RefCell::new(None) });

/// Locks state that no panic can leave half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs something that blocks, and lends this thread's slot to other work meanwhile.
pub fn waiting<T>(wait: impl FnOnce() -> T) -> T {
    struct LentSlot(Arc<Workers>);

    impl Drop for LentSlot {
        fn drop(&mut self) {
            let mut state = lock(&self.0.state);
            state.returning += 1;
            let free = self.0.slot_is_free.wait_while(state, |s| s.computing >= self.0.threads);
            let mut state = free.unwrap_or_else(PoisonError::into_inner);
            state.returning -= 1;
            state.computing += 1;
            self.0.fill_slots(&mut state);
            SLOT.set(Some(self.0.clone()));
        }
    }

    let _lent = SLOT.take().map(|workers| {
        let mut state = lock(&workers.state);
        state.computing -= 1;
        workers.fill_slots(&mut state);
        drop(state);
        LentSlot(workers)
    });
    wait()
}

impl Pool {
    pub fn new(resources: &Resources) -> Self {
        let threads = resources.threads();
        shardmill_store::on_wait(|wait| waiting(wait));
        let (work_is_queued, slot_is_free) = Default::default();
        let limit = resources.memory.and_then(|memory| MemoryLimit::for_budget(memory.bytes()));
        let state = Mutex::default();
        let workers = Workers { threads, limit, state, work_is_queued, slot_is_free };
        Self(Arc::new(PoolOwner { workers: Arc::new(workers) }))
    }

    pub fn threads(&self) -> usize {
        self.0.workers.threads
    }

    pub(super) fn spawn(&self, item: impl FnOnce() + Send + 'static) {
        let mut state = lock(&self.0.workers.state);
        state.reading.push_back(Box::new(item));
        self.0.workers.fill_slots(&mut state);
    }

    /// Starts a writer's work ahead of all reading. It is skipped if the future is dropped in time.
    pub fn run<T: Send + 'static, F: FnOnce() -> Result<T> + Send + 'static>(
        &self,
        item: F,
    ) -> impl Future<Output = Result<T>> + Send + use<T, F> {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let mut state = lock(&self.0.workers.state);
        state.writing.push_back(Box::new(move || {
            if !sender.is_closed() {
                sender.send(guard(item)).ok();
            }
        }));
        self.0.workers.fill_slots(&mut state);
        async { receiver.await.unwrap_or_else(|_| Err(Error::interrupted())) }
    }
}

impl Drop for PoolOwner {
    fn drop(&mut self) {
        lock(&self.workers.state).closed = true;
        self.workers.work_is_queued.notify_all();
    }
}

impl Workers {
    fn fill_slots(self: &Arc<Self>, state: &mut RunQueue) {
        let free = self.threads - state.computing;
        if state.returning > 0 && free > 0 {
            self.slot_is_free.notify_one();
        }
        let ready =
            free.saturating_sub(state.returning).min(state.writing.len() + state.reading.len());
        if ready > state.spare {
            let workers = self.clone();
            let thread =
                std::thread::Builder::new().name("shardmill".into()).stack_size(STACK_BYTES);
            // If the system refuses a thread, an existing one takes the work later.
            state.spare += usize::from(thread.spawn(move || workers.work()).is_ok());
        }
        if ready > 0 {
            self.work_is_queued.notify_one();
        }
    }

    fn work(self: Arc<Self>) {
        SLOT.set(Some(self.clone()));
        let mut state = lock(&self.state);
        loop {
            let may_start = state.computing + state.returning < self.threads;
            let next =
                may_start.then(|| state.writing.pop_front().or_else(|| state.reading.pop_front()));
            if let Some(item) = next.flatten() {
                state.spare -= 1;
                state.computing += 1;
                self.fill_slots(&mut state);
                drop(state);
                item();
                self.limit.iter().for_each(MemoryLimit::enforce);
                state = lock(&self.state);
                state.computing -= 1;
                state.spare += 1;
                if state.returning > 0 {
                    self.slot_is_free.notify_one();
                }
            } else if state.closed {
                state.spare -= 1;
                return;
            } else {
                state = self.work_is_queued.wait(state).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }
}
