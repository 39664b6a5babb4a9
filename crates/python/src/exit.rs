//! Lets the interpreter exit while other threads are using shardmill.
//!
//! Before Python 3.14, a thread that takes the GIL during finalisation is ended by `pthread_exit`.
//! That unwinds its stack, and the process aborts if the stack holds Rust frames or a C++
//! destructor. PyO3 guards its own requests for the GIL, but not those of the Python, pyarrow or
//! torch code that runs below or between our calls. So before finalisation begins, every other
//! thread that uses shardmill is parked for good, without the GIL, as Python 3.14 itself does.
//!
//! The mutexes here are only locked with the GIL held, so no `fork` can find them locked.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use shardmill::exec::lock;

/// The longest that the exit waits for other threads.
const EXIT_WITHIN: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

static EXITING_THREAD: OnceLock<ThreadId> = OnceLock::new();
static THREADS: Mutex<Vec<Weak<Mutex<Activity>>>> = Mutex::new(Vec::new());
/// How many calls of [`unless_exiting`] are running.
static GUARDED_CALLS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static ACTIVITY: Arc<Mutex<Activity>> = {
        let (activity, mut threads) = (Arc::new(Mutex::new(Activity::Idle)), lock(&THREADS));
        threads.retain(|thread| thread.strong_count() > 0);
        threads.push(Arc::downgrade(&activity));
        activity
    };
}

#[derive(Clone, Copy, PartialEq)]
enum Activity {
    Idle,
    InCall,
    /// The thread's last call returned at this time. It may still be converting the result, and is
    /// likely to call again.
    Returned(Instant),
}

fn set_activity(_: Python, activity: Activity) -> Activity {
    let replace = |own: &Arc<Mutex<Activity>>| std::mem::replace(&mut *lock(own), activity);
    ACTIVITY.try_with(replace).unwrap_or(Activity::Idle)
}

/// Whether the interpreter is about to be finalised by another thread than this one.
pub fn is_exiting() -> bool {
    EXITING_THREAD.get().is_some_and(|exiting| *exiting != thread::current().id())
}

/// Never returns if [`is_exiting`].
pub fn park_if_exiting(py: Python) {
    if is_exiting() {
        set_activity(py, Activity::Idle);
        py.detach(|| {
            loop {
                thread::park();
            }
        });
    }
}

/// Marks a call that the exit must wait for.
pub struct CallGuard<'py> {
    py: Python<'py>,
    is_nested: bool,
}

impl<'py> CallGuard<'py> {
    pub fn enter(py: Python<'py>) -> Self {
        park_if_exiting(py);
        Self { py, is_nested: set_activity(py, Activity::InCall) == Activity::InCall }
    }
}

impl Drop for CallGuard<'_> {
    fn drop(&mut self) {
        if !self.is_nested {
            set_activity(self.py, Activity::Returned(Instant::now()));
        }
    }
}

/// Makes the exit wait for this thread to end.
pub fn await_this_thread(py: Python) {
    set_activity(py, Activity::InCall);
}

/// Tells the exit not to wait for this thread, which does nothing more before its next call.
#[pyfunction]
pub fn mark_idle(py: Python) {
    set_activity(py, Activity::Idle);
}

/// For code that may take the GIL on any thread: it ends before finalisation, or is not run.
pub fn unless_exiting(code: impl FnOnce()) {
    GUARDED_CALLS.fetch_add(1, SeqCst);
    if !is_exiting() {
        code();
    }
    GUARDED_CALLS.fetch_sub(1, SeqCst);
}

pub fn register_hook(py: Python) -> PyResult<()> {
    let hook = ExitHook { called: AtomicBool::new(false) };
    py.import("atexit")?.call_method1("register", (hook,)).map(drop)
}

/// Acts when `atexit` drops it, which is after all exit handlers have run. Those may still use
/// shardmill, or join a thread that does.
#[pyclass(frozen, module = "shardmill._native")]
struct ExitHook {
    /// `multiprocessing` drops the handlers uncalled in a new child, which is no exit.
    called: AtomicBool,
}

#[pymethods]
impl ExitHook {
    fn __call__(&self) {
        self.called.store(true, SeqCst);
    }
}

impl Drop for ExitHook {
    fn drop(&mut self) {
        if self.called.load(SeqCst) {
            Python::try_attach(stop_other_threads);
        }
    }
}

fn stop_other_threads(py: Python) {
    EXITING_THREAD.get_or_init(|| thread::current().id());
    set_activity(py, Activity::Idle);
    let is_active = |thread: Arc<Mutex<Activity>>| match *lock(&thread) {
        Activity::Idle => false,
        Activity::InCall => true,
        Activity::Returned(time) => time.elapsed() < EXIT_WITHIN,
    };
    let any_active = || lock(&THREADS).iter().filter_map(Weak::upgrade).any(is_active);
    let start = Instant::now();
    while (any_active() || GUARDED_CALLS.load(SeqCst) > 0) && start.elapsed() < EXIT_WITHIN {
        py.detach(|| thread::sleep(POLL_INTERVAL));
    }
}
