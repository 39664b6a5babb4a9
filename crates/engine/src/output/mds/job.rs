//! The first and the last resort of a job: claiming a destination, and giving it up.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use shardmill_store::{Location, Stat};

use super::commit::Indexes;
use super::destination::{Inventory, Published};
use super::records::{self, CLAIM, Claim, Found, new_id};
use super::sweep::{Reach, sweep};
use crate::exec::wait;
use crate::{Error, ErrorKind, Existing, Monitor, Report, Result};

/// How long a failed job tries to tidy up in a store that does not answer.
const TIDY_WITHIN: Duration = Duration::from_secs(20);

pub(super) struct Intent {
    pub existing: Existing,
    /// `None` for a job that cannot be resumed.
    pub identity: Option<String>,
    /// Whether one process writes it all. Only then can shards go beside the index.
    pub local: bool,
    /// What reading the dataset gives, for the index.
    pub schema: Option<String>,
}

#[derive(Clone)]
pub(super) struct Job {
    pub out: Location,
    pub claim: Claim,
    pub indexes: Indexes,
    pub schema: Option<String>,
    pub resumed: bool,
    /// By number, the shards that an earlier run stored and did not record.
    pub leftovers: BTreeMap<usize, Stat>,
}

pub(super) enum Planned {
    Open(Box<Job>),
    Finished(Report),
}

fn occupied(message: String) -> Error {
    Error::new(ErrorKind::Exists, message)
}

/// Refuses what can be refused before the job is known.
pub(super) fn check_vacancy(out: &Location, found: &Inventory, existing: Existing) -> Result<()> {
    let foreign = found.content.as_ref().filter(|_| found.index.is_none() && !found.is_claimed);
    Err(occupied(match (existing, foreign) {
        (Existing::Overwrite, _) | (Existing::Resume, None) => return Ok(()),
        (_, Some(file)) => {
            format!(
                "{out} is not empty (it holds {file}); choose another output, or pass --overwrite"
            )
        }
        _ if found.is_claimed => format!(
            "{out} belongs to a job that is running or was stopped; pass --resume or --overwrite, \
             or run shardmill clean"
        ),
        _ if found.index.is_some() => {
            format!("{out} already holds a dataset; choose another output, or pass --overwrite")
        }
        _ => return Ok(()),
    }))
}

impl Job {
    pub fn holding(out: Location, claim: Claim) -> Self {
        let (indexes, leftovers) = (Indexes::Root, BTreeMap::new());
        Self { out, claim, indexes, schema: None, resumed: false, leftovers }
    }

    /// Claims `out`, in which `found` was seen.
    pub fn plan(
        out: &Location,
        found: &Inventory,
        intent: Intent,
        monitor: &dyn Monitor,
    ) -> Result<Planned> {
        check_vacancy(out, found, intent.existing)?;
        let Intent { existing, identity, local, schema } = intent;
        let held = match found.is_claimed {
            true => wait(monitor, records::read::<Claim>(out.join(CLAIM)))??,
            false => Found::Absent,
        };
        let (condition, claimed) = (held.condition(), !matches!(held, Found::Absent));
        let earlier = held.sound();
        let resumed = existing == Existing::Resume
            && earlier.as_ref().is_some_and(|claim| claim.identity == identity);
        let overwriting = match &earlier {
            Some(earlier) if resumed => earlier.replaces,
            _ => existing == Existing::Overwrite,
        };

        if found.index.is_some() {
            let mut lost = Ok(());
            let check = |entry: &_| {
                if lost.is_ok() {
                    lost = found.require(entry, out, "pass --overwrite to write the dataset again");
                }
            };
            match Published::read(out, monitor, check) {
                Ok(Published { stamp, report, .. }) if !overwriting => {
                    if stamp.is_none_or(|stamp| stamp.identity != identity) {
                        return Err(another_job(out, "the dataset of"));
                    }
                    // A run that died after publishing is resumed, to commit and tidy up again.
                    if !resumed {
                        lost?;
                        if !claimed && found.has_records {
                            super::clean(out, monitor)?;
                        }
                        let report = Report { resumed_rows: report.rows, ..report };
                        return Ok(Planned::Finished(report));
                    }
                }
                // Under a claim, an unsound index is what a dying run left of its own.
                Err(error) if !claimed || error.kind() != ErrorKind::Data => return Err(error),
                _ => {}
            }
        }
        if existing == Existing::Resume && !resumed && earlier.is_some() {
            return Err(another_job(out, "the unfinished work of"));
        }

        let (run, replaces) = (new_id()?, found.index.is_some() || overwriting);
        let at_root = local && found.content.is_none() && !claimed;
        let claim = match earlier {
            Some(earlier) if resumed => Claim { run, replaces, ..earlier },
            earlier => Claim {
                run,
                job: new_id()?,
                identity,
                at_root,
                owns_root: at_root || (claimed && earlier.is_none_or(|earlier| earlier.owns_root)),
                replaces,
                supersedes: claimed,
                made_folder: out.local_path().is_some_and(|path| !path.exists()),
            },
        };
        let job = Self { schema, resumed, ..Self::holding(out.clone(), claim) };
        // Not to be interrupted: a claim that landed unseen would stay behind.
        match wait(&(), records::write(&out.join(CLAIM), &job.claim, condition))? {
            Ok(()) => Ok(Planned::Open(Box::new(job))),
            Err(error) if error.kind() == ErrorKind::Exists => {
                Err(occupied(format!("another job has just claimed {out}; choose another output")))
            }
            Err(error) => Err(error),
        }
    }

    pub fn check_claim(&self, monitor: &dyn Monitor) -> Result<()> {
        check_claim(&self.out, &self.claim, monitor)
    }

    /// Tidies up after `error`, and adds to it what the user can do next. With `has_progress`,
    /// a job that may succeed another time keeps what it has written.
    pub fn abort(&self, error: Error, has_progress: bool) -> Error {
        let (out, monitor) = (&self.out, &Deadline::for_tidying());
        // What is in a resumed run's way may be a late upload of the run before it.
        let hopeless =
            error.kind() == ErrorKind::Data || (error.kind() == ErrorKind::Exists && !self.resumed);
        let keep = self.claim.identity.is_some() && has_progress && !hopeless;
        let tidy = || {
            let held = wait(monitor, records::read::<Claim>(out.join(CLAIM)))??;
            let reach = match held {
                Found::Sound(claim, _) if claim.run != self.claim.run => return Ok(None),
                Found::Sound(..) if keep => Reach::Unfinished,
                Found::Sound(..) if self.claim.supersedes => Reach::OwnFiles,
                Found::Sound(..) => Reach::Everything,
                Found::Damaged(_) => return Ok(None),
                // The job was cleaned away, or outlived its successor, and has written since.
                Found::Absent => {
                    wait(
                        monitor,
                        records::write(&out.join(CLAIM), &self.claim, held.condition()),
                    )??;
                    Reach::Everything
                }
            };
            let published = Published::read(out, monitor, |_| {})?;
            sweep(out, &self.claim, &published.names, reach, monitor).map(|_| Some(reach))
        };
        let resume = format!(
            "Verified shards are kept: run the same job with --resume to go on, or run shardmill \
             clean {out} to remove them"
        );
        match tidy() {
            Ok(None | Some(Reach::Everything)) => error,
            _ if keep => error.noting(resume),
            _ => {
                error.noting(format!("Run shardmill clean {out} to remove what is left of the job"))
            }
        }
    }
}

fn another_job(out: &Location, what: &str) -> Error {
    occupied(format!(
        "{out} holds {what} another job, with other input files, options or version of shardmill; \
         repeat that job's command exactly, choose another output, or pass --overwrite"
    ))
}

pub(super) fn check_claim(out: &Location, claim: &Claim, monitor: &dyn Monitor) -> Result<()> {
    match wait(monitor, records::read::<Claim>(out.join(CLAIM)))??.sound() {
        Some(held) if held.run == claim.run => Ok(()),
        _ => Err(occupied(format!(
            "another job has taken {out} over, or cleaned it; this one stops"
        ))),
    }
}

pub(super) struct Deadline(Instant);

impl Deadline {
    pub fn for_tidying() -> Self {
        Self(Instant::now() + TIDY_WITHIN)
    }
}

impl Monitor for Deadline {
    fn check(&self) -> Result<()> {
        if Instant::now() < self.0 { Ok(()) } else { Err(Error::interrupted()) }
    }
}
