//! The commit and the merge stream, however many parts there are.

use std::fs;
use std::path::Path;
use std::process::Command;

use shardmill_mds::index::{FILE_NAME, FileEntry, IndexWriter, Stamp};
use shardmill_mds::{Column, Hash, Layout};
use shardmill_store::Location;

use super::{CallersRows, Indexes, MdsOptions, MdsSink, merge_index};
use crate::Report;
use crate::job::{Address, Attempt, Output, Receipt, seal};

const PARTS: usize = 100_000;
const CHILD_FOLDER: &str = "SHARDMILL_TEST_FOLDER";

/// Without the program's own code, which is far larger here than in a release.
fn peak_mib() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let kib = |name| status.split_once(name).unwrap().1.split_whitespace().next().unwrap();
    (kib("VmHWM:").parse::<usize>().unwrap() - kib("RssFile:").parse::<usize>().unwrap()) >> 10
}

/// Leaves what a finished attempt would: a shard, its folder's index and a receipt.
fn finish_attempt(output: &Output, layout: &Layout, task: usize) -> Attempt {
    let attempt = output.claim.shared_attempt(task);
    let root = output.folder.local_path().unwrap();
    let (folder, name) = (root.join(attempt.name()), "shard.00000.mds");
    fs::create_dir(&folder).unwrap();
    fs::File::create(folder.join(name)).unwrap().set_len(1000).unwrap();
    let file = FileEntry { bytes: 1000, ..layout.describe(name.into(), &[b""]) };
    let mut entry = layout.entry(1, file, None);

    let (mut index, mut text) = (IndexWriter::default(), Vec::new());
    index.entry(&entry, &mut text).unwrap();
    index.finish(&Stamp::new(String::new(), None, None), &mut text).unwrap();
    fs::write(folder.join(FILE_NAME), text).unwrap();
    entry.raw_data.basename.insert_str(0, &format!("{}/", attempt.name()));
    let receipt = Receipt { entries: vec![entry], totals: Default::default(), retries: 0 };
    fs::write(root.join(attempt.receipt()), seal(&receipt).unwrap().concat()).unwrap();
    attempt
}

fn commit(out: &Location) -> Report {
    let columns = (0..5).map(|number| Column::new(&format!("column {number}"), "str").unwrap());
    let layout = Layout::new(columns.collect(), None, vec![Hash::XXH3_64], None).unwrap();
    let options = serde_json::from_str::<MdsOptions>(r#"{"mapping": {"encodings": {"a": "str"}}}"#);
    let sink =
        MdsSink::new(Address::of(out.clone(), &Default::default()), options.unwrap()).unwrap();
    let job = sink.open(CallersRows::Samples, Indexes::Root, Default::default(), &()).unwrap();
    let output = job.output();
    job.publish((0..PARTS).map(|task| finish_attempt(&output, &layout, task)).collect(), None, &())
        .unwrap()
}

#[test]
fn a_hundred_thousand_receipts_or_indexes_merge_in_100_mib() {
    if let Ok(folder) = std::env::var(CHILD_FOLDER) {
        let out = Location::parse(&folder, &Default::default()).unwrap();
        let report = match Path::new(&folder).join(FILE_NAME).exists() {
            false => commit(&out),
            true => merge_index(None, &out, &()).unwrap(),
        };
        println!("peak: {} MiB", peak_mib());
        assert_eq!(report.rows, PARTS as u64);
        return assert!(peak_mib() < 100);
    }
    // Peak memory is the whole process's, so each step needs one to itself.
    let folder = tempfile::tempdir().unwrap();
    for step in ["commit", "merge"] {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
        let done = child.env(CHILD_FOLDER, folder.path()).output().unwrap();
        let said = String::from_utf8_lossy(&[done.stdout, done.stderr].concat()).into_owned();
        println!("{step}: {said}");
        assert!(said.contains("1 passed"));
    }
}
