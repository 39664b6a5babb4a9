//! `--progress`, and the lines of progress that a log gets in place of a bar.

use std::io::{self, Write};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use clap::Args;
use shardmill::Progress;
use shardmill::exec::{TICK, lock};
use shardmill::meter::{LOG_INTERVAL, Meter, Style};

#[derive(Args)]
pub struct ProgressFlags {
    /// The time between lines of progress when standard error is no terminal; 0 shows no progress
    /// anywhere [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    progress: Option<Duration>,
}

impl ProgressFlags {
    /// `None` if no progress is wanted.
    pub fn interval(&self) -> Option<Duration> {
        Some(self.progress.unwrap_or(LOG_INTERVAL)).filter(|interval| !interval.is_zero())
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let refusal = "give a number of seconds, such as 30 or 0.5, or 0 for no progress";
    let seconds: f64 = text.parse().map_err(|_| refusal)?;
    let interval = Duration::try_from_secs_f64(seconds).map_err(|_| refusal)?;
    // A tiny interval must neither round to none nor flood the log.
    Ok(if seconds > 0.0 { interval.max(TICK) } else { interval })
}

/// Prints from a thread of its own, so that lines come while the job is blocked. Dropping it stops
/// them.
pub struct ProgressLog {
    start: Instant,
    meter: Arc<Mutex<Meter>>,
    printer: Option<(Sender<()>, JoinHandle<()>)>,
}

impl ProgressLog {
    pub fn start(interval: Duration) -> Self {
        let (start, (stop, stopped)) = (Instant::now(), channel());
        let meter = Arc::new(Mutex::new(Meter::new(Style::Log(interval))));
        let shared = meter.clone();
        let print = move || {
            let pause = || lock(&shared).due().saturating_sub(start.elapsed());
            while stopped.recv_timeout(pause()) == Err(RecvTimeoutError::Timeout) {
                let Some(line) = lock(&shared).poll(start.elapsed()) else { continue };
                // One write, so that the lines of processes that share a log do not mix.
                io::stderr().write_all(format!("{line}\n").as_bytes()).ok();
            }
        };
        let thread = thread::Builder::new().name("shardmill-log".into()).spawn(print).ok();
        Self { start, meter, printer: Some(stop).zip(thread) }
    }

    pub fn record(&self, progress: Progress) {
        lock(&self.meter).record(progress, self.start.elapsed());
    }
}

impl Drop for ProgressLog {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.printer.take() {
            drop(stop);
            thread.join().ok();
        }
    }
}
