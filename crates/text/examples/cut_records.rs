//! Guesses where each chunk of a CSV or JSON Lines file ends, and reads no more of it than that takes.
//!
//! That is the serial step of reading one text file. This prints its CPU time and how many of its
//! guesses were wrong, as JSON, for the benchmarks' suite `scaling`.

use std::error::Error;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use bytes::Bytes;
use rustix::time::{ClockId, clock_gettime};
use shardmill_text::{Chunks, CsvOptions, Format, Options};

/// The engine asks the system to read ahead in steps of this size.
#[cfg(target_os = "linux")]
const PREFETCH_STEP: u64 = 128 << 10;

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().nth(1).ok_or("usage: cut_records FILE.csv|FILE.jsonl")?;
    let format =
        if path.ends_with(".csv") { Format::Csv(CsvOptions::default()) } else { Format::Json };
    let failure = |error: shardmill_text::Error| format!("{path}: {error:?}");
    let (file, options) = (File::open(&path)?, Options::new(format));
    let mut chunks = Chunks::open(&file, &options).map_err(failure)?;
    let mut starts = Vec::new();
    let mut found = None;
    while chunks.next().transpose().map_err(failure)?.is_some() {
        found = chunks.cutter().or(found);
        starts.push(chunks.source_bytes());
    }
    let (cutter, _) = found.ok_or("the file cannot be cut in parallel")?;

    let (began, mut wrong) = (clock_gettime(ClockId::ThreadCPUTime), 0);
    let guessed = starts[..starts.len() - 1].windows(2);
    for chunk in guessed.clone() {
        let end = chunk[0] + cutter.window_bytes() as u64;
        #[cfg(target_os = "linux")]
        for start in (chunk[0]..end).step_by(PREFETCH_STEP as usize) {
            let advice = rustix::fs::Advice::WillNeed;
            rustix::fs::fadvise(&file, start, std::num::NonZero::new(PREFETCH_STEP), advice)?;
        }
        let guess = cutter.guess(|length| {
            let mut tail = vec![0; length];
            file.read_exact_at(&mut tail, end - length as u64)?;
            io::Result::Ok(Bytes::from(tail))
        })?;
        wrong += usize::from(guess != Some((chunk[1] - chunk[0]) as usize));
    }
    let seconds = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime) - began)?.as_secs_f64();
    println!(r#"{{"seconds": {seconds}, "guesses": {}, "wrong": {wrong}}}"#, guessed.len());
    Ok(())
}
