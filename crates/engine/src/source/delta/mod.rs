//! Delta tables as input. The manifest's files are those that a version of the log names.

mod reader;

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use serde::{Deserialize, Serialize};
use shardmill_delta::{Columns, DataFile, DataPath, DeletionVector, DeltaError, Table};
use shardmill_store::{Location, Options, Stat};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

pub(super) use reader::DeltaReader;

use super::listing::{Glob, TablePart};
use super::manifest::{Manifest, ManifestBuilder};
use super::natural;
use super::path_columns::{NULL_FOLDER, partitions};
use crate::exec::{guard, wait};
use crate::{Error, ErrorKind, Monitor, Result, Setting, message};

/// An input at the version that was opened, as a handle carries it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Pinned {
    root: String,
    folders: String,
    pattern: Option<String>,
    version: u64,
}

impl Pinned {
    pub fn part(&self, options: &Options) -> Result<(TablePart, Option<u64>)> {
        let Self { root, folders, pattern, version } = self.clone();
        Ok((TablePart { root: Location::parse(&root, options)?, folders, pattern }, Some(version)))
    }
}

struct Input {
    part: TablePart,
    version: u64,
    columns: Columns,
}

/// What the files of one partition of one input share.
struct Partition {
    input: usize,
    values: Vec<Option<String>>,
}

/// What the logs say about the manifest's files, by their indices.
#[derive(Default)]
pub(crate) struct Tables {
    inputs: Vec<Input>,
    partitions: Vec<Partition>,
    partition_of: Vec<u32>,
    deletions: HashMap<usize, Arc<DeletionVector>>,
}

impl Tables {
    /// Reads each part at its version, or else at the newest.
    pub(super) fn open(
        parts: Vec<(TablePart, Option<u64>)>,
        natural_order: bool,
        monitor: &dyn Monitor,
    ) -> Result<(Manifest, Self)> {
        let read = move || {
            let (mut manifest, mut tables) = (ManifestBuilder::default(), Self::default());
            for (part, version) in parts {
                // Parts of one table share its version, whatever is committed meanwhile.
                let earlier = tables.inputs.iter().find(|it| it.part.root.url() == part.root.url());
                let (version, root) = (version.or(earlier.map(|it| it.version)), part.root.clone());
                guard(|| tables.add(part, version, natural_order, &mut manifest))
                    .map_err(|error| error.at(&root))?;
            }
            Ok((manifest.finish(), tables))
        };
        // The kernel blocks, so it gets a thread, and this one stays open to an interrupt.
        let read = wait(monitor, shardmill_store::runtime().spawn_blocking(read))?;
        read.map_err(|error| Error::new(ErrorKind::Internal, error))?
    }

    fn add(
        &mut self,
        part: TablePart,
        version: Option<u64>,
        natural_order: bool,
        manifest: &mut ManifestBuilder,
    ) -> Result<()> {
        let table =
            Table::open(&part.root, version).map_err(|it| unavailable(&part, version, it))?;
        let (columns, version) = (table.columns()?, table.version());
        let (seed, input) = (xxh3_64(columns.fingerprint().as_bytes()), self.inputs.len());
        let (is_named, mut known, mut files) =
            (filter(&part, &columns)?, HashMap::new(), Vec::new());
        table.files(&columns, |file| {
            if !is_named(&file) {
                return;
            }
            let DataFile { path, size, modified, partition: values, deletions } = file;
            // Whatever changes the file's rows changes its version, and so a job's identity.
            let facts = (modified, &values, deletions.as_ref().map(DeletionVector::id));
            let facts = serde_json::to_vec(&facts).unwrap_or_default();
            let stat = Stat { size, version: xxh3_64_with_seed(&facts, seed) };
            let partition = *known.entry(values).or_insert_with_key(|values| {
                self.partitions.push(Partition { input, values: values.clone() });
                self.partitions.len() as u32 - 1
            });
            let (name, elsewhere) = match path {
                DataPath::Relative(name) => (name, None),
                DataPath::Absolute(file) => (file.url(), Some(file)),
            };
            files.push((name, elsewhere, stat, partition, deletions.map(Arc::new)));
        })?;
        if files.is_empty() && (part.pattern.is_some() || !part.folders.is_empty()) {
            let (root, named) = (&part.root, part.below());
            let cause =
                format!("version {version} of the Delta table {root} has no files in {named}");
            return Err(Error::new(ErrorKind::NotFound, format!("{cause}; check the path")));
        }
        files.sort_unstable_by(|(a, a_elsewhere, ..), (b, b_elsewhere, ..)| {
            let by_name = if natural_order { natural::compare(a, b) } else { a.cmp(b) };
            a_elsewhere.is_some().cmp(&b_elsewhere.is_some()).then(by_name)
        });
        manifest.enter(part.root.clone());
        for (name, elsewhere, stat, partition, deletions) in files {
            self.deletions.extend(deletions.map(|it| (manifest.count(), it)));
            self.partition_of.push(partition);
            match elsewhere {
                Some(file) => manifest.push_named(&file, stat),
                None => manifest.push(&name, stat),
            }
        }
        drop(is_named);
        self.inputs.push(Input { part, version, columns });
        Ok(())
    }

    pub(super) fn pinned(&self) -> Vec<Pinned> {
        let pinned = |Input { part, version, .. }: &Input| {
            let TablePart { root, folders, pattern } = part.clone();
            Pinned { root: root.url(), folders, pattern, version: *version }
        };
        self.inputs.iter().map(pinned).collect()
    }

    /// One for each input.
    pub fn versions(&self) -> Vec<u64> {
        self.inputs.iter().map(|input| input.version).collect()
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = TablePart> {
        self.inputs.iter().map(|input| input.part.clone())
    }

    pub(super) fn schemas(&self) -> impl Iterator<Item = (&Location, &SchemaRef)> {
        self.inputs.iter().map(|input| (&input.part.root, input.columns.schema()))
    }

    pub(super) fn deletions(&self, file: usize) -> Option<Arc<DeletionVector>> {
        self.deletions.get(&file).cloned()
    }

    /// Whether the files hold the tables' rows, and only those, under the tables' names.
    pub(super) fn are_stored_as_they_are(&self) -> bool {
        self.deletions.is_empty()
            && self.inputs.iter().all(|it| it.columns.are_stored_as_they_are())
    }

    /// The columns of a file's table, and the file's partition values.
    fn of_file(&self, file: usize) -> (&Columns, &[Option<String>]) {
        let Partition { input, values } = &self.partitions[self.partition_of[file] as usize];
        (&self.inputs[*input].columns, values)
    }
}

fn unavailable(part: &TablePart, version: Option<u64>, error: DeltaError) -> Error {
    let newest = || Table::open(&part.root, None).ok().map(|table| table.version());
    match (version, &error) {
        (Some(version), DeltaError::Log(_)) if let Some(newest) = newest() => {
            let cause = match version > newest {
                true => format!("the Delta table {} has no version {version}", part.root),
                false => format!("the log of {} no longer gives version {version}", part.root),
            };
            let remedy = message!["the newest is ", Setting::DeltaVersion(Some(newest))];
            Error::new(ErrorKind::NotFound, message!["{cause}; ", remedy])
        }
        _ => error.into(),
    }
}

/// Whether a file is in the part. A partition is known by its values, since its files may lie in
/// any folder.
fn filter<'a>(
    part: &'a TablePart,
    columns: &Columns,
) -> Result<impl Fn(&DataFile) -> bool + use<'a>> {
    let names = columns.partition_names().to_vec();
    let wanted = partitions(&part.folders)
        .map(|(name, value)| Some((names.iter().position(|known| *known == name)?, value)));
    let wanted = wanted.collect::<Option<Vec<_>>>();
    let glob = part.pattern.as_deref().map(Glob::new).transpose()?;
    Ok(move |file: &DataFile| {
        let (path, below) = match &file.path {
            DataPath::Relative(path) => (&**path, path.strip_prefix(&part.folders)),
            DataPath::Absolute(file) => (file.name(), None),
        };
        let wanted = wanted.as_ref().filter(|wanted| {
            wanted.iter().all(|(at, value)| file.partition[*at].as_deref() == value.as_deref())
        });
        let Some(glob) = &glob else { return wanted.is_some() || below.is_some() };
        // The path that the file would have below the named folders, if it lay in its partition's.
        let usual = |wanted: &Vec<(usize, _)>| {
            let others = (0..names.len()).filter(|at| wanted.iter().all(|named| named.0 != *at));
            let value = |at: usize| {
                file.partition[at].as_deref().unwrap_or(NULL_FOLDER).replace('/', "%2F")
            };
            let folders =
                String::from_iter(others.map(|at| format!("{}={}/", names[at], value(at))));
            folders + path.rsplit('/').next().unwrap_or(path)
        };
        below.is_some_and(|path| glob.admits(path, true))
            || wanted.is_some_and(|wanted| glob.admits(&usual(wanted), true))
    })
}
