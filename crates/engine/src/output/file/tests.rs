//! Seeded tests of cutting, and of a folder of parts on a store that fails.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use bytes::Bytes;
use shardmill_store::Location;
use shardmill_store::flaky::FlakyStore;

use super::options::Settings;
use super::runs::{Gatherer, Run};
use super::writer::{Vacancy, Writer};
use super::{Destination, FileFormat, FileOptions};
use crate::output::file::encoder::Piece;
use crate::output::file::text::Text;
use crate::{Existing, Report, Result, Size};

#[test]
fn runs_hold_each_row_once_in_order_and_within_their_bound() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let most = random.usize(50..2000);
        let (mut gatherer, mut runs, mut rows) = (Gatherer::new(most), Vec::new(), 0);
        for _ in 0..10 {
            let ids = rows..rows + random.i64(0..40);
            rows = ids.end;
            let texts = ids.clone().map(|_| "x".repeat(random.usize(..200)));
            let columns: [(_, ArrayRef); 2] = [
                ("id", Arc::new(Int64Array::from_iter_values(ids))),
                ("text", Arc::new(StringArray::from_iter_values(texts))),
            ];
            runs.extend(gatherer.push(RecordBatch::try_from_iter(columns).unwrap()));
        }
        runs.extend(gatherer.take());
        assert!(runs.iter().all(|run| run.bytes <= most || run.rows == 1), "seed {seed}");
        let mut ids = Vec::<i64>::new();
        for run in runs.into_iter().flat_map(Run::halves) {
            assert_eq!(run.first_row, ids.len() as u64, "seed {seed}");
            for batch in run.batches {
                ids.extend(batch.column(0).as_primitive::<Int64Type>().values());
            }
        }
        assert_eq!(ids, Vec::from_iter(0..rows), "seed {seed}");
    }
}

/// Overwrites the folder with three parts that are full of `letter`.
fn write_parts(folder: Location, letter: u8) -> Result<Report> {
    let options = FileOptions {
        format: Some(FileFormat::Jsonl),
        max_file_size: Some(Size(4096)),
        existing: Existing::Overwrite,
        ..FileOptions::default()
    };
    let out = Destination::Store(folder.join("out"));
    let settings: Settings = options.settle(&out)?;
    let frame = Text::new(&arrow_schema::Schema::empty(), &settings)?.into();
    let piece = || Piece::new(1, (), vec![vec![letter; 3000].into()]);
    Writer::write(frame, Vacancy::check(&out, &settings, &())?, &settings, &(), |writer| {
        (0..3).try_for_each(|_| writer.append(piece(), &()))
    })
}

/// The first letter of each part, if the folder says that it is complete.
fn complete(files: &BTreeMap<String, Bytes>) -> Option<Vec<u8>> {
    let parts = files.iter().filter(|(name, _)| name.contains("part-"));
    let letters = parts.filter_map(|(_, bytes)| bytes.first().copied());
    files.keys().any(|name| name.ends_with("_SUCCESS")).then(|| letters.collect())
}

#[test]
fn a_folder_is_never_complete_while_mixed_wherever_a_job_stops() {
    for stop in [FlakyStore::crash_after, FlakyStore::fill_disk_after] {
        for operations in 0.. {
            let store = FlakyStore::new(operations);
            write_parts(store.reliable(), b'a').unwrap();
            store.on_change(|files| {
                let whole = |parts: Vec<u8>| parts == [parts[0]; 3];
                assert!(complete(files).is_none_or(whole), "{:?}", files.keys());
            });
            stop(&store, operations);
            let outcome = write_parts(store.location(), b'b');
            store.heal();
            if outcome.is_ok() {
                assert_eq!(complete(&store.snapshot()).unwrap(), b"bbb");
                break;
            }
            write_parts(store.reliable(), b'c').unwrap();
            assert_eq!(complete(&store.snapshot()).unwrap(), b"ccc");
            assert_eq!(store.snapshot().len(), 4);
        }
    }
}
