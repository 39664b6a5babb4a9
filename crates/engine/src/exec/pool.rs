//! The threads of one job. None outlives it, so there is nothing to inherit over `fork`.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::allocator::Thrift;
use super::{Resources, guard};
use crate::{Error, Result};

/// Users' Python functions run on these threads, and expect the stack of a main thread.
const STACK_BYTES: usize = 8 << 20;

type Job = Box<dyn FnOnce() + Send>;

/// Lets `threads` jobs compute at a time. A job that is [`waiting`] does not count.
#[derive(Clone)]
pub struct Pool(Arc<Owner>);

struct Owner {
    shared: Arc<Shared>,
    _thrift: Option<Thrift>,
}

struct Shared {
    threads: usize,
    state: Mutex<State>,
    job_waits: Condvar,
    slot_is_free: Condvar,
}

#[derive(Default)]
struct State {
    /// Writing frees memory, so it goes before reading.
    writing: VecDeque<Job>,
    reading: VecDeque<Job>,
    computing: usize,
    /// Threads without a job, those that are only starting included.
    spare: usize,
    returning: usize,
    closed: bool,
}

thread_local!(static SLOT: RefCell<Option<Arc<Shared>>> = const { RefCell::new(None) });

/// Locks state that no panic can leave half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs something that blocks, and lends this thread's turn to another job meanwhile.
pub fn waiting<T>(wait: impl FnOnce() -> T) -> T {
    struct Lent(Arc<Shared>);

    impl Drop for Lent {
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

    let _lent = SLOT.take().map(|shared| {
        let mut state = lock(&shared.state);
        state.computing -= 1;
        shared.fill_slots(&mut state);
        drop(state);
        Lent(shared)
    });
    wait()
}

impl Pool {
    pub fn new(resources: &Resources) -> Self {
        let threads = resources.threads();
        shardmill_store::on_wait(|wait| waiting(wait));
        let (job_waits, slot_is_free) = Default::default();
        let shared = Shared { threads, state: Mutex::default(), job_waits, slot_is_free };
        let _thrift = resources.memory.and_then(|memory| Thrift::for_budget(memory.bytes()));
        Self(Arc::new(Owner { shared: Arc::new(shared), _thrift }))
    }

    pub fn threads(&self) -> usize {
        self.0.shared.threads
    }

    pub(super) fn spawn(&self, job: impl FnOnce() + Send + 'static) {
        let mut state = lock(&self.0.shared.state);
        state.reading.push_back(Box::new(job));
        self.0.shared.fill_slots(&mut state);
    }

    /// Starts a writer's job ahead of all reading. It is skipped if the future is dropped in time.
    pub fn run<T: Send + 'static, F: FnOnce() -> Result<T> + Send + 'static>(
        &self,
        job: F,
    ) -> impl Future<Output = Result<T>> + Send + use<T, F> {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let mut state = lock(&self.0.shared.state);
        state.writing.push_back(Box::new(move || {
            if !sender.is_closed() {
                sender.send(guard(job)).ok();
            }
        }));
        self.0.shared.fill_slots(&mut state);
        async { receiver.await.unwrap_or_else(|_| Err(Error::interrupted())) }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        lock(&self.shared.state).closed = true;
        self.shared.job_waits.notify_all();
    }
}

impl Shared {
    fn fill_slots(self: &Arc<Self>, state: &mut State) {
        let free = self.threads - state.computing;
        if state.returning > 0 && free > 0 {
            self.slot_is_free.notify_one();
        }
        let ready =
            free.saturating_sub(state.returning).min(state.writing.len() + state.reading.len());
        if ready > state.spare {
            let shared = self.clone();
            let thread =
                std::thread::Builder::new().name("shardmill".into()).stack_size(STACK_BYTES);
            // Where the system has no thread to give, those that run take the job later.
            state.spare += usize::from(thread.spawn(move || shared.work()).is_ok());
        }
        if ready > 0 {
            self.job_waits.notify_one();
        }
    }

    fn work(self: Arc<Self>) {
        SLOT.set(Some(self.clone()));
        let mut state = lock(&self.state);
        loop {
            let may_start = state.computing + state.returning < self.threads;
            let next =
                may_start.then(|| state.writing.pop_front().or_else(|| state.reading.pop_front()));
            if let Some(job) = next.flatten() {
                state.spare -= 1;
                state.computing += 1;
                self.fill_slots(&mut state);
                drop(state);
                job();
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
                state = self.job_waits.wait(state).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }
}
