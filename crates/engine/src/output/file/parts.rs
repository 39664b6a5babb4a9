//! A folder of parts. It is complete only while it holds `_SUCCESS`.
//!
//! A job first records which parts are shardmill's in `_UNFINISHED`, and takes `_SUCCESS` away. Its
//! parts get names of a new generation, so the old ones stay whole until the new ones all are.

use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use shardmill_store::{self as store, Condition, Location, Stat, is_temporary};

use super::FileFormat;
use crate::exec::wait;
use crate::output::delete::delete_files;
use crate::source::UNFINISHED;
use crate::source::listing::is_hidden;
use crate::{Error, ErrorKind, Monitor, Result};

const SUCCESS: &str = "_SUCCESS";
const VERSION: u32 = 1;
/// With more, names of six digits would no longer sort in order.
const MOST_PARTS: u64 = 1_000_000;

/// What both marker files hold.
#[derive(Serialize, Deserialize)]
struct Record {
    shardmill: u32,
    generations: Vec<Generation>,
    /// Tells two jobs apart that start at the same time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    run: Option<u64>,
}

/// The parts of one job.
#[derive(Clone, Serialize, Deserialize)]
struct Generation {
    number: u32,
    extension: String,
    /// Unknown while the job runs.
    parts: Option<u64>,
}

impl Generation {
    fn name(&self, part: u64) -> String {
        match self.number {
            0 => format!("part-{part:06}.{}", self.extension),
            number => format!("part-{part:06}-{number}.{}", self.extension),
        }
    }

    fn owns(&self, name: &str) -> bool {
        let part = name.get(5..11).and_then(|digits| digits.parse().ok());
        part.is_some_and(|part| part < self.parts.unwrap_or(MOST_PARTS) && self.name(part) == name)
    }
}

fn is_ours(generations: &[Generation], name: &str) -> bool {
    generations.iter().any(|generation| generation.owns(name))
        || (is_temporary(name) && !name.contains('/'))
}

/// What a folder holds before a job.
pub(super) struct Found {
    folder: Location,
    finished: Option<(Record, Stat)>,
    claim: Option<Stat>,
    generations: Vec<Generation>,
}

impl Found {
    /// Refuses a folder that the job may not take.
    pub fn inspect(folder: &Location, overwrite: bool, monitor: &dyn Monitor) -> Result<Self> {
        let taken = |why: String| Error::new(ErrorKind::Exists, format!("{folder} {why}"));
        if !folder.name().is_empty() && wait(monitor, folder.stat())??.is_some() {
            return Err(taken("is a file, and parts need a folder; choose another name".into()));
        }
        let mut names = Vec::new();
        let mut visit = |name: &str, _| {
            if !is_hidden(name) || [SUCCESS, UNFINISHED].contains(&name) || is_temporary(name) {
                names.push(name.to_owned());
            }
            if overwrite || names.is_empty() {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        };
        wait(monitor, folder.list(&|path| !is_hidden(path), &mut visit))??;
        if !overwrite && !names.is_empty() {
            return Err(taken("is not empty; pass --overwrite to replace its parts".into()));
        }
        let foreign = |name: &str| {
            taken(format!(
                "holds {name}, which shardmill did not write and will not delete; remove it, or \
                 choose another folder"
            ))
        };
        let record = |name: &str| -> Result<Option<(Record, Stat)>> {
            if !names.iter().any(|found| found == name) {
                return Ok(None);
            }
            let (bytes, stat) = wait(monitor, folder.join(name).read())??;
            let record: Value = serde_json::from_slice(&bytes).map_err(|_| foreign(name))?;
            if record["shardmill"].as_u64() > Some(VERSION.into()) {
                return Err(taken(
                    "was written by a newer shardmill; upgrade to replace it".into(),
                ));
            }
            Ok(Some((serde_json::from_value(record).map_err(|_| foreign(name))?, stat)))
        };
        let (finished, unfinished) = (record(SUCCESS)?, record(UNFINISHED)?);
        let records = finished.iter().chain(&unfinished);
        let generations: Vec<_> = records.flat_map(|found| found.0.generations.clone()).collect();
        // Readers would take it for one of the parts.
        let mut others = names.iter().filter(|name| !is_ours(&generations, name));
        if let Some(data) = others.find(|name| FileFormat::of_name(name).is_some()) {
            return Err(foreign(data));
        }
        Ok(Self {
            folder: folder.clone(),
            finished,
            claim: unfinished.map(|found| found.1),
            generations,
        })
    }

    /// Not to be interrupted, like every change of a marker: it could land after the clean-up.
    pub fn claim(self, extension: String) -> Result<Folder> {
        let numbers = self.generations.iter().map(|old| old.number.saturating_add(1));
        let own = Generation { number: numbers.max().unwrap_or(0), extension, parts: None };
        let generations = self.generations.iter().chain([&own]).cloned().collect();
        let run = getrandom::u64().map_err(|error| Error::new(ErrorKind::Store, error))?;
        let record = Record { shardmill: VERSION, generations, run: Some(run) };
        let condition = self.claim.map_or(Condition::Absent, Condition::Unchanged);
        let claim = self.put(UNFINISHED, &record, condition)?;
        let folder = Folder { found: self, own, claim, parts: 0, opened: false, committing: false };
        match folder.found.check_unchanged() {
            Ok(()) => Ok(folder),
            Err(error) => Err(folder.abort(error)),
        }
    }

    /// A job that began and ended since the inspection has left no claim, and may have taken the
    /// names of this one's parts.
    fn check_unchanged(&self) -> Result<()> {
        let (folder, seen) = (&self.folder, self.finished.as_ref().map(|found| found.1));
        if self.claim.is_some() || wait(&(), folder.join(SUCCESS).stat())?? == seen {
            return Ok(());
        }
        let message = format!(
            "another job has written {folder} meanwhile; choose another output, or run again with \
             --overwrite"
        );
        Err(Error::new(ErrorKind::Exists, message))
    }

    /// Listed anew, since a job that has lost its claim may have added parts after the inspection.
    fn replaced(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        let mut visit = |name: &str, _| {
            names.extend(is_ours(&self.generations, name).then(|| name.to_owned()));
            ControlFlow::Continue(())
        };
        wait(&(), self.folder.list(&|_| false, &mut visit))??;
        Ok(names)
    }

    fn put(&self, name: &str, record: &Record, condition: Condition) -> Result<Stat> {
        let bytes = format!("{}\n", serde_json::to_string(record)?);
        wait(&(), self.folder.join(name).put(vec![bytes.into()], condition))?.map_err(|error| {
            match error.kind() {
                store::ErrorKind::Exists | store::ErrorKind::Changed => self.contested(),
                _ => error.into(),
            }
        })
    }

    fn delete(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        delete_files(&self.folder, names, &())
    }

    fn contested(&self) -> Error {
        let folder = &self.folder;
        Error::new(ErrorKind::Exists, format!("another job writes to {folder}; let it finish"))
    }
}

/// A folder that this job has claimed.
pub(super) struct Folder {
    found: Found,
    own: Generation,
    claim: Stat,
    parts: u64,
    /// `_SUCCESS` may be gone.
    opened: bool,
    /// Old parts may be gone.
    committing: bool,
}

impl Folder {
    pub fn next_part(&mut self) -> Result<Location> {
        if self.parts == MOST_PARTS {
            return Err(Error::usage("a folder takes a million parts; raise --max-file-size"));
        }
        self.check_claim()?;
        if !std::mem::replace(&mut self.opened, true) {
            self.found.delete([SUCCESS])?;
        }
        self.parts += 1;
        Ok(self.found.folder.join(&self.own.name(self.parts - 1)))
    }

    fn check_claim(&self) -> Result<()> {
        let found = wait(&(), self.found.folder.join(UNFINISHED).stat())??;
        if found == Some(self.claim) { Ok(()) } else { Err(self.found.contested()) }
    }

    pub fn commit(&mut self) -> Result<()> {
        let replaced = self.found.replaced()?;
        self.check_claim()?;
        self.committing = true;
        self.found.delete(replaced)?;
        let generations = vec![Generation { parts: Some(self.parts), ..self.own.clone() }];
        let record = Record { shardmill: VERSION, generations, run: None };
        self.found.put(SUCCESS, &record, Condition::Any)?;
        self.found.delete([UNFINISHED])
    }

    /// Puts the folder back as it was, if it can, and says so if it cannot.
    pub fn abort(self, error: Error) -> Error {
        if !self.committing && self.undo().is_ok() {
            return error;
        }
        let folder = &self.found.folder;
        error
            .noting(format_args!("{folder} is left unfinished; pass --overwrite to write it again"))
    }

    fn undo(&self) -> Result<()> {
        self.found.delete((0..self.parts).map(|part| self.own.name(part)))?;
        match self.check_claim() {
            Err(error) if error.kind() == ErrorKind::Exists => return Ok(()),
            held => held?,
        }
        // What an earlier job left unfinished stays so.
        if self.found.claim.is_none() {
            if let Some((finished, _)) = self.found.finished.as_ref().filter(|_| self.opened) {
                self.found.put(SUCCESS, finished, Condition::Any)?;
            }
            self.found.delete([UNFINISHED])?;
            wait(&(), self.found.folder.remove_folder())?.ok();
        }
        Ok(())
    }
}
