//! Seeded schedules of faults, full disks, crashes and rival jobs. After every change to the store,
//! the destination must hold one whole dataset, or none if it never held one.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use shardmill_mds::index::{self, FILE_NAME};
use shardmill_store::flaky::FlakyStore;
use shardmill_store::{Condition, Location, block_on};
use tempfile::TempDir;

use super::{MdsOptions, clean};
use crate::exec::lock;
use crate::{Dataset, Error, ErrorKind, Existing, Monitor, Resources, Result, Size};

type Files = BTreeMap<String, Bytes>;

const FOREIGN: &str = "notes.txt";

/// Rows to write, and the shards that an undisturbed run makes of them.
struct Input {
    dataset: Dataset,
    shards: Vec<Bytes>,
    _folder: TempDir,
}

impl Input {
    /// All inputs give shards of the same names and sizes, so that only their bytes tell them apart.
    fn new(first_id: i64) -> Self {
        let folder = TempDir::new().unwrap();
        for part in 0..2 {
            let ids = Int64Array::from_iter_values((0..50).map(|row| first_id + 50 * part + row));
            let batch = RecordBatch::try_from_iter([("id", Arc::new(ids) as ArrayRef)]).unwrap();
            let file = File::create(folder.path().join(format!("{part}.parquet"))).unwrap();
            let mut writer = ArrowWriter::try_new(file, batch.schema(), None).unwrap();
            writer.write(&batch).unwrap();
            writer.close().unwrap();
        }
        let paths = [folder.path().display().to_string()];
        let resources = Resources { threads: Some(1), memory: None };
        let dataset = Dataset::read(&paths, Default::default(), resources, &()).unwrap();
        let (mut input, store) =
            (Self { dataset, shards: Vec::new(), _folder: folder }, FlakyStore::new(0));
        input.write(&store.reliable(), Existing::Refuse, &()).unwrap();
        input.shards = published(&store.snapshot()).unwrap().unwrap();
        assert_eq!(input.shards.len(), 4);
        input
    }

    fn write(&self, out: &Location, existing: Existing, monitor: &dyn Monitor) -> Result<()> {
        let options = MdsOptions { shard_size: Some(Size(520)), existing, ..Default::default() };
        self.dataset.write_mds(out, &options, monitor).map(drop)
    }
}

struct Inputs {
    old: Input,
    new: Input,
    rival: Input,
}

impl Inputs {
    fn new() -> Self {
        Self { old: Input::new(1000), new: Input::new(2000), rival: Input::new(3000) }
    }
}

/// The shards that the index names, if there is an index.
fn published(files: &Files) -> Result<Option<Vec<Bytes>>, String> {
    let Some(text) = files.get(FILE_NAME) else { return Ok(None) };
    let mut shards = Vec::new();
    let read = index::read(&text[..], |entry| {
        files.get(&entry.stored().basename).map(|shard| shards.push(shard.clone())).ok_or(())
    });
    read.map(|_| Some(shards)).map_err(|_| format!("a broken dataset: {:?}", files.keys()))
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Action {
    Write(Existing),
    Clean,
}

const WRITE: Action = Action::Write(Existing::Refuse);
const OVERWRITE: Action = Action::Write(Existing::Overwrite);
const RESUME: Action = Action::Write(Existing::Resume);

/// What the destination holds when a schedule begins.
#[derive(Debug, Clone, Copy)]
struct Start {
    old: bool,
    /// A run of the new job that crashed half-way.
    unfinished: bool,
}

const EMPTY: Start = Start { old: false, unfinished: false };
const OLD: Start = Start { old: true, unfinished: false };
const HALF_WRITTEN: Start = Start { old: false, unfinished: true };
const HALF_OVERWRITTEN: Start = Start { old: true, unfinished: true };

const OPENINGS: [(Start, Action); 8] = [
    (EMPTY, WRITE),
    (OLD, OVERWRITE),
    (HALF_WRITTEN, RESUME),
    (HALF_WRITTEN, OVERWRITE),
    (HALF_WRITTEN, Action::Clean),
    (HALF_OVERWRITTEN, RESUME),
    (HALF_OVERWRITTEN, OVERWRITE),
    (HALF_OVERWRITTEN, Action::Clean),
];

struct World<'a> {
    inputs: &'a Inputs,
    store: FlakyStore,
    start: Start,
    violation: Arc<Mutex<Option<String>>>,
    /// Says which schedule this is.
    name: String,
}

impl<'a> World<'a> {
    fn new(inputs: &'a Inputs, seed: u64, start: Start, name: String) -> Self {
        let (store, violation) = (FlakyStore::new(seed), Arc::default());
        let world = Self { inputs, store, start, violation, name: format!("seed {seed}: {name}") };
        let store = &world.store;
        if start.old {
            inputs.old.write(&store.reliable(), Existing::Refuse, &()).unwrap();
            let foreign = store.reliable().join(FOREIGN);
            block_on(foreign.put(vec!["mine".into()], Condition::Any)).unwrap();
        }
        if start.unfinished {
            store.crash_after(12 + seed % 8);
            world.run(if start.old { OVERWRITE } else { WRITE }, &inputs.new, &()).unwrap_err();
        }
        world
    }

    /// From now on, looks at the destination after every change.
    fn watch(&self) {
        // A store that keeps a wrong index shows it until it is sent again; nothing can hide that.
        self.store.refuse_damage_to(FILE_NAME);
        let Inputs { old, new, rival } = self.inputs;
        let whole = [old, new, rival].map(|input| input.shards.clone());
        let (violation, had_old) = (self.violation.clone(), self.start.old);
        self.store.on_change(move |files| {
            let problem = match published(files) {
                Err(problem) => problem,
                Ok(Some(shards)) if !whole.contains(&shards) => "mixed shards".into(),
                Ok(None) if had_old => "the dataset has vanished".into(),
                _ => return,
            };
            lock(&violation).get_or_insert(problem);
        });
    }

    fn run(&self, action: Action, input: &Input, monitor: &dyn Monitor) -> Result<()> {
        match action {
            Action::Write(existing) => input.write(&self.store.location(), existing, monitor),
            Action::Clean => clean(&self.store.location(), monitor).map(drop),
        }
    }

    fn holds(&self, input: &Input) -> bool {
        published(&self.store.snapshot()).is_ok_and(|shards| shards.as_ref() == Some(&input.shards))
    }

    /// Mends the store, and checks that what a user would try next ends with the new dataset alone.
    fn recover(&self, resume: bool) {
        let (name, new) = (&self.name, &self.inputs.new);
        self.store.heal();
        match self.run(if resume { RESUME } else { Action::Clean }, new, &()) {
            Ok(()) if resume => {}
            // There is no job to resume, or the index is one that a dying run left damaged.
            Err(error) if !matches!(error.kind(), ErrorKind::Exists | ErrorKind::Data) => {
                panic!("{name}: {error}")
            }
            _ => self.run(OVERWRITE, new, &()).unwrap_or_else(|error| panic!("{name}: {error}")),
        }
        self.run(Action::Clean, new, &()).unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(*lock(&self.violation), None, "{name}");
        assert!(self.holds(new), "{name}");
        let mut files = self.store.snapshot();
        assert_eq!(files.remove(FOREIGN).is_some(), self.start.old, "{name}");
        assert_eq!(files.len(), new.shards.len() + 1, "{name}: {:?}", files.keys());
    }
}

/// Calls `schedule` with each opening, and each step that an undisturbed run of it takes.
fn at_every_step(first_seed: u64, schedule: impl Fn(&World, Action, u64, u64)) -> u64 {
    let (inputs, mut seed) = (Inputs::new(), first_seed);
    for (start, action) in OPENINGS {
        // An odd seed's store has no checksums, and takes the most steps.
        let calm = World::new(&inputs, 1, start, String::new());
        let before = calm.store.operations();
        calm.run(action, &inputs.new, &()).unwrap();
        for step in 0..calm.store.operations() - before {
            seed += 1;
            let name = format!("{action:?} from {start:?}, at step {step}");
            schedule(&World::new(&inputs, seed, start, name), action, step, seed);
        }
    }
    seed - first_seed
}

fn suffer(world: &World, action: Action, seed: u64, monitor: &dyn Monitor) {
    if world.run(action, &world.inputs.new, monitor).is_ok() && action != Action::Clean {
        assert!(world.holds(&world.inputs.new), "{}: success without a dataset", world.name);
    }
    world.recover(!seed.is_multiple_of(3));
}

#[test]
fn a_crash_at_any_step_leaves_a_whole_dataset_or_none() {
    let schedules = [(0, 0.0), (1001, 0.0), (2000, 0.1), (3001, 0.3)].map(|(first_seed, rate)| {
        at_every_step(first_seed, |world, action, step, seed| {
            world.watch();
            world.store.set_fault_rate(rate);
            world.store.crash_after(step);
            suffer(world, action, seed, &());
        })
    });
    assert!(schedules.iter().sum::<u64>() >= 1000, "{schedules:?}");
}

#[test]
fn a_disk_that_fills_at_any_step_leaves_a_whole_dataset_or_none() {
    at_every_step(4000, |world, action, step, seed| {
        world.watch();
        world.store.fill_disk_after(step);
        suffer(world, action, seed, &());
    });
}

#[test]
fn a_store_that_keeps_wrong_bytes_never_gives_a_false_success() {
    at_every_step(5000, |world, action, step, seed| {
        world.store.set_fault_rate([0.3, 0.6, 0.8][step as usize % 3]);
        suffer(world, action, seed, &());
    });
}

/// Runs `event` once, in the job's first wait after the store's operation number `step`.
struct At<'a, F> {
    store: &'a FlakyStore,
    step: u64,
    event: F,
    outcome: OnceLock<Result<()>>,
}

impl<'a, F: Fn() -> Result<()> + Sync> At<'a, F> {
    fn new(store: &'a FlakyStore, steps: u64, event: F) -> Self {
        Self { store, step: store.operations() + steps, event, outcome: OnceLock::new() }
    }
}

impl<F: Fn() -> Result<()> + Sync> Monitor for At<'_, F> {
    fn check(&self) -> Result<()> {
        if self.store.operations() < self.step {
            return Ok(());
        }
        let event = || thread::scope(|scope| scope.spawn(&self.event).join().unwrap());
        self.outcome.get_or_init(event).clone()
    }
}

#[test]
fn an_interrupt_at_any_step_leaves_a_whole_dataset_or_none() {
    at_every_step(6000, |world, action, step, seed| {
        world.watch();
        suffer(world, action, seed, &At::new(&world.store, step, || Err(Error::interrupted())));
    });
}

#[test]
fn a_rival_that_comes_at_any_step_never_mixes_with_the_job() {
    for (first_seed, other) in [(7000, OVERWRITE), (8000, RESUME), (9000, Action::Clean)] {
        at_every_step(first_seed, |world, action, step, seed| {
            let Inputs { new, rival, .. } = world.inputs;
            let input = if other == RESUME { new } else { rival };
            let won = OnceLock::new();
            let intrude = || {
                won.get_or_init(|| world.run(other, input, &()).is_ok());
                Ok(())
            };
            world.watch();
            let outcome = world.run(action, new, &At::new(&world.store, step, intrude));
            let wrote = outcome.is_ok() && action != Action::Clean;
            let rival_wrote = won.get() == Some(&true) && other != Action::Clean;
            let is_explained = (wrote && world.holds(new)) || (rival_wrote && world.holds(input));
            assert!(is_explained || !(wrote || rival_wrote), "{}, against {other:?}", world.name);
            world.recover(!seed.is_multiple_of(3));
        });
    }
}

#[test]
fn jobs_that_race_never_mix() {
    let inputs = &Inputs::new();
    for seed in 0..200 {
        let (start, action) = [(EMPTY, WRITE), (EMPTY, OVERWRITE), (OLD, OVERWRITE)][seed % 3];
        let world = &World::new(inputs, seed as u64, start, format!("{action:?} twice"));
        world.watch();
        world.store.set_fault_rate(0.1);
        let winners = thread::scope(|scope| {
            let race = move |input| world.run(action, input, &()).is_ok().then_some(input);
            let rival = scope.spawn(move || race(&inputs.rival));
            Vec::from_iter(race(&inputs.new).into_iter().chain(rival.join().unwrap()))
        });
        assert!(action == OVERWRITE || winners.len() <= 1, "{}", world.name);
        assert!(winners.is_empty() || winners.iter().any(|input| world.holds(input)));
        world.recover(false);
    }
}
