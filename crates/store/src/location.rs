//! A file or folder on any store.

use std::fmt;
use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use crate::error::{Attempt, Fault};
use crate::place::Place;
use crate::{Condition, File, Options, Result, Stat, Upload, child, parse};

/// Displays as the user typed it, without passwords or query strings.
#[derive(Clone)]
pub struct Location(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    /// Empty for the current folder, when it was reached as a parent.
    shown: String,
    place: Place,
    mirror: Option<Location>,
}

impl Location {
    /// Sends nothing over the network. A relative path is pinned to the current folder.
    pub fn parse(url: &str, options: &Options) -> Result<Self> {
        let shown = parse::shown(url);
        match parse::place(url, options) {
            Ok(place) => Ok(Self::new(shown, place)),
            Err(fault) => Err(fault.at(if shown.is_empty() { "\"\"" } else { &shown })),
        }
    }

    /// The files of a model on the Hugging Face Hub, for reading. The environment gives the token.
    pub fn of_model(name: &str) -> Result<Self> {
        let shown = format!("hf://{name}");
        parse::model(name)
            .map(|place| Self::new(shown.clone(), place))
            .map_err(|fault| fault.at(&shown))
    }

    pub(crate) fn new(shown: String, place: Place) -> Self {
        Self(Arc::new(Inner { shown, place, mirror: None }))
    }

    /// Reads, listings and conditions are those of `remote`; writes and deletes go to both.
    pub fn mirrored(local: &Location, remote: &Location) -> Self {
        Self(Arc::new(Inner { mirror: Some(local.clone()), ..Inner::clone(&remote.0) }))
    }

    /// How often a request is tried in all.
    pub fn with_attempts(mut self, attempts: u32) -> Self {
        if let Place::Remote(remote) = &mut Arc::make_mut(&mut self.0).place {
            remote.attempts = attempts.max(1);
        }
        self
    }

    /// How many requests were repeated, by all locations that come from the same `parse`.
    pub fn retries(&self) -> u64 {
        match self.place() {
            Place::Local(_) => 0,
            Place::Remote(remote) => remote.retries(),
        }
    }

    /// `relative` is a '/' path, taken as it is: the caller judges whether `..` may be in it.
    pub fn join(&self, relative: &str) -> Self {
        let relative = relative.trim_matches('/');
        Self(Arc::new(Inner {
            shown: child(&self.0.shown, relative),
            place: self.place().join(relative),
            mirror: self.mirror().map(|mirror| mirror.join(relative)),
        }))
    }

    /// `None` for the root of a file system or a bucket.
    pub fn parent(&self) -> Option<Self> {
        let place = self.place().parent()?;
        let shown = match self.0.shown.trim_end_matches('/').strip_suffix(self.name()) {
            Some("/") => "/".to_owned(),
            Some(folder) if folder.is_empty() || folder.ends_with('/') => {
                folder.strip_suffix('/').unwrap_or(folder).to_owned()
            }
            _ => parse::shown(&place.url()),
        };
        Some(Self(Arc::new(Inner { shown, place, mirror: self.mirror().and_then(Self::parent) })))
    }

    /// The last part of the path; empty at a root.
    pub fn name(&self) -> &str {
        self.place().name()
    }

    /// An absolute URL or path that parses to the same place.
    ///
    /// That of a web address keeps its password and query, so show the location itself instead.
    pub fn url(&self) -> String {
        self.place().url()
    }

    pub fn local_path(&self) -> Option<&Path> {
        match self.place() {
            Place::Local(path) => Some(path),
            Place::Remote(_) => None,
        }
    }

    /// `url` with this location's client and options, if it is in the same bucket or on that host.
    pub fn rebase(&self, url: &str) -> Option<Self> {
        Some(Self::new(parse::shown(url), parse::beside(self.place(), url)?))
    }

    /// `None` if there is no such file. A folder is not a file.
    pub async fn stat(&self) -> Result<Option<Stat>> {
        self.here(self.place().stat().await)
    }

    /// Visits every file below, in any order, by its relative '/' path.
    ///
    /// A folder for which `descend` is false is left out. A missing folder is an empty one.
    pub async fn list(
        &self,
        descend: &(dyn Fn(&str) -> bool + Sync),
        visit: &mut (dyn FnMut(&str, Stat) -> ControlFlow<()> + Send),
    ) -> Result<()> {
        self.here(self.place().list(descend, visit).await)
    }

    /// Like `list` of all folders, and quicker where they hold few files.
    pub async fn list_all(
        &self,
        visit: &mut (dyn FnMut(&str, Stat) -> ControlFlow<()> + Send),
    ) -> Result<()> {
        match self.place() {
            Place::Remote(remote) => self.here(remote.list_all(visit).await),
            Place::Local(_) => self.list(&|_| true, visit).await,
        }
    }

    /// The whole of a small file.
    pub async fn read(&self) -> Result<(Bytes, Stat)> {
        self.here(self.place().read().await)
    }

    /// Fails with `Changed` or `NotFound` if the file is no longer the version in `stat`.
    pub async fn read_range(&self, stat: Stat, range: Range<u64>) -> Result<Bytes> {
        self.here(check_range(&range, stat))?;
        self.here(self.place().read_range(stat, range).await)
    }

    /// Whether a range of this file, which has two bytes or more, costs only its own bytes.
    pub async fn has_ranges(&self) -> Result<bool> {
        let Place::Remote(remote) = self.place() else { return Ok(true) };
        self.here(remote.has_ranges().await)
    }

    /// Stores `parts`, one after the other, as one file. Missing folders are made.
    pub async fn put(&self, parts: Vec<Bytes>, condition: Condition) -> Result<Stat> {
        let stat = self.here(self.place().put(parts.clone(), condition).await)?;
        if let Some(mirror) = self.mirror() {
            mirror.here(mirror.place().put(parts, Condition::Any).await)?;
        }
        Ok(stat)
    }

    /// Like `put`, for a file of unknown size.
    pub fn upload(&self, condition: Condition) -> Upload {
        Upload::new(self, condition)
    }

    /// A missing file is not an error.
    pub async fn delete(&self) -> Result<()> {
        for copy in self.copies() {
            copy.here(copy.place().delete().await)?;
        }
        Ok(())
    }

    /// Removes the folder if it exists and is empty.
    pub async fn remove_folder(&self) -> Result<()> {
        for copy in self.copies() {
            copy.here(copy.place().remove_folder().await)?;
        }
        Ok(())
    }

    /// For blocking reads of the version in `stat`.
    pub fn open(&self, stat: Stat) -> Result<File> {
        File::open(self.clone(), stat)
    }

    pub(crate) fn place(&self) -> &Place {
        &self.0.place
    }

    pub(crate) fn mirror(&self) -> Option<&Self> {
        self.0.mirror.as_ref()
    }

    /// The mirror comes first, so that what is left of a failed delete is still listed.
    fn copies(&self) -> impl Iterator<Item = &Self> {
        self.mirror().into_iter().chain([self])
    }

    pub(crate) fn here<T>(&self, attempt: Attempt<T>) -> Result<T> {
        attempt.map_err(|fault| fault.at(self))
    }
}

pub(crate) fn check_range(range: &Range<u64>, Stat { size, .. }: Stat) -> Attempt<()> {
    if range.start <= range.end && range.end <= size {
        return Ok(());
    }
    Err(Fault::invalid(format!(
        "bytes {range:?} are not within its {size} bytes; the file may be cut short or damaged"
    )))
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.shown.is_empty() { "." } else { &self.0.shown })
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Location({self})")
    }
}
