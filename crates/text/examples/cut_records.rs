//! Cuts a CSV or JSON Lines file into chunks of whole records, and parses none of them.
//!
//! That is the serial step of reading one text file. This prints its CPU time and the lines that it
//! found, as JSON, for the benchmarks' suite `scaling`.

use std::collections::VecDeque;
use std::error::Error;
use std::fs::File;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use shardmill_text::{Chunks, CsvOptions, Format, Options};

/// The engine's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// In the engine, chunks wait to be parsed, so the next is not read into memory that is still in
/// the processor's cache.
const WAITING_CHUNKS: usize = 64;

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().nth(1).ok_or("usage: cut_records FILE.csv|FILE.jsonl")?;
    let format =
        if path.ends_with(".csv") { Format::Csv(CsvOptions::default()) } else { Format::Json };
    let failure = |error: shardmill_text::Error| format!("{path}: {error:?}");
    let start = clock_gettime(ClockId::ThreadCPUTime);
    let (mut waiting, mut lines) = (VecDeque::new(), 0);
    for chunk in Chunks::open(File::open(&path)?, &Options::new(format)).map_err(failure)? {
        let chunk = chunk.map_err(failure)?;
        lines += chunk.lines();
        waiting.push_front(chunk);
        waiting.truncate(WAITING_CHUNKS);
    }
    let seconds = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime) - start)?.as_secs_f64();
    println!(r#"{{"seconds": {seconds}, "lines": {lines}}}"#);
    Ok(())
}
