//! The retries and checks, under seeded faults.

use futures::FutureExt;
use shardmill_store::Condition::{Absent, Any, Unchanged};
use shardmill_store::flaky::FlakyStore;

use super::*;

fn flaky(seed: u64, rate: f64) -> FlakyStore {
    let store = FlakyStore::new(seed);
    store.set_fault_rate(rate);
    store
}

#[test]
fn write_outlasts_any_fault_and_knows_its_own_work() {
    let mut retries = 0;
    for seed in 0..1000 {
        let store = flaky(seed, 0.4);
        let file = store.location().with_attempts(60).join("file");
        let mut condition = Absent;
        for round in 0..3 {
            let bytes = noise(round, 100);
            let written = put(&file, bytes.clone(), if round == 2 { Any } else { condition });
            condition = Unchanged(written.unwrap_or_else(|error| panic!("seed {seed}: {error}")));
            assert_eq!(store.snapshot()["file"], bytes, "seed {seed}");
        }
        retries += file.retries();
    }
    assert!(retries > 1000);
}

#[test]
fn another_writers_file_is_never_replaced() {
    for seed in 0..1000 {
        let store = flaky(seed, 0.6);
        let ours = noise(1, 100);
        // Files that could pass for ours, damaged.
        let theirs = [Bytes::new(), ours.slice(..50), noise(2, 100)][seed as usize % 3].clone();
        let stale = put(&store.reliable().join("file"), "stale", Any).unwrap();
        put(&store.reliable().join("file"), theirs.clone(), Any).unwrap();
        let file = store.location().with_attempts(4).join("file");
        for condition in [Absent, Unchanged(stale)] {
            assert!(put(&file, ours.clone(), condition).is_err(), "seed {seed}");
            assert_eq!(store.snapshot()["file"], theirs, "seed {seed}");
        }
    }
}

#[test]
fn success_is_never_reported_for_other_bytes() {
    let mut failures = 0;
    for seed in 0..1000 {
        let (store, bytes) = (flaky(seed, 0.7), noise(1, 100));
        match put(&store.location().with_attempts(2).join("file"), bytes.clone(), Absent) {
            Ok(_) => assert_eq!(store.snapshot()["file"], bytes, "seed {seed}"),
            Err(error) => failures += usize::from(error.to_string().contains("tried 2 times")),
        }
    }
    assert!((100..900).contains(&failures), "{failures}");
}

#[test]
fn protected_name_is_never_seen_damaged() {
    for seed in 0..100 {
        let store = flaky(seed, 0.5);
        store.refuse_damage_to("index.json");
        store.on_change(|files| assert_eq!(files["out/index.json"], "whole"));
        put(&store.location().with_attempts(60).join("out/index.json"), "whole", Absent).unwrap();
    }
}

#[test]
fn upload_in_parts_outlasts_any_fault() {
    let bytes = noise(1, LARGE / 2 + 1);
    // Odd seeds have no checksums to compute, which an unoptimised build does slowly.
    for seed in [1, 3, 5, 7] {
        let store = flaky(seed, 0.5);
        upload(&store.location().with_attempts(60).join("file"), &bytes, Absent).unwrap();
        assert!(store.snapshot()["file"] == bytes, "seed {seed}");
    }
}

#[test]
fn upload_that_lost_a_part_cannot_be_finished() {
    let store = FlakyStore::new(1);
    store.fill_disk_after(1);
    let mut upload = store.location().join("file").upload(Any);
    let piece = noise(1, LARGE / 2);
    while block_on(upload.write(piece.clone())).is_ok() {}
    store.heal();
    assert_eq!(kind(block_on(upload.finish())), ErrorKind::Failed);
    assert_eq!((store.snapshot().len(), store.open_uploads()), (0, 0));
}

#[test]
fn upload_with_an_interrupted_write_cannot_be_finished() {
    let store = FlakyStore::new(1);
    let mut upload = store.location().join("file").upload(Any);
    let piece = noise(1, 64 << 20);
    while block_on(async { upload.write(piece.clone()).now_or_never() }).is_some() {}
    assert_eq!(kind(block_on(upload.finish())), ErrorKind::Failed);
    assert!(store.snapshot().is_empty());
}

#[test]
fn dropped_upload_is_aborted() {
    let store = FlakyStore::new(1);
    let mut upload = store.location().join("file").upload(Any);
    block_on(upload.write(noise(1, LARGE / 2 + 1))).unwrap();
    assert_eq!(store.open_uploads(), 1);
    drop(upload);
    while store.open_uploads() > 0 {
        std::thread::yield_now();
    }
    assert!(store.snapshot().is_empty());
}

#[test]
fn crash_ends_the_processes_of_that_time_only() {
    let store = FlakyStore::new(0);
    let file = store.location().join("file");
    store.crash_after(2);
    put(&file, "before", Any).unwrap();
    assert_eq!(kind(block_on(file.stat())), ErrorKind::Failed);
    store.heal();
    assert_eq!(kind(block_on(file.delete())), ErrorKind::Failed);
    assert_eq!(read(&store.location().join("file")), "before");
}

#[test]
fn reader_stays_within_its_window_and_repeats_its_failure() {
    let store = FlakyStore::new(1);
    let file = store.location().join("file");
    let open = file.open(put(&file, noise(1, 4 << 20), Any).unwrap()).unwrap();
    let mut reader = open.reader(0..open.size(), 256 << 10);
    assert_eq!(reader.next_bytes(10).unwrap().len(), 10);
    put(&file, "replaced", Any).unwrap();
    while reader.next_bytes(1000).is_ok() {}
    assert!(reader.position() <= 256 << 10);
    assert_eq!(kind(reader.next_bytes(1000)), ErrorKind::Changed);
}

#[test]
fn many_small_folders_are_listed_in_few_requests() {
    let store = FlakyStore::new(1);
    for part in 0..1000 {
        put(&store.reliable().join(&format!("{part}/shard")), "", Any).unwrap();
    }
    assert_eq!(names(&store.location()).len(), 1000);
    assert_eq!(store.operations(), 20);
}
