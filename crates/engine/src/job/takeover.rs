//! Decides whether a job may have a destination, and claims it.

use serde_json::Value;
use shardmill_store::Location;

use super::claim::Claim;
use super::cleanup::clean;
use super::folder::FolderFormat;
use super::inventory::Inventory;
use super::options::{Existing, JobOptions};
use super::output::{Output, occupied, read_claim};
use super::record::Stored;
use super::report::Report;
use crate::id::new_id;
use crate::{Error, ErrorKind, Message, Monitor, Result, Setting, message};

/// A job that is about to claim its destination.
pub(super) struct ClaimRequest<'a> {
    pub folder: &'a Location,
    pub format: &'static dyn FolderFormat,
    pub options: JobOptions,
    /// `None` for a job that cannot be resumed.
    pub identity: Option<String>,
    pub table_versions: Vec<u64>,
    /// Whether one process writes it all.
    pub is_alone: bool,
    /// Gives the identity that the first release had for the same job.
    pub earlier_identity: &'a dyn Fn() -> Result<Option<String>>,
    /// Plans, and gives the [`Claim::columns`].
    pub plan: &'a dyn Fn() -> Result<Value>,
}

pub(super) enum Claimed {
    New(Output),
    /// The claim is that of an earlier run of the job, or of another of its parts.
    Resumed(Output),
    /// The job's output is published already.
    Finished(Report),
}

/// What the user can do about a destination that is taken.
fn replace_it(options: &JobOptions) -> Message {
    match options.append {
        true => "choose another output".into(),
        false => message!["choose another output, or pass ", Setting::Overwrite],
    }
}

impl ClaimRequest<'_> {
    /// Refuses what can be refused before any data is read.
    pub fn check_vacancy(&self, found: &Inventory, monitor: &dyn Monitor) -> Result<()> {
        let (out, options) = (self.folder, &self.options);
        let is_claimed = found.is_claimed || found.is_marked_unfinished;
        let foreign = found.content.as_ref().filter(|_| found.index.is_none() && !is_claimed);
        Err(occupied(match foreign {
            _ if options.existing == Existing::Overwrite => return Ok(()),
            Some(file) => message!["{out} is not empty (it holds {file}); ", replace_it(options)],
            None if options.resumes() => return Ok(()),
            None if is_claimed => {
                let held = read_claim(out, monitor)?.sound();
                self.check_format(held.as_ref())?;
                let held = held.and_then(|claim| claim.identity);
                let can_resume = held.map_or(Ok(false), |identity| self.is_same_job(&identity))?;
                let remedy = match (can_resume, options.append) {
                    (true, false) => {
                        message!["pass ", Setting::Resume, " or ", Setting::Overwrite, ", or "]
                    }
                    (true, true) => message!["pass ", Setting::Resume, ", or "],
                    (false, false) => message!["pass ", Setting::Overwrite, ", or "],
                    (false, true) => "let it finish, or ".into(),
                };
                message![
                    "{out} belongs to a job that is running or was stopped; ",
                    remedy,
                    "run shardmill clean"
                ]
            }
            None if found.index.is_some() && !options.append => {
                message!["{out} already holds a dataset; ", replace_it(options)]
            }
            None => return Ok(()),
        }))
    }

    /// Only a job of the same format can tell which files an unfinished job has left.
    fn check_format(&self, held: Option<&Claim>) -> Result<()> {
        if held.is_none_or(|claim| claim.format.as_deref() == self.format.name()) {
            return Ok(());
        }
        let cause = format!("{} holds an unfinished job of another format", self.folder);
        Err(occupied(format!("{cause}; run shardmill clean, or choose another output")))
    }

    fn is_same_job(&self, identity: &str) -> Result<bool> {
        Ok(self.identity.as_deref() == Some(identity)
            || (self.earlier_identity)()?.as_deref() == Some(identity))
    }

    /// Claims the destination, in which `found` was seen.
    pub fn claim(&self, found: &Inventory, monitor: &dyn Monitor) -> Result<Claimed> {
        self.check_vacancy(found, monitor)?;
        let Self { folder, format, options, .. } = *self;
        let held = if found.is_claimed { read_claim(folder, monitor)? } else { Stored::Absent };
        let claimed = !matches!(held, Stored::Absent) || found.is_marked_unfinished;
        let (condition, earlier) = (held.condition(), held.sound());
        // A part that overwrites joins only a job that does.
        let joinable =
            earlier.as_ref().filter(|it| it.replaces || options.existing != Existing::Overwrite);
        let resumed = match joinable.and_then(|claim| claim.identity.as_ref()) {
            Some(identity) if options.resumes() => self.is_same_job(identity)?,
            _ => false,
        };
        let overwrites = match &earlier {
            Some(earlier) if resumed => earlier.replaces && !earlier.appends,
            _ => options.existing == Existing::Overwrite,
        };
        let other = earlier.as_ref().filter(|_| !resumed);
        if found.index.is_some()
            && let Some(report) =
                self.finished(found, other, (claimed, resumed, overwrites), monitor)?
        {
            return Ok(Claimed::Finished(report));
        }
        self.check_format(earlier.as_ref())?;
        if !resumed && !overwrites && (earlier.is_some() || found.is_marked_unfinished) {
            return Err(self.another_job("the unfinished work of", other));
        }
        if options.part.is_some() && other.is_some_and(|it| it.parts.is_some()) {
            monitor.warn(message![
                "the parts that another job has written to {folder} are discarded; all parts of \
                 one job need the same input files, functions and options"
            ]);
        }

        let (run, identity) = (new_id()?, self.identity.clone());
        let replaces = found.index.is_some() || overwrites;
        let claim = match earlier {
            // Parts share one claim, so none takes it from another.
            Some(claim) if resumed && options.part.is_some() => {
                return Ok(Claimed::Resumed(Output { folder: folder.clone(), format, claim }));
            }
            // The first release's claims have another identity, and no columns.
            Some(mut earlier) if resumed => {
                let columns = earlier.columns.take().map_or_else(self.plan, Ok)?;
                Claim { run, identity, replaces, columns: Some(columns), ..earlier }
            }
            earlier => {
                let is_vacant = found.content.is_none() && !claimed;
                let at_root = self.is_alone && (is_vacant || found.generation.is_some());
                Claim {
                    run,
                    job: new_id()?,
                    at_root,
                    owns_root: at_root || (claimed && earlier.is_none_or(|it| it.owns_root)),
                    replaces,
                    supersedes: claimed,
                    format: format.name().map(String::from),
                    generation: found.generation,
                    appends: options.append,
                    parts: options.part.map(|part| part.count),
                    columns: Some((self.plan)()?).filter(|_| identity.is_some()),
                    table_versions: self.table_versions.clone(),
                    made_folder: found.is_scratch
                        || folder.local_path().is_some_and(|path| !path.exists()),
                    identity,
                }
            }
        };
        let output = Output { folder: folder.clone(), format, claim };
        match output.write_claim(condition) {
            Ok(()) => Ok(if resumed { Claimed::Resumed(output) } else { Claimed::New(output) }),
            Err(error) if error.kind() != ErrorKind::Exists && !self.has_moved(condition) => {
                Err(error)
            }
            Err(_) => Err(occupied(format!(
                "another job has just claimed {folder}; choose another output"
            ))),
        }
    }

    /// Whether the claim is no longer the one that was read.
    fn has_moved(&self, seen: shardmill_store::Condition) -> bool {
        self.options.part.is_some()
            && read_claim(self.folder, &()).is_ok_and(|held| held.condition() != seen)
    }

    /// The report of the published output, if this job has nothing left to do. Refuses another
    /// job's output, unless it is to be replaced or added to.
    fn finished(
        &self,
        found: &Inventory,
        other: Option<&Claim>,
        (claimed, resumed, overwrites): (bool, bool, bool),
        monitor: &dyn Monitor,
    ) -> Result<Option<Report>> {
        let Self { folder, format, options, .. } = *self;
        let published = match format.published(folder, Some(found), monitor) {
            // Under a claim, an unsound index is what a dying run left of its own.
            Err(error) if claimed && error.kind() == ErrorKind::Data => None,
            published => published?,
        };
        // A part that is run again after the publish must not start the overwrite again.
        let may_be_done =
            options.resumes() && (!overwrites || (options.part.is_some() && !claimed));
        let Some(published) = published.filter(|_| may_be_done) else { return Ok(None) };
        let wrote = |identity: &Option<String>| identity.iter().any(|it| published.is_work_of(it));
        if !wrote(&self.identity) && !wrote(&(self.earlier_identity)()?) {
            let is_in_the_way = !overwrites && !options.append;
            let what = if other.is_some() { "the unfinished work of" } else { "the dataset of" };
            return if is_in_the_way { Err(self.another_job(what, other)) } else { Ok(None) };
        }
        // A run that died after publishing is resumed, to commit and tidy up again.
        if resumed || found.is_marked_unfinished {
            return Ok(None);
        }
        if let Some(lost) = published.lost {
            let remedy = match options.append {
                true => "put the file back, or write the whole dataset again".into(),
                false => message!["pass ", Setting::Overwrite, " to write it all again"],
            };
            return if overwrites { Ok(None) } else { Err(lost.with_remedy(remedy)) };
        }
        if !claimed && found.has_records {
            clean(folder, format, found, monitor)?;
        }
        Ok(Some(Report { resumed_rows: published.report.rows, ..published.report }))
    }

    fn another_job(&self, what: &str, held: Option<&Claim>) -> Error {
        let (out, JobOptions { append, part, .. }) = (self.folder, self.options);
        let difference = match held {
            Some(held) if held.appends && !append => {
                return occupied(message![
                    "{out} holds an unfinished append; pass ",
                    Setting::Append,
                    " too, or run shardmill clean to give it up"
                ]);
            }
            Some(Claim { parts: Some(count), .. }) if part.is_none_or(|it| it.count != *count) => {
                message!["which ", Setting::Part, " has divided into {count}"]
            }
            Some(Claim { columns: None, identity: Some(_), .. }) => {
                "which an earlier release began with other input files, options or columns".into()
            }
            _ => "with other or changed input files, other functions or other options".into(),
        };
        let or_clean =
            if held.is_some() { "run shardmill clean once it has stopped, " } else { "" };
        let or = if append { "or " } else { "" };
        occupied(message![
            "{out} holds {what} another job, ",
            difference,
            "; repeat that job's command exactly, {or_clean}{or}",
            replace_it(&self.options)
        ])
    }
}
