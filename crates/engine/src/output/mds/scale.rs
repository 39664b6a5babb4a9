//! The commit and the merge stream, however many parts there are.

use std::fs;
use std::process::Command;

use shardmill_mds::index::{FILE_NAME, FileEntry, IndexWriter, Stamp};
use shardmill_mds::{Column, Hash, Layout};
use shardmill_store::Location;

use super::commit::Empty;
use super::destination::Inventory;
use super::job::{Intent, Job, Planned};
use super::merge_index;
use super::records::{Attempt, Receipt, seal};
use crate::Existing;

const PARTS: usize = 100_000;
const IN_CHILD: &str = "SHARDMILL_TEST_ALONE";

fn peak_mib() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let kib = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    kib.parse::<usize>().unwrap() >> 10
}

/// Leaves what a finished attempt would: a shard, its folder's index and a receipt.
fn finish_attempt(job: &Job, layout: &Layout, task: usize) -> Attempt {
    let attempt = Attempt { task, ..job.claim.local_attempt() };
    let root = job.out.local_path().unwrap();
    let (folder, name) = (root.join(attempt.name()), "shard.00000.mds");
    fs::create_dir(&folder).unwrap();
    fs::File::create(folder.join(name)).unwrap().set_len(1000).unwrap();
    let file = FileEntry { bytes: 1000, ..layout.describe(name.into(), &[b""]) };
    let mut entry = layout.entry(1, file, None);

    let (mut index, mut text) = (IndexWriter::default(), Vec::new());
    index.entry(&entry, &mut text).unwrap();
    index.finish(&Stamp::new(String::new(), None, None), &mut text).unwrap();
    fs::write(folder.join(FILE_NAME), text).unwrap();
    entry.raw_data.basename.insert_str(0, &job.claim.folder(&attempt));
    let receipt = Receipt { entries: vec![entry], ..Default::default() };
    fs::write(root.join(attempt.receipt()), seal(&receipt).unwrap().concat()).unwrap();
    attempt
}

#[test]
fn a_hundred_thousand_receipts_or_indexes_merge_in_100_mib() {
    // Peak memory is the whole process's, so the test needs one to itself.
    if std::env::var_os(IN_CHILD).is_none() {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
        let done = child.env(IN_CHILD, "1").output().unwrap();
        let said = String::from_utf8_lossy(&[done.stdout, done.stderr].concat()).into_owned();
        println!("{said}");
        return assert!(said.contains("1 passed"));
    }
    let folder = tempfile::tempdir().unwrap();
    let out = Location::parse(folder.path().to_str().unwrap(), &Default::default()).unwrap();
    let columns = (0..20).map(|number| Column::new(&format!("column {number}"), "str").unwrap());
    let layout = Layout::new(columns.collect(), None, vec![Hash::XXH3_64], None).unwrap();
    let intent = Intent { existing: Existing::Refuse, identity: None, local: false, schema: None };
    let Ok(Planned::Open(job)) = Job::plan(&out, &Inventory::default(), intent, &()) else {
        panic!("the folder was not claimed");
    };
    let attempts = Vec::from_iter((0..PARTS).map(|task| finish_attempt(&job, &layout, task)));

    let committed = job.commit(&attempts, Empty::Refuse, &()).unwrap();
    println!("after the commit: {} MiB", peak_mib());
    let merged = merge_index(None, &out, &()).unwrap();
    println!("after the merge: {} MiB", peak_mib());
    assert_eq!((committed.rows, merged.rows), (PARTS as u64, PARTS as u64));
    assert!(peak_mib() < 100);
}
