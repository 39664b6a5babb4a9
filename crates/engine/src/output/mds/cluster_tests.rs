//! Jobs of many tasks, without a cluster.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use parquet::arrow::ArrowWriter;
use shardmill_mds::index::{self, FILE_NAME};
use shardmill_store::{Location, block_on};
use tempfile::TempDir;

use super::destination::each_file;
use super::{Indexes, MdsJob, MdsOptions, Rows, Target, clean, merge_index};
use crate::cluster::{Executor, Order, Outcomes, Sink, describe, from_description};
use crate::{Dataset, Error, ErrorKind, Existing, Monitor, Report, Resources, Result, Size};

struct Scene {
    folder: TempDir,
    out: Location,
}

fn read(path: String) -> Dataset {
    let resources = Resources { threads: Some(1), memory: None };
    Dataset::read(&[path], Default::default(), resources, &()).unwrap()
}

impl Scene {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let out = folder.path().join("out").display().to_string();
        Self { out: Location::parse(&out, &Default::default()).unwrap(), folder }
    }

    /// Four files of 50 rows.
    fn input(&self, first: i64) -> Dataset {
        let folder = self.folder.path().join(first.to_string());
        std::fs::create_dir(&folder).unwrap();
        for part in 0..4 {
            let ids = Int64Array::from_iter_values((0..50).map(|row| first + 50 * part + row));
            let batch = RecordBatch::try_from_iter([("id", Arc::new(ids) as ArrayRef)]).unwrap();
            let file = std::fs::File::create(folder.join(format!("{part}.parquet"))).unwrap();
            let mut writer = ArrowWriter::try_new(file, batch.schema(), None).unwrap();
            writer.write(&batch).unwrap();
            writer.close().unwrap();
        }
        read(folder.display().to_string())
    }

    fn options(existing: Existing) -> MdsOptions {
        MdsOptions { shard_size: Some(Size(520)), existing, ..Default::default() }
    }

    fn plan(&self, indexes: Indexes) -> MdsJob {
        let target = Target::new(self.out.clone(), &Self::options(Existing::Overwrite));
        let job = MdsJob::plan(&Target { indexes, ..target }, Rows::Unknown, &()).unwrap();
        from_description(&describe(&job).unwrap()).unwrap()
    }

    fn write(&self, input: &Dataset, existing: Existing, executor: &InTurn) -> Result<Report> {
        input.write(&Sink::Mds(self.out.clone(), Self::options(existing)), Some(executor), &())
    }

    fn files(&self) -> BTreeMap<String, u64> {
        let mut files = BTreeMap::new();
        let visit = |path: &str, stat: shardmill_store::Stat| {
            files.insert(path.to_owned(), stat.size);
        };
        block_on(each_file(&self.out, visit)).unwrap();
        files
    }

    /// The folder must hold these rows, and nothing but their shards and indexes.
    fn assert_holds(&self, first: i64) {
        let (mut stream, mut ids) = (read(self.out.url()).batches(&()).unwrap(), Vec::<i64>::new());
        while let Some(batch) = stream.next(&()).unwrap() {
            ids.extend(batch.column(0).as_primitive::<Int64Type>().values());
        }
        assert_eq!(ids, Vec::from_iter(first..first + 200));
        let (mut files, text) = (self.files(), block_on(self.out.join(FILE_NAME).read()).unwrap());
        let tick = |entry: index::ShardEntry| {
            let name = entry.raw_data.basename;
            files.remove(&format!("{}/{FILE_NAME}", name.split('/').next().unwrap()));
            files.remove(&name).map(drop).ok_or(())
        };
        assert!(index::read(&text.0[..], tick).is_ok());
        assert_eq!(Vec::from_iter(files.keys()), [FILE_NAME]);
    }
}

fn run_all(job: &MdsJob, input: &Dataset, tasks: usize) -> Vec<String> {
    let run = |task| job.run(task, &input.part(task, tasks, &()).unwrap(), &()).unwrap().name;
    (0..tasks).rev().map(run).collect()
}

/// Runs tasks one after another, through their descriptions.
#[derive(Default)]
struct InTurn {
    fails_at: Option<usize>,
    /// That of the workers.
    memory: Option<Size>,
    asked: Mutex<Vec<usize>>,
}

impl Executor for InTurn {
    fn task_bytes(&self) -> u64 {
        800
    }

    fn start(&self, dataset: &Dataset, order: &Order, tasks: Vec<usize>) -> Result<Outcomes> {
        let order: Order = from_description(&describe(order)?)?;
        let resources = Resources { memory: self.memory, ..*dataset.resources() };
        let (dataset, fails_at) =
            (Dataset::new(dataset.origin().clone(), resources), self.fails_at);
        *self.asked.lock().unwrap() = tasks.clone();
        Ok(Box::new(tasks.into_iter().map(move |task| match fails_at == Some(task) {
            true => Err(Error::new(ErrorKind::Store, "the node is lost")),
            false => order.run(task, &dataset, &()).map(Some),
        })))
    }
}

#[test]
fn the_commit_orders_tasks_and_removes_losing_attempts() {
    let scene = Scene::new();
    let (job, input) = (scene.plan(Indexes::Both), scene.input(0));
    run_all(&job, &input, 9);
    let mut tokens = run_all(&job, &input, 9);
    tokens.push(job.run(9, &input.limit(0), &()).unwrap().name);
    assert!(tokens.iter().all(|token| token.len() < 48));
    assert_eq!(job.commit(tokens, &()).unwrap().rows, 200);
    scene.assert_holds(0);
    assert_eq!(scene.files().keys().filter(|path| path.ends_with("/index.json")).count(), 9);
}

#[test]
fn a_missing_or_repeated_token_fails_the_job_and_spares_the_old_dataset() {
    let scene = Scene::new();
    scene.write(&scene.input(1000), Existing::Refuse, &InTurn::default()).unwrap();
    let input = scene.input(0);
    let changes: [fn(&mut Vec<String>); 3] =
        [|all| drop(all.remove(2)), |all| all.push(all[0].clone()), |all| all[0].push('x')];
    for change in changes {
        let job = scene.plan(Indexes::Both);
        let mut tokens = run_all(&job, &input, 4);
        change(&mut tokens);
        assert_eq!(job.commit(tokens, &()).unwrap_err().kind(), ErrorKind::Usage);
        scene.assert_holds(1000);
    }
}

#[test]
fn an_attempt_that_outlives_the_job_removes_its_own_files() {
    struct Meanwhile<F>(Mutex<Option<F>>);

    impl<F: FnOnce() + Send> Monitor for Meanwhile<F> {
        fn progress(&self, _: crate::Progress) {
            self.0.lock().unwrap().take().into_iter().for_each(|end| end());
        }
    }

    let scene = Scene::new();
    let (job, input) = (scene.plan(Indexes::Root), scene.input(0));
    let tokens = run_all(&job, &input, 2);
    let commit = Meanwhile(Some(|| assert_eq!(job.commit(tokens, &()).unwrap().rows, 200)).into());
    assert_eq!(job.run(0, &input, &commit).unwrap_err().kind(), ErrorKind::Exists);
    assert_eq!(job.run(0, &input, &()).unwrap_err().kind(), ErrorKind::Exists);
    scene.assert_holds(0);
}

#[test]
fn resuming_runs_only_the_tasks_that_are_not_whole() {
    let scene = Scene::new();
    let (input, failing) = (scene.input(0), InTurn { fails_at: Some(3), ..Default::default() });
    let error = scene.write(&input, Existing::Refuse, &failing).unwrap_err();
    assert!(error.to_string().contains("--resume"), "{error}");
    let shard = scene.files().into_keys().find(|path| path.starts_with("part-00000")).unwrap();
    std::fs::write(scene.out.join(&shard).local_path().unwrap(), "cut").unwrap();

    let executor = InTurn::default();
    let report = scene.write(&input, Existing::Resume, &executor).unwrap();
    assert_eq!(executor.asked.lock().unwrap()[..2], [0, 3]);
    assert!(report.resumed_rows > 0 && report.resumed_rows < 200);
    scene.assert_holds(0);
    assert_eq!(scene.write(&input, Existing::Resume, &failing).unwrap().resumed_rows, 200);
}

#[test]
fn a_wrong_setting_on_a_worker_costs_no_finished_task() {
    let scene = Scene::new();
    let (input, failing) = (scene.input(0), InTurn { fails_at: Some(2), ..Default::default() });
    scene.write(&input, Existing::Refuse, &failing).unwrap_err();
    let cramped = InTurn { memory: Some(Size(1)), ..Default::default() };
    let error = scene.write(&input, Existing::Resume, &cramped).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Usage, "{error}");
    assert!(scene.write(&input, Existing::Resume, &InTurn::default()).unwrap().resumed_rows > 0);
    scene.assert_holds(0);
}

#[test]
fn unmerged_folders_replace_a_dataset_and_outlast_a_failed_successor() {
    let scene = Scene::new();
    let other = scene.input(1000);
    scene.write(&other, Existing::Refuse, &InTurn::default()).unwrap();
    let job = scene.plan(Indexes::Folders);
    job.commit(run_all(&job, &scene.input(0), 4), &()).unwrap();
    let unmerged = scene.files();
    assert!(!unmerged.contains_key(FILE_NAME));

    let job = scene.plan(Indexes::Both);
    run_all(&job, &other, 4);
    job.abort(Error::interrupted(), true);
    assert_eq!(scene.files(), unmerged);
    run_all(&scene.plan(Indexes::Both), &other, 4);
    clean(&scene.out, &()).unwrap();
    assert_eq!(scene.files(), unmerged);

    merge_index(None, &scene.out, &()).unwrap();
    scene.assert_holds(0);
}

#[test]
fn a_job_of_empty_tasks_fails_and_leaves_nothing() {
    let scene = Scene::new();
    let job = scene.plan(Indexes::Both);
    let tokens = run_all(&job, &scene.input(0).limit(0), 3);
    assert!(job.commit(tokens, &()).unwrap_err().to_string().contains("no rows"));
    assert!(!scene.out.local_path().unwrap().exists());
}

#[test]
fn a_worker_of_another_release_is_refused() {
    let refused = from_description::<MdsJob>("0.0.0 {}").map(drop).unwrap_err();
    assert!(refused.to_string().contains("shardmill 0.0.0"));
}
