//! Walks a folder on several threads.

use std::fs::{self, DirEntry, Metadata, ReadDir};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::{is_missing, stat_of};
use crate::error::{Attempt, Fault};
use crate::process::Task;
use crate::{Descend, Stat, Visit, child};

/// More than the cores, because on a mount each step mostly waits.
const THREADS: usize = 16;
/// The allocator keeps what each thread has once held, so a step takes few entries.
const BATCH: usize = 128;

struct Folder {
    path: PathBuf,
    relative: String,
    /// Device and inode.
    id: (u64, u64),
    parent: Option<Arc<Folder>>,
}

enum Step {
    Open(Arc<Folder>),
    Read(Arc<Folder>, ReadDir),
    Describe(Arc<Folder>, Vec<DirEntry>),
}

#[derive(Default)]
struct Found {
    files: Vec<(String, Stat)>,
    next: Vec<Step>,
}

pub(crate) async fn list(path: &Path, descend: Descend<'_>, visit: Visit<'_>) -> Attempt<()> {
    let path = path.to_owned();
    let mut running = FuturesUnordered::new();
    running.push(Task::blocking(move || start(path)).join());
    // Last in, first out keeps few folders open and few entries waiting.
    let mut waiting = Vec::new();
    while let Some(found) = running.next().await {
        let Found { files, next } = found?;
        let wanted =
            |step: &Step| !matches!(step, Step::Open(folder) if !descend(&folder.relative));
        for step in next.into_iter().filter(wanted) {
            // More of a wide folder is read only once what it has given is done.
            let at = if matches!(step, Step::Read(..)) { 0 } else { waiting.len() };
            waiting.insert(at, step);
        }
        while running.len() < THREADS
            && let Some(step) = waiting.pop()
        {
            running.push(Task::blocking(move || step.run()).join());
        }
        if files.iter().any(|(name, stat)| visit(name, *stat).is_break()) {
            break;
        }
    }
    Ok(())
}

fn start(path: PathBuf) -> Attempt<Found> {
    let id = match fs::metadata(&path) {
        Err(error) if is_missing(&error) => return Ok(Found::default()),
        metadata => id_of(&metadata?),
    };
    Step::Open(Arc::new(Folder { path, relative: String::new(), id, parent: None })).run()
}

impl Step {
    fn run(self) -> Attempt<Found> {
        match self {
            Self::Open(folder) => match fs::read_dir(&folder.path) {
                Ok(entries) => Self::Read(folder, entries).run(),
                Err(error) if is_missing(&error) => Ok(Found::default()),
                Err(error) => Err(inside(&folder.relative, error)),
            },
            Self::Read(folder, mut entries) => {
                let batch: io::Result<Vec<_>> = entries.by_ref().take(BATCH).collect();
                let batch = batch.map_err(|error| inside(&folder.relative, error))?;
                if batch.len() < BATCH {
                    return describe(&folder, batch);
                }
                let next = vec![Self::Read(folder.clone(), entries), Self::Describe(folder, batch)];
                Ok(Found { files: Vec::new(), next })
            }
            Self::Describe(folder, batch) => describe(&folder, batch),
        }
    }
}

fn describe(folder: &Arc<Folder>, batch: Vec<DirEntry>) -> Attempt<Found> {
    let mut found = Found::default();
    for entry in batch {
        let name = entry.file_name();
        let relative = child(&folder.relative, &name.to_string_lossy());
        if name.to_str().is_none() {
            return Err(Fault::invalid(format!("the name of {relative} is not UTF-8; rename it")));
        }
        let metadata = match follow(&entry) {
            Ok(metadata) => metadata,
            Err(error) if is_missing(&error) || error.raw_os_error() == Some(libc::ELOOP) => {
                continue;
            }
            Err(error) => return Err(inside(&relative, error)),
        };
        let id = id_of(&metadata);
        if metadata.is_file() || metadata.is_symlink() {
            found.files.push((relative, stat_of(&metadata)));
        } else if metadata.is_dir() && !folder.is_within(id) {
            let parent = Some(folder.clone());
            found.next.push(Step::Open(Arc::new(Folder {
                path: entry.path(),
                relative,
                id,
                parent,
            })));
        }
    }
    Ok(found)
}

/// A broken link stands for itself, so that reading it fails and its rows are not quietly missed.
fn follow(entry: &DirEntry) -> io::Result<Metadata> {
    let metadata = entry.metadata()?;
    if !metadata.is_symlink() {
        return Ok(metadata);
    }
    fs::metadata(entry.path())
        .or_else(|error| if is_missing(&error) { Ok(metadata) } else { Err(error) })
}

impl Folder {
    fn is_within(&self, id: (u64, u64)) -> bool {
        // Some mounts give every folder the inode 0.
        id.1 != 0
            && std::iter::successors(Some(self), |folder| folder.parent.as_deref())
                .any(|folder| folder.id == id)
    }
}

fn id_of(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

fn inside(relative: &str, error: io::Error) -> Fault {
    let fault = Fault::from(error);
    match relative {
        "" => fault,
        _ => Fault { cause: format!("cannot list {relative}: {}", fault.cause), ..fault },
    }
}
