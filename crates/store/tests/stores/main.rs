//! One suite for every store. `tests/stores/test_store_conformance.py` runs the ignored tests on
//! servers.

mod conformance;
mod faults;
mod local;
mod scenario;
mod urls;

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use bytes::Bytes;
use shardmill_store::{Condition, ErrorKind, Location, Options, Result, Stat, block_on};

/// Three parts of a multipart upload.
const LARGE: usize = (16 << 20) + 12_345;

fn parse(url: &str) -> Location {
    Location::parse(url, &Options::new()).unwrap()
}

/// A folder on the server that the Python test started.
fn served() -> Result<Location> {
    let variable = |name| std::env::var(name).expect("run tests/stores/test_store_conformance.py");
    let options: Options = serde_json::from_str(&variable("STORE_OPTIONS")).unwrap();
    Location::parse(&variable("STORE_URL"), &options)
}

fn noise(seed: u64, size: usize) -> Bytes {
    // A prime period, so that a piece in the wrong place shows.
    let mut period = vec![0; size.min(65_537)];
    fastrand::Rng::with_seed(seed).fill(&mut period);
    Bytes::from(period.repeat(size.div_ceil(65_537))).slice(..size)
}

fn put(file: &Location, bytes: impl Into<Bytes>, condition: Condition) -> Result<Stat> {
    block_on(file.put(vec![bytes.into()], condition))
}

fn upload(file: &Location, bytes: &Bytes, condition: Condition) -> Result<Stat> {
    block_on(async {
        let mut upload = file.upload(condition);
        for piece in bytes.chunks(700_001) {
            if let Err(error) = upload.write(bytes.slice_ref(piece)).await {
                upload.abort().await;
                return Err(error);
            }
        }
        upload.finish().await
    })
}

fn read(file: &Location) -> Bytes {
    block_on(file.read()).unwrap().0
}

fn stat(file: &Location) -> Option<Stat> {
    block_on(file.stat()).unwrap()
}

fn listing(folder: &Location, descend: fn(&str) -> bool) -> Result<BTreeMap<String, Stat>> {
    let mut files = BTreeMap::new();
    block_on(folder.list(&descend, &mut |name, stat| {
        assert!(files.insert(name.to_owned(), stat).is_none(), "{name} is listed twice");
        ControlFlow::Continue(())
    }))?;
    Ok(files)
}

fn names(folder: &Location) -> Vec<String> {
    listing(folder, |_| true).unwrap().into_keys().collect()
}

#[track_caller]
fn kind<T>(result: Result<T>) -> ErrorKind {
    result.err().expect("it should have failed").kind()
}
