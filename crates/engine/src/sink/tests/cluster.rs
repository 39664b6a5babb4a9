//! MDS jobs whose tasks the caller schedules, and clusters that lose nodes.

use std::collections::BTreeMap;
use std::sync::Mutex;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use shardmill_mds::index::{self, FILE_NAME};
use shardmill_store::{Location, Options, Stat, block_on};
use tempfile::TempDir;

use super::support::{InTurn, Kind, counting, read};
use crate::job::{Address, Executor, Existing, Inventory, JobOptions};
use crate::sink::clean;
use crate::sink::mds::{CallersRows, Indexes, MdsJob, MdsOptions, MdsSink, merge_index};
use crate::{Dataset, Error, ErrorKind, Monitor, Report, Result, Size};

const SHARD_BYTES: u64 = 520;

struct Scene {
    folder: TempDir,
    out: Location,
}

fn in_turn() -> InTurn {
    InTurn::new(800)
}

impl Scene {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let out = folder.path().join("out").display().to_string();
        Self { out: Location::parse(&out, &Default::default()).unwrap(), folder }
    }

    fn input(&self, first: i64) -> Dataset {
        counting(&self.folder.path().join(first.to_string()), first, 4, 50)
    }

    fn plan(&self, indexes: Indexes) -> MdsJob {
        let options = MdsOptions { shard_size: Some(Size(SHARD_BYTES)), ..Default::default() };
        let sink = MdsSink::new(Address::of(self.out.clone(), &Options::new()), options).unwrap();
        let options = JobOptions { existing: Existing::Overwrite, ..JobOptions::default() };
        let job = sink.open(CallersRows::Unknown, indexes, options, &()).unwrap();
        MdsJob::from_description(&job.describe().unwrap()).unwrap()
    }

    fn write(&self, input: &Dataset, existing: Existing, cluster: &InTurn) -> Result<Report> {
        let job = JobOptions { existing, ..Default::default() };
        Kind::Mds.target(&self.out, SHARD_BYTES, job)?.write(input, Executor::Cluster(cluster), &())
    }

    fn files(&self) -> BTreeMap<String, u64> {
        let mut files = BTreeMap::new();
        let visit = |path: &str, stat: Stat| files.extend([(path.to_owned(), stat.size)]);
        block_on(Inventory::take(&self.out, FILE_NAME, visit)).unwrap();
        files
    }

    /// The folder must hold these rows, and nothing but their shards and indexes.
    fn assert_holds(&self, first: i64) {
        let (mut stream, mut ids) =
            (read(self.out.local_path().unwrap()).batches(&()).unwrap(), Vec::<i64>::new());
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
    let run = |task| job.run(task, &input.part(task, tasks, &()).unwrap(), &()).unwrap().0;
    (0..tasks).rev().map(run).collect()
}

#[test]
fn the_commit_orders_tasks_and_removes_losing_attempts() {
    let scene = Scene::new();
    let (job, input) = (scene.plan(Indexes::Both), scene.input(0));
    run_all(&job, &input, 9);
    let mut tokens = run_all(&job, &input, 9);
    tokens.push(job.run(9, &input.limit(0), &()).unwrap().0);
    assert!(tokens.iter().all(|token| token.len() < 48));
    assert_eq!(job.commit(tokens, &()).unwrap().rows, 200);
    scene.assert_holds(0);
    assert_eq!(scene.files().keys().filter(|path| path.ends_with("/index.json")).count(), 9);
}

#[test]
fn a_missing_or_repeated_token_fails_the_job_and_spares_the_old_dataset() {
    let scene = Scene::new();
    scene.write(&scene.input(1000), Existing::Refuse, &in_turn()).unwrap();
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
    let (input, failing) = (scene.input(0), InTurn { fails_at: Some(3), ..in_turn() });
    let error = scene.write(&input, Existing::Refuse, &failing).unwrap_err();
    assert!(error.to_string().contains("Verified files are kept"), "{error}");
    let shard = scene.files().into_keys().find(|path| path.starts_with("part-00000")).unwrap();
    std::fs::write(scene.out.join(&shard).local_path().unwrap(), "cut").unwrap();

    let executor = in_turn();
    let report = scene.write(&input, Existing::Resume, &executor).unwrap();
    assert_eq!(executor.asked.lock().unwrap()[..2], [0, 3]);
    assert!(report.resumed_rows > 0 && report.resumed_rows < 200);
    scene.assert_holds(0);
    assert_eq!(scene.write(&input, Existing::Resume, &failing).unwrap().resumed_rows, 200);
}

#[test]
fn a_wrong_setting_on_a_worker_costs_no_finished_task() {
    let scene = Scene::new();
    let (input, failing) = (scene.input(0), InTurn { fails_at: Some(2), ..in_turn() });
    scene.write(&input, Existing::Refuse, &failing).unwrap_err();
    let cramped = InTurn { memory: Some(Size(1)), ..in_turn() };
    let error = scene.write(&input, Existing::Resume, &cramped).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Usage, "{error}");
    assert!(scene.write(&input, Existing::Resume, &in_turn()).unwrap().resumed_rows > 0);
    scene.assert_holds(0);
}

#[test]
fn unmerged_folders_replace_a_dataset_and_outlast_a_failed_successor() {
    let scene = Scene::new();
    let other = scene.input(1000);
    scene.write(&other, Existing::Refuse, &in_turn()).unwrap();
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
    let refused = MdsJob::from_description("0.0.0 {}").map(drop).unwrap_err();
    assert!(refused.to_string().contains("shardmill 0.0.0"));
}
