//! Progress, warnings and errors on standard error, and the signals that stop a job.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use shardmill::exec::lock;
use shardmill::{Error, Monitor, Progress, Result, counted};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::progress::{ProgressFlags, ProgressLog};

const LISTING: &str = "listing: {msg}";
const READING: &str = "{msg}  {binary_bytes}  {binary_bytes_per_sec}";
const READING_TO_AN_END: &str =
    "{wide_bar} {percent:>3}%  {msg}  {binary_bytes_per_sec}  {eta} left";

/// Text from files may hold what a terminal would obey.
pub fn harmless(text: &str) -> String {
    let mut shown = String::new();
    for char in text.chars() {
        match char {
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                shown.extend(char.escape_unicode())
            }
            _ if char.is_control() => shown.extend(char.escape_default()),
            _ => shown.push(char),
        }
    }
    shown
}

pub struct Terminal {
    stopped: Arc<AtomicBool>,
    display: Mutex<Display>,
}

/// Where progress goes.
enum Display {
    /// The bar on show, with its template. It draws nothing unless standard error is a terminal.
    Bar(Option<(ProgressBar, &'static str)>),
    Log(ProgressLog),
    Hidden,
}

impl Terminal {
    pub fn new() -> Self {
        let stopped = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            // The first signal asks the job to tidy up; a second ends the process at once.
            signal_hook::flag::register_conditional_shutdown(signal, 130, stopped.clone()).ok();
            signal_hook::flag::register(signal, stopped.clone()).ok();
        }
        Self { stopped, display: Mutex::new(Display::Bar(None)) }
    }

    /// Without this call, a terminal gets a bar and a log gets nothing.
    pub fn show_progress(&self, flags: &ProgressFlags) {
        *lock(&self.display) = match flags.interval() {
            None => Display::Hidden,
            Some(interval) if ProgressDrawTarget::stderr().is_hidden() => {
                Display::Log(ProgressLog::start(interval))
            }
            Some(_) => Display::Bar(None),
        };
    }

    /// Takes the bar away, or ends the log's lines, before a result is printed.
    pub fn clear(&self) {
        match &mut *lock(&self.display) {
            Display::Bar(shown) => shown.take().iter().for_each(|(bar, _)| bar.finish_and_clear()),
            other => *other = Display::Hidden,
        }
    }

    pub fn tell(&self, label: &str, message: &str) {
        let write = || writeln!(io::stderr(), "{label}: {}", harmless(message)).unwrap_or(());
        match &*lock(&self.display) {
            Display::Bar(Some((bar, _))) => bar.suspend(write),
            _ => write(),
        }
    }
}

impl Monitor for Terminal {
    fn check(&self) -> Result<()> {
        if self.stopped.load(Ordering::Relaxed) { Err(Error::interrupted()) } else { Ok(()) }
    }

    fn progress(&self, progress: Progress) {
        let (template, (count, noun), done, total) = match progress {
            Progress::Listing { files } => (LISTING, (files, "file"), 0, None),
            Progress::Reading { rows, done, total } => {
                (total.map_or(READING, |_| READING_TO_AN_END), (rows, "row"), done, total)
            }
        };
        let mut display = lock(&self.display);
        let shown = match &mut *display {
            Display::Bar(shown) => shown,
            Display::Log(log) => return log.record(progress),
            Display::Hidden => return,
        };
        if let Some((old, _)) = shown.take_if(|(_, shown)| *shown != template) {
            old.finish_and_clear();
        }
        let (bar, _) = shown.get_or_insert_with(|| {
            let style = ProgressStyle::with_template(template)
                .unwrap_or_else(|_| ProgressStyle::default_bar());
            let bar = ProgressBar::new(total.unwrap_or(0)).with_style(style).with_position(done);
            // A resumed job starts part of the way, and that is no sign of its speed.
            bar.reset_eta();
            (bar, template)
        });
        if !bar.is_hidden() {
            bar.set_position(done);
            bar.set_message(counted(count, noun));
        }
    }

    fn warn(&self, message: shardmill::Message) {
        self.tell("warning", &message.worded(crate::flags::flag));
    }
}
