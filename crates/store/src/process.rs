//! State that belongs to one process, since threads and connections do not survive a fork.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicPtr, Ordering};

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;

use crate::ErrorKind;
use crate::error::{Attempt, Fault};

/// A burst of small file operations would start hundreds, and the allocator keeps memory for each.
const MOST_BLOCKING_THREADS: usize = 32;

/// The runtime of this process, started on first use.
pub fn runtime() -> Handle {
    static RUNTIME: PerProcess<Started> = PerProcess::new();
    let started = RUNTIME.get(|| {
        let threads = std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 8);
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(threads).thread_name("shardmill-io").enable_all();
        builder.max_blocking_threads(MOST_BLOCKING_THREADS);
        let runtime = builder.build().expect("the system refused to start the I/O threads");
        Started(runtime.handle().clone(), Some(runtime))
    });
    started.0.clone()
}

/// Runs a future to its end. Panics on a thread that is already running one.
pub fn block_on<F: Future>(future: F) -> F::Output {
    runtime().block_on(future)
}

/// The loser of a race to start the runtime may be dropped where blocking is not allowed.
struct Started(Handle, Option<Runtime>);

impl Drop for Started {
    fn drop(&mut self) {
        if let Some(runtime) = self.1.take() {
            runtime.shutdown_background();
        }
    }
}

/// Work on the runtime, cancelled on drop unless it is blocking work that has begun.
pub(crate) struct Task<T> {
    /// Taken only on drop.
    handle: Option<JoinHandle<Attempt<T>>>,
    process: u32,
}

impl<T: Send + 'static> Task<T> {
    pub(crate) fn spawn(work: impl Future<Output = Attempt<T>> + Send + 'static) -> Self {
        Self { handle: Some(runtime().spawn(work)), process: std::process::id() }
    }

    pub(crate) fn blocking(work: impl FnOnce() -> Attempt<T> + Send + 'static) -> Self {
        Self { handle: Some(runtime().spawn_blocking(work)), process: std::process::id() }
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.handle.as_ref().is_none_or(JoinHandle::is_finished)
    }

    pub(crate) async fn join(mut self) -> Attempt<T> {
        let failed = |cause| Fault::new(ErrorKind::Failed, cause);
        match self.handle.as_mut().filter(|_| self.process == std::process::id()) {
            Some(handle) => {
                handle.await.map_err(|error| failed(format!("{error}; report this")))?
            }
            None => Err(failed("the transfer began before a fork; open the file again".into())),
        }
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        match self.handle.take() {
            Some(handle) if self.process == std::process::id() => handle.abort(),
            inherited => std::mem::forget(inherited),
        }
    }
}

/// A lazy value that each process makes anew. An inherited one is leaked, never touched.
///
/// It takes no lock, because a fork can happen while another thread holds one.
pub(crate) struct PerProcess<T> {
    slot: AtomicPtr<(u32, T)>,
    owns: PhantomData<T>,
}

#[allow(unsafe_code)]
impl<T: Send + Sync> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self { slot: AtomicPtr::new(std::ptr::null_mut()), owns: PhantomData }
    }

    pub(crate) fn get(&self, make: impl Fn() -> T) -> &T {
        let process = std::process::id();
        loop {
            let seen = self.slot.load(Ordering::Acquire);
            // SAFETY: a pointer in the slot comes from a box that only `drop` frees.
            if let Some((owner, value)) = unsafe { seen.as_ref() }
                && *owner == process
            {
                return value;
            }
            let fresh = Box::into_raw(Box::new((process, make())));
            if self.slot.compare_exchange(seen, fresh, Ordering::AcqRel, Ordering::Acquire).is_err()
            {
                // SAFETY: the box never reached the slot, so this is its only pointer.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

#[allow(unsafe_code)]
impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let held = *self.slot.get_mut();
        // SAFETY: the pointer is null or comes from a box, and no borrow of it outlives `self`.
        unsafe {
            if held.as_ref().is_some_and(|(owner, _)| *owner == std::process::id()) {
                drop(Box::from_raw(held));
            }
        }
    }
}
