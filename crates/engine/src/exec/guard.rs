//! Turns a panic into an error. Third-party decoders panic on some damaged files.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::{Error, ErrorKind, Result};

thread_local!(static GUARDED: Cell<bool> = const { Cell::new(false) });

pub fn guard<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !GUARDED.get() || std::env::var_os("RUST_BACKTRACE").is_some_and(|on| on != "0") {
                print(info);
            }
        }));
    });
    let outer = GUARDED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    GUARDED.set(outer);
    outcome.unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let cause = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no cause given");
        let remedy = "if other tools accept it, report this as a bug";
        let message = format!("the data cannot be processed ({cause}); {remedy}");
        Err(Error::new(ErrorKind::Internal, message))
    })
}
