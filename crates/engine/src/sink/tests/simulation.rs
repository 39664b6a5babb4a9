//! Seeded schedules of faults, full disks, crashes and rival jobs. After every change to the store,
//! the destination must hold one whole output or say that it holds none, and no old row may be gone
//! before the new ones are all there.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use bytes::Bytes;
use shardmill_store::flaky::FlakyStore;
use shardmill_store::{Condition, block_on};
use tempfile::TempDir;

use super::support::{Files, Kind, Mode, PARTS, Setup, counting};
use crate::exec::lock;
use crate::job::{Executor, Existing, JobOptions, Part};
use crate::sink::clean;
use crate::sink::file::FileFormat::Jsonl;
use crate::{Dataset, Error, ErrorKind, Monitor, Result};

const FOREIGN: &str = "notes.txt";

fn setups() -> impl Iterator<Item = Setup> {
    let kinds = [(Kind::Mds, 2400), (Kind::Parts(Jsonl), 4096), (Kind::File(Jsonl), 0)];
    let all = kinds.into_iter().flat_map(|(kind, file_size)| {
        let setup = move |mode| Setup { kind, mode, file_size, task_bytes: 3000 };
        [Mode::Local, Mode::Cluster, Mode::Array].map(setup)
    });
    all.filter(|setup| setup.can_resume() || setup.mode != Mode::Array)
}

impl Setup {
    fn can_resume(&self) -> bool {
        !matches!(self.kind, Kind::File(_))
    }
}

/// Rows to write, and the files that an undisturbed run makes of them.
struct Input {
    dataset: Dataset,
    files: Vec<Bytes>,
}

/// All inputs give files of the same names and sizes, so that only their bytes tell them apart.
struct Inputs {
    setup: Setup,
    old: Input,
    new: Input,
    rival: Input,
    /// What the destination holds at each start, in a few variants.
    starts: Mutex<HashMap<(Start, u64), Files>>,
    _folder: TempDir,
}

impl Inputs {
    fn new(setup: Setup) -> Self {
        let folder = TempDir::new().unwrap();
        let [old, new, rival] = [1, 2, 3].map(|digit: i64| {
            let dataset =
                counting(&folder.path().join(digit.to_string()), digit * 10i64.pow(15), 2, 250);
            let store = FlakyStore::new(0);
            setup.write(&dataset, &store.reliable(), JobOptions::default(), &()).unwrap();
            Input { dataset, files: setup.kind.published(&store.snapshot()).unwrap().unwrap() }
        });
        assert!(new.files.len() >= 3 || !setup.can_resume(), "{setup:?}");
        Self { setup, old, new, rival, starts: Mutex::default(), _folder: folder }
    }

    fn write(
        &self,
        action: Action,
        input: &Input,
        store: &FlakyStore,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        let existing =
            if let Action::Write(existing) = action { existing } else { Existing::Resume };
        let job = JobOptions { existing, append: action == Action::Append, part: None };
        self.setup.write(&input.dataset, &store.location(), job, monitor).map(drop)
    }

    fn files_at(&self, start: Start, seed: u64) -> Files {
        let make = || {
            let store = FlakyStore::new(0);
            if start.old {
                self.write(WRITE, &self.old, &store, &()).unwrap();
                block_on(store.reliable().join(FOREIGN).put(vec!["mine".into()], Condition::Any))
                    .unwrap();
            }
            if let Some(first) = start.crashed {
                let files = store.snapshot().len() + 4 + seed as usize % 3;
                let crash = When(|| {
                    if store.snapshot().len() >= files {
                        store.crash_after(0);
                    }
                });
                self.write(first, &self.new, &store, &crash).unwrap_err();
            }
            store.snapshot()
        };
        lock(&self.starts).entry((start, seed % 3)).or_insert_with(make).clone()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Action {
    Write(Existing),
    /// With `--resume`, so that repeating it adds nothing.
    Append,
    Clean,
}

const WRITE: Action = Action::Write(Existing::Refuse);
const OVERWRITE: Action = Action::Write(Existing::Overwrite);
const RESUME: Action = Action::Write(Existing::Resume);

/// What the destination holds when a schedule begins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Start {
    old: bool,
    /// How a run of the new job began that crashed half-way.
    crashed: Option<Action>,
}

const EMPTY: Start = Start { old: false, crashed: None };
const OLD: Start = Start { old: true, crashed: None };
const HALF_WRITTEN: Start = Start { old: false, crashed: Some(WRITE) };
const HALF_OVERWRITTEN: Start = Start { old: true, crashed: Some(OVERWRITE) };
const HALF_APPENDED: Start = Start { old: true, crashed: Some(Action::Append) };

fn openings(setup: Setup) -> Vec<(Start, Action)> {
    let mut all = vec![(EMPTY, WRITE), (OLD, OVERWRITE)];
    if setup.can_resume() {
        let next = [RESUME, OVERWRITE, Action::Clean];
        all.extend(
            [HALF_WRITTEN, HALF_OVERWRITTEN].iter().flat_map(|it| next.map(|next| (*it, next))),
        );
    }
    if setup.kind == Kind::Mds {
        all.extend([
            (OLD, Action::Append),
            (HALF_APPENDED, Action::Append),
            (HALF_APPENDED, Action::Clean),
        ]);
    }
    all
}

struct World<'a> {
    inputs: &'a Inputs,
    store: FlakyStore,
    start: Start,
    appends: bool,
    violation: Arc<Mutex<Option<String>>>,
    /// Says which schedule this is.
    name: String,
}

impl<'a> World<'a> {
    fn new(inputs: &'a Inputs, seed: u64, (start, action): (Start, Action), at: u64) -> Self {
        let (store, setup) = (FlakyStore::new(seed), inputs.setup);
        let name = format!("seed {seed}: {action:?} from {start:?} at step {at}, {setup:?}");
        let appends = [Some(action), start.crashed].contains(&Some(Action::Append));
        for (name, bytes) in inputs.files_at(start, seed) {
            block_on(store.reliable().join(&name).put(vec![bytes], Condition::Any)).unwrap();
        }
        Self { inputs, store, start, appends, violation: Arc::default(), name }
    }

    /// What a successful run of `input` publishes.
    fn result(&self, input: &Input) -> Vec<Bytes> {
        let kept = if self.appends { &self.inputs.old.files[..] } else { &[] };
        [kept, &input.files].concat()
    }

    /// From now on, looks at the destination after every change.
    fn watch(&self) {
        // A store that keeps a wrong index shows it until it is sent again; nothing can hide that.
        for name in ["index.json", "_SUCCESS", "all"] {
            self.store.refuse_damage_to(name);
        }
        let Inputs { setup, old, new, rival, .. } = self.inputs;
        let whole = [old.files.clone(), self.result(new), self.result(rival), rival.files.clone()];
        let (violation, had_old, kind) = (self.violation.clone(), self.start.old, setup.kind);
        self.store.on_change(move |files: &Files| {
            let is_there =
                |all: &Vec<Bytes>| all.iter().all(|it| files.values().any(|file| file == it));
            // A folder of parts is not marked complete while a job writes to it.
            let is_kept = matches!(kind, Kind::Parts(_)) && whole.iter().any(is_there);
            let problem = match kind.published(files) {
                Err(problem) => problem,
                Ok(Some(found)) if !whole.contains(&found) => format!("mixed: {:?}", files.keys()),
                Ok(None) if had_old && !is_kept => format!("vanished: {:?}", files.keys()),
                _ => return,
            };
            lock(&violation).get_or_insert(problem);
        });
    }

    fn run(&self, action: Action, input: &Input, monitor: &dyn Monitor) -> Result<()> {
        match action {
            Action::Clean => self.clean(monitor),
            _ => self.inputs.write(action, input, &self.store, monitor),
        }
    }

    /// One file's job on a cluster is in a folder beside it.
    fn clean(&self, monitor: &dyn Monitor) -> Result<()> {
        let files = self.store.snapshot();
        let stages = files.keys().filter_map(|name| name.split_once('/')).map(|path| path.0);
        let out = self.store.location();
        for stage in stages.filter(|name| name.starts_with("_shardmill-")) {
            clean(&out.join(stage), monitor)?;
        }
        clean(&out, monitor).map(drop)
    }

    fn holds(&self, files: &Vec<Bytes>) -> bool {
        let published = self.inputs.setup.kind.published(&self.store.snapshot());
        published.is_ok_and(|found| found.as_ref() == Some(files))
    }

    /// Mends the store, and checks that what a user would try next ends with the new output alone.
    fn recover(&self, resume: bool) {
        let (name, Inputs { setup, new, .. }) = (&self.name, self.inputs);
        let must =
            |action| self.run(action, new, &()).unwrap_or_else(|error| panic!("{name}: {error}"));
        self.store.heal();
        let (again, anew) =
            if self.appends { (Action::Append, Action::Append) } else { (RESUME, OVERWRITE) };
        let resume = resume && setup.can_resume();
        match self.run(if resume { again } else { Action::Clean }, new, &()) {
            Ok(()) if resume => {}
            // There is no job to resume, or the index is one that a dying run left damaged.
            Err(error) if !matches!(error.kind(), ErrorKind::Exists | ErrorKind::Data) => {
                panic!("{name}: {error}")
            }
            Err(_) if resume && self.appends => [Action::Clean, anew].into_iter().for_each(must),
            _ => must(anew),
        }
        must(Action::Clean);
        assert_eq!(*lock(&self.violation), None, "{name}");
        assert!(self.holds(&self.result(new)), "{name}");
        let mut files = self.store.snapshot();
        assert_eq!(files.remove(FOREIGN).is_some(), self.start.old, "{name}");
        let index = usize::from(setup.can_resume());
        assert_eq!(files.len(), self.result(new).len() + index, "{name}: {:?}", files.keys());
    }
}

/// Calls `schedule` with each setup, each opening, and steps that an undisturbed run of it takes:
/// every `stride`th for a local job, and a fifth as many for the longer others.
fn at_steps(first_seed: u64, stride: u64, schedule: impl Fn(&World, Action, u64, u64)) -> u64 {
    let mut seed = first_seed;
    for setup in setups() {
        let inputs = Inputs::new(setup);
        for (start, action) in openings(setup) {
            // An odd seed's store has no checksums, and takes the most steps.
            let calm = World::new(&inputs, 1, (start, action), 0);
            let before = calm.store.operations();
            calm.run(action, &inputs.new, &())
                .unwrap_or_else(|error| panic!("{}: {error}", calm.name));
            let stride = if setup.mode == Mode::Local { stride } else { 5 * stride };
            for step in (seed % stride..calm.store.operations() - before).step_by(stride as usize) {
                seed += 1;
                schedule(&World::new(&inputs, seed, (start, action), step), action, step, seed);
            }
        }
    }
    seed - first_seed
}

fn suffer(world: &World, action: Action, seed: u64, monitor: &dyn Monitor) {
    let new = &world.inputs.new;
    if world.run(action, new, monitor).is_ok() && action != Action::Clean {
        assert!(world.holds(&world.result(new)), "{}: success without an output", world.name);
    }
    world.recover(!seed.is_multiple_of(3));
}

#[test]
fn a_crash_at_any_step_leaves_a_whole_output_or_none() {
    let schedules = [(0, 1, 0.0), (20_000, 3, 0.2)].map(|(first_seed, stride, rate)| {
        at_steps(first_seed, stride, |world, action, step, seed| {
            world.watch();
            world.store.set_fault_rate(rate);
            world.store.crash_after(step);
            suffer(world, action, seed, &());
        })
    });
    assert!(schedules.iter().sum::<u64>() >= 1400, "{schedules:?}");
}

#[test]
fn a_disk_that_fills_at_any_step_leaves_a_whole_output_or_none() {
    at_steps(40_000, 3, |world, action, step, seed| {
        world.watch();
        world.store.fill_disk_after(step);
        suffer(world, action, seed, &());
    });
}

#[test]
fn clean_frees_a_full_disk() {
    for setup in setups().filter(Setup::can_resume) {
        let inputs = Inputs::new(setup);
        let world = World::new(&inputs, 0, (HALF_WRITTEN, Action::Clean), 0);
        assert!(!world.store.snapshot().is_empty());
        world.store.fill_disk_after(0);
        world.run(Action::Clean, &inputs.new, &()).unwrap();
        assert_eq!(world.store.snapshot(), Files::new(), "{}", world.name);
    }
}

#[test]
fn a_store_that_keeps_wrong_bytes_never_gives_a_false_success() {
    at_steps(50_000, 3, |world, action, step, seed| {
        world.store.set_fault_rate([0.3, 0.6, 0.8][step as usize % 3]);
        suffer(world, action, seed, &());
    });
}

/// Calls a function whenever the job waits.
struct When<F>(F);

impl<F: Fn() + Sync> Monitor for When<F> {
    fn check(&self) -> Result<()> {
        self.0();
        Ok(())
    }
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
fn an_interrupt_at_any_step_leaves_a_whole_output_or_none() {
    at_steps(60_000, 3, |world, action, step, seed| {
        world.watch();
        suffer(world, action, seed, &At::new(&world.store, step, || Err(Error::interrupted())));
    });
}

#[test]
fn a_rival_that_comes_at_any_step_never_mixes_with_the_job() {
    for (first_seed, other) in [(70_000, OVERWRITE), (80_000, RESUME), (90_000, Action::Clean)] {
        at_steps(first_seed, 3, |world, action, step, seed| {
            let Inputs { setup, new, rival, .. } = world.inputs;
            let (other, input) = match other {
                RESUME | OVERWRITE if world.appends => (Action::Append, new),
                RESUME if setup.can_resume() => (RESUME, new),
                RESUME => (OVERWRITE, new),
                other => (other, rival),
            };
            let won = OnceLock::new();
            let intrude = || {
                won.get_or_init(|| world.run(other, input, &()).is_ok());
                Ok(())
            };
            world.watch();
            let outcome = world.run(action, new, &At::new(&world.store, step, intrude));
            let wrote = outcome.is_ok() && action != Action::Clean;
            let rival_wrote = won.get() == Some(&true) && other != Action::Clean;
            let holds = |input| world.holds(&world.result(input));
            let is_explained = (wrote && holds(new)) || (rival_wrote && holds(input));
            // Parts that start after the rival has gone begin the job anew, and wait for the others.
            let may_wait = setup.mode == Mode::Array
                && world.store.snapshot().contains_key("_shardmill/claim");
            assert!(
                is_explained || may_wait || !(wrote || rival_wrote),
                "{}, against {other:?}",
                world.name
            );
            world.recover(!seed.is_multiple_of(3));
        });
    }
}

#[test]
fn jobs_that_race_never_mix() {
    for setup in setups().filter(|setup| setup.mode == Mode::Local) {
        let inputs = &Inputs::new(setup);
        for seed in 0..120 {
            let opening = [(EMPTY, WRITE), (EMPTY, OVERWRITE), (OLD, OVERWRITE)][seed % 3];
            let world = &World::new(inputs, seed as u64, opening, 0);
            world.watch();
            world.store.set_fault_rate(0.1);
            let winners = thread::scope(|scope| {
                let race = move |input| world.run(opening.1, input, &()).is_ok().then_some(input);
                let rival = scope.spawn(move || race(&inputs.rival));
                Vec::from_iter(race(&inputs.new).into_iter().chain(rival.join().unwrap()))
            });
            assert!(opening.1 == OVERWRITE || winners.len() <= 1, "{}", world.name);
            assert!(
                winners.is_empty() || winners.iter().any(|it| world.holds(&it.files)),
                "{}",
                world.name
            );
            world.recover(false);
        }
    }
}

#[test]
fn parts_that_run_at_once_all_succeed_and_publish_once() {
    for setup in setups().filter(|setup| setup.mode == Mode::Array) {
        let inputs = &Inputs::new(setup);
        let appends = (setup.kind == Kind::Mds).then_some((OLD, Action::Append));
        let openings =
            Vec::from_iter([(EMPTY, WRITE), (OLD, OVERWRITE)].into_iter().chain(appends));
        for seed in 0..120 {
            let opening = openings[seed % openings.len()];
            let world = &World::new(inputs, seed as u64, opening, 0);
            world.watch();
            let run = |index| {
                let existing =
                    if opening.1 == OVERWRITE { Existing::Overwrite } else { Existing::Refuse };
                let part = Some(Part { index, count: PARTS });
                let job = JobOptions { existing, append: world.appends, part };
                let target = setup.kind.target(&world.store.location(), setup.file_size, job)?;
                target.write(&inputs.new.dataset, Executor::Local, &())
            };
            let reports = thread::scope(|scope| {
                let parts = Vec::from_iter((0..PARTS).map(|index| scope.spawn(move || run(index))));
                Vec::from_iter(parts.into_iter().map(|part| part.join().unwrap()))
            });
            let reports = reports.into_iter().collect::<Result<Vec<_>>>();
            let reports = reports.unwrap_or_else(|error| panic!("{}: {error}", world.name));
            assert!(reports.iter().any(|report| report.missing_parts.is_empty()), "{}", world.name);
            assert_eq!(*lock(&world.violation), None, "{}", world.name);
            let (result, files) = (world.result(&inputs.new), world.store.snapshot());
            assert!(world.holds(&result), "{}", world.name);
            let others = 1 + usize::from(opening.0.old);
            assert_eq!(files.len(), result.len() + others, "{}: {:?}", world.name, files.keys());
        }
    }
}
