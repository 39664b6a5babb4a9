//! Over random plans, sinks, executors and crashes, a resumed job's output is an unbroken run's.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use fastrand::Rng;
use shardmill_store::flaky::FlakyStore;
use tempfile::TempDir;

use super::support::{Kind, Mode, Setup, read, save_parquet};
use crate::job::{Existing, JobOptions};
use crate::ops::{Apply, Argument, Batches, Caller, Function, Limit, Op, Role, Select, Skip};
use crate::sink::file::FileFormat::{Csv, Ipc, Jsonl, Parquet};
use crate::{Dataset, Monitor, Resources, Result};

/// Gives each id from none to `most_copies` times, in several batches. The values depend on how the
/// arguments are cut and, for a class, on all that it has seen.
#[derive(Debug, Clone, Copy)]
struct Scramble {
    role: Role,
    batch_rows: Option<usize>,
    most_copies: i64,
}

struct Scrambling(Scramble, AtomicI64);

impl Function for Scramble {
    fn role(&self) -> Role {
        self.role
    }

    fn batch_rows(&self) -> Option<usize> {
        self.batch_rows
    }

    fn version(&self) -> Option<&str> {
        Some("1")
    }

    fn start(&self) -> Arc<dyn Caller> {
        Arc::new(Scrambling(*self, AtomicI64::new(0)))
    }
}

impl Caller for Scrambling {
    fn call(self: Arc<Self>, argument: Argument) -> Box<dyn Batches> {
        let Self(Scramble { role, most_copies, .. }, seen) = &*self;
        let ids = match argument {
            Argument::Batch(batch) => batch["id"].as_primitive::<Int64Type>().values().to_vec(),
            Argument::File(file) => (0..1200).map(|row| file.index as i64 * 1500 + row).collect(),
            Argument::Nothing => vec![1, 2, 3],
        };
        let rows = ids.len() as i64;
        let salt = rows + if *role == Role::Class { seen.fetch_add(rows, SeqCst) } else { 0 };
        // Long runs of rows are dropped too.
        let copies =
            |id: i64| if id / 500 % 7 == 3 { 0 } else { (id % (most_copies + 1)) as usize };
        let made = ids.iter().flat_map(|id| vec![(id + salt) % 100_003; copies(*id)]);
        let batch = |ids: &[i64]| {
            let ids = Arc::new(Int64Array::from(ids.to_vec())) as ArrayRef;
            RecordBatch::try_from_iter([("id", ids)]).unwrap()
        };
        Box::new(Vec::from_iter(Vec::from_iter(made).chunks(333).map(batch)).into_iter())
    }
}

impl Batches for std::vec::IntoIter<RecordBatch> {
    fn next(&mut self, _: &dyn Monitor) -> Result<Option<RecordBatch>> {
        Ok(Iterator::next(self))
    }
}

/// Parquet that is decoded, Parquet that is copied, and JSON Lines: files of several blocks each.
fn inputs(folder: &TempDir) -> [Dataset; 3] {
    let folders = ["decoded", "copied", "lines"].map(|name| folder.path().join(name));
    folders.iter().for_each(|folder| std::fs::create_dir(folder).unwrap());
    for (file, rows) in [(0, 0..4500), (1, 4500..4510), (2, 4510..6000)] {
        let text = |id: i64| format!("{id:>1000}");
        let ids = Arc::new(Int64Array::from_iter_values(rows.clone())) as ArrayRef;
        let texts = Arc::new(StringArray::from_iter_values(rows.clone().map(text))) as ArrayRef;
        let batch = RecordBatch::try_from_iter([("id", ids), ("text", texts)]).unwrap();
        save_parquet(&folders[0].join(format!("{file}.parquet")), &batch, 700);
        save_parquet(&folders[1].join(format!("{file}.parquet")), &batch, 1100);
        let mut lines = String::new();
        rows.for_each(|id| writeln!(lines, r#"{{"id":{id},"text":"{}"}}"#, text(id)).unwrap());
        std::fs::write(folders[2].join(format!("{file}.jsonl")), lines).unwrap();
    }
    folders.map(|folder| read(&folder))
}

fn random_op(random: &mut Rng, is_first: bool) -> Op {
    let (batch_rows, most_copies) =
        (random.bool().then(|| random.usize(50..1200)), random.i64(1..4));
    let apply = |role| Op::Apply(Apply(Arc::new(Scramble { role, batch_rows, most_copies })));
    match random.u8(..9) {
        0 => Op::Limit(Limit(random.u64(3000..7000))),
        1 => Op::Skip(Skip(random.u64(..1000))),
        2 => Op::Select(Select(vec!["id".into()])),
        3 => apply(Role::Class),
        4 if is_first => apply(Role::Reader),
        _ => apply(Role::Map),
    }
}

#[test]
fn a_job_that_is_resumed_after_any_crashes_writes_what_an_unbroken_one_does() {
    let (folder, mut resumed_midway) = (TempDir::new().unwrap(), 0);
    let inputs = inputs(&folder);
    for seed in 0..120 {
        let mut random = Rng::with_seed(seed);
        let mut plan = random.choice(&inputs).unwrap().clone();
        for step in 0..random.usize(..5) {
            plan = plan.then(random_op(&mut random, step == 0)).unwrap();
        }
        let kinds = [
            Kind::Mds,
            Kind::Mds,
            Kind::Parts(Parquet),
            Kind::Parts(Parquet),
            Kind::Parts(Jsonl),
            Kind::Parts(Csv),
            Kind::Parts(Ipc),
        ];
        let has_text = plan.schema(&()).unwrap().fields().len() > 1;
        let setup = Setup {
            kind: random.choice(kinds).unwrap(),
            mode: random.choice([Mode::Local, Mode::Local, Mode::Cluster, Mode::Array]).unwrap(),
            file_size: if has_text {
                random.u64(300_000..3_000_000)
            } else {
                random.u64(4096..12_000)
            },
            task_bytes: 2 << 20,
        };
        let name = format!(
            "seed {seed}: {setup:?}, {}",
            serde_json::to_string(&plan.plan().steps()).unwrap()
        );
        let run = |store: &FlakyStore, threads| {
            let resources = Resources { threads: Some(threads), memory: None };
            let job = JobOptions { existing: Existing::Resume, ..Default::default() };
            setup.write(
                &Dataset::of_plan(plan.plan().clone(), resources),
                &store.location(),
                job,
                &(),
            )
        };

        let (unbroken, broken) = (FlakyStore::new(0), FlakyStore::new(0));
        let Ok(expected) = run(&unbroken, 1) else {
            assert_eq!((setup.kind, plan.count(&()).unwrap()), (Kind::Mds, 0), "{name}");
            continue;
        };
        let steps = unbroken.operations();
        for _ in 0..random.usize(1..4) {
            broken.crash_after(random.u64(steps / 8..steps / 2));
            run(&broken, random.usize(1..4)).ok();
            broken.heal();
        }
        let report = run(&broken, 2).unwrap_or_else(|error| panic!("{name}: {error}"));
        crate::sink::clean(&broken.location(), &()).unwrap();
        let [expected_files, files] =
            [&unbroken, &broken].map(|store| setup.kind.published(&store.snapshot()));
        assert!(files == expected_files, "{name}");
        assert_eq!((report.rows, report.bytes), (expected.rows, expected.bytes), "{name}");
        match setup.kind {
            Kind::Mds => assert_eq!(broken.snapshot().len(), unbroken.snapshot().len(), "{name}"),
            _ => assert!(broken.snapshot() == unbroken.snapshot(), "{name}"),
        }
        resumed_midway += u32::from((1..report.rows).contains(&report.resumed_rows));
    }
    assert!(resumed_midway >= 30, "only {resumed_midway} jobs were resumed midway");
}
