//! The text of a job's progress, and when it is due. Front ends give it the time and print it.

use std::time::Duration;

use crate::{Progress, counted};

/// The time between two lines of a log, unless the user chooses another.
pub const LOG_INTERVAL: Duration = Duration::from_secs(30);
/// A job that ends sooner than this draws no bar on a terminal.
const BAR_DELAY: Duration = Duration::from_secs(2);
const BAR_INTERVAL: Duration = Duration::from_millis(250);
const BAR_WIDTH: usize = 24;

#[derive(Clone, Copy)]
pub enum Style {
    /// A new line after each interval.
    Log(Duration),
    /// A bar that is redrawn in place, once the job has proved long.
    Terminal,
    /// A bar from the start, since a running cell shows no other sign of life.
    Notebook,
}

/// Every time here is counted from the start of the job.
pub struct Meter {
    style: Style,
    due: Duration,
    latest: Option<Progress>,
    baseline: Baseline,
}

/// The first report of the current pass, from which speeds are measured. A resumed job starts part
/// of the way, and those rows say nothing about its speed.
#[derive(Default)]
struct Baseline {
    time: Duration,
    rows: u64,
    done: u64,
}

impl Meter {
    pub fn new(style: Style) -> Self {
        let due = match style {
            Style::Log(interval) => interval,
            Style::Terminal => BAR_DELAY,
            Style::Notebook => Duration::ZERO,
        };
        Self { style, due, latest: None, baseline: Baseline::default() }
    }

    pub fn record(&mut self, progress: Progress, now: Duration) {
        if let Progress::Reading { rows, done, .. } = progress {
            let same_pass = matches!(
                self.latest,
                Some(Progress::Reading { rows: earlier_rows, done: earlier_done, .. })
                    if earlier_rows <= rows && earlier_done <= done
            );
            if !same_pass {
                self.baseline = Baseline { time: now, rows, done };
            }
        }
        self.latest = Some(progress);
    }

    /// When [`Self::poll`] next gives text.
    pub fn due(&self) -> Duration {
        self.due
    }

    /// The text to show, if it is time for some. It comes whether or not the job has advanced.
    pub fn poll(&mut self, now: Duration) -> Option<String> {
        if now < self.due {
            return None;
        }
        let (share, figures) = self.figures(now);
        let percent = share.map(|share| format!("{}%", (100.0 * share) as u8));
        let (interval, text) = match self.style {
            Style::Log(interval) => {
                let parts = Vec::from_iter(percent.into_iter().chain(figures));
                (interval, format!("progress: {}", parts.join(", ")))
            }
            Style::Terminal | Style::Notebook => {
                let full = "█".repeat((BAR_WIDTH as f64 * share.unwrap_or(0.0)) as usize);
                let percent = percent.unwrap_or_default();
                (BAR_INTERVAL, format!("{full:░<BAR_WIDTH$} {percent:>4}  {}", figures.join("  ")))
            }
        };
        self.due = now.saturating_add(interval);
        Some(text)
    }

    /// The share that is done, where it is known, and the other figures in words.
    fn figures(&self, now: Duration) -> (Option<f64>, Vec<String>) {
        let elapsed = format!("{} elapsed", clock(now.as_secs()));
        let (rows, done, total) = match self.latest {
            None => return (None, vec![counted(0, "row"), elapsed]),
            Some(Progress::Listing { files }) => {
                return (None, vec![format!("{} listed", counted(files, "file")), elapsed]);
            }
            Some(Progress::Reading { rows, done, total }) => (rows, done, total),
        };
        let mut figures = vec![counted(rows, "row")];
        let seconds = now.saturating_sub(self.baseline.time).as_secs_f64();
        if seconds > 0.0 {
            let rate = (rows - self.baseline.rows) as f64 / seconds;
            figures.push(format!("{}/s", counted(rate.round() as u64, "row")));
        }
        figures.push(elapsed);
        let total = total.filter(|total| *total > 0);
        if let Some(total) = total.filter(|total| self.baseline.done < done && done < *total) {
            let left = seconds * (total - done) as f64 / (done - self.baseline.done) as f64;
            figures.push(format!("{} left", clock(left.ceil() as u64)));
        }
        (total.map(|total| done.min(total) as f64 / total as f64), figures)
    }
}

/// `45s`, `2m 05s`, `31h 02m`.
fn clock(seconds: u64) -> String {
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        _ => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn line_after(reports: &[(u64, u64, u64)], total: Option<u64>, now: u64) -> String {
        let mut meter = Meter::new(Style::Log(LOG_INTERVAL));
        for &(time, rows, done) in reports {
            meter.record(Progress::Reading { rows, done, total }, at(time));
        }
        meter.poll(at(now)).unwrap()
    }

    #[test]
    fn a_log_gets_one_line_an_interval_though_nothing_advances() {
        let mut meter = Meter::new(Style::Log(LOG_INTERVAL));
        let times = Vec::from_iter((0..100).filter(|now| meter.poll(at(*now)).is_some()));
        assert_eq!(times, [30, 60, 90]);
        meter.record(Progress::Listing { files: 2048 }, at(100));
        assert_eq!(meter.poll(at(125)).unwrap(), "progress: 2,048 files listed, 2m 05s elapsed");
    }

    #[test]
    fn resumed_rows_and_earlier_passes_do_not_count_as_speed() {
        let line = "progress: 50%, 50,000 rows, 500 rows/s, 30s elapsed, 1m 40s left";
        let resumed = [(10, 40_000, 400), (20, 50_000, 500)];
        assert_eq!(line_after(&resumed, Some(1000), 30), line);
        let second_pass = [(0, 0, 0), (5, 90_000, 900), resumed[0], resumed[1]];
        assert_eq!(line_after(&second_pass, Some(1000), 30), line);
    }

    #[test]
    fn what_is_unknown_is_left_out() {
        let reports = [(0, 0, 0), (10, 7200, 50)];
        for total in [None, Some(0)] {
            let line = "progress: 7,200 rows, 2 rows/s, 1h 00m elapsed";
            assert_eq!(line_after(&reports, total, 3600), line);
        }
        let overshot = "progress: 100%, 7,200 rows, 240 rows/s, 30s elapsed";
        assert_eq!(line_after(&reports, Some(40), 30), overshot);
        assert_eq!(line_after(&[(30, 5, 1)], Some(10), 30), "progress: 10%, 5 rows, 30s elapsed");
    }

    #[test]
    fn only_a_notebook_has_its_bar_from_the_start() {
        assert_eq!(Meter::new(Style::Terminal).poll(at(0)), None);
        let mut meter = Meter::new(Style::Notebook);
        assert!(meter.poll(at(0)).unwrap().starts_with(&"░".repeat(BAR_WIDTH)));
        meter.record(Progress::Reading { rows: 1, done: 1, total: Some(4) }, at(1));
        assert!(meter.poll(at(1)).unwrap().starts_with("██████░░░░░░░░░░░░░░░░░░  25%  1 row"));
    }
}
