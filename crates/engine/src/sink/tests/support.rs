//! Sinks and executors to choose from, and what a reader finds in a destination.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use shardmill_mds::index::{self, FILE_NAME};
use shardmill_store::{Location, Options};

use crate::job::{Address, Cluster, Executor, JobOptions, Outcomes, Part, UNPARSED_ROOT};
use crate::sink::file::{Destination, FileFormat, FileOptions};
use crate::sink::mds::MdsOptions;
use crate::sink::{Target, run_task};
use crate::{Dataset, Error, ErrorKind, Monitor, Report, Resources, Result, Size};

pub type Files = BTreeMap<String, Bytes>;

const ONE_FILE: &str = "all";
pub const PARTS: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Mds,
    Parts(FileFormat),
    File(FileFormat),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mode {
    Local,
    Cluster,
    /// The parts of a job array, the last first.
    Array,
}

impl Kind {
    /// `size` is that of a shard or a part.
    pub fn target(self, out: &Location, size: u64, job: JobOptions) -> Result<Target> {
        let (size, storage) = (Some(Size(size)), Options::new());
        let (format, max_file_size, out) = match self {
            Self::Mds => {
                let options = MdsOptions { shard_size: size, ..Default::default() };
                return Target::mds(Address::of(out.clone(), &storage), options, job);
            }
            Self::Parts(format) => (Some(format), size, out.clone()),
            Self::File(format) => (Some(format), None, out.join(ONE_FILE)),
        };
        let options = FileOptions { format, max_file_size, ..Default::default() };
        Target::file(Destination::Store(out), &storage, &options, job)
    }

    /// The files that a reader would take the rows from, if there is a finished output.
    pub fn published(self, files: &Files) -> Result<Option<Vec<Bytes>>, String> {
        match self {
            Self::File(_) => Ok(files.get(ONE_FILE).map(|file| vec![file.clone()])),
            Self::Parts(_) => {
                let parts = files.iter().filter(|(name, _)| name.starts_with("part-"));
                Ok(files.get("_SUCCESS").map(|_| parts.map(|part| part.1.clone()).collect()))
            }
            Self::Mds => {
                let (Some(text), mut shards) = (files.get(FILE_NAME), Vec::new()) else {
                    return Ok(None);
                };
                let read = index::read(&text[..], |entry| {
                    files.get(&entry.stored().basename).map(|it| shards.push(it.clone())).ok_or(())
                });
                read.map(|_| Some(shards)).map_err(|_| format!("broken: {:?}", files.keys()))
            }
        }
    }
}

/// A way to write.
#[derive(Debug, Clone, Copy)]
pub struct Setup {
    pub kind: Kind,
    pub mode: Mode,
    pub file_size: u64,
    pub task_bytes: u64,
}

impl Setup {
    pub fn write(
        &self,
        rows: &Dataset,
        out: &Location,
        job: JobOptions,
        monitor: &dyn Monitor,
    ) -> Result<Report> {
        let write = |job, executor| {
            self.kind.target(out, self.file_size, job)?.write(rows, executor, monitor)
        };
        match self.mode {
            Mode::Local => write(job, Executor::Local),
            Mode::Cluster => {
                UNPARSED_ROOT.set(Some(out.clone()));
                write(job, Executor::Cluster(&InTurn::new(self.task_bytes)))
            }
            Mode::Array => {
                let part = |index| JobOptions { part: Some(Part { index, count: PARTS }), ..job };
                let mut outcome = Ok(Report::default());
                // A part's failure stops no other, and stands unless a later one publishes.
                for index in (0..PARTS).rev() {
                    outcome = match write(part(index), Executor::Local) {
                        Ok(waiting) if !waiting.missing_parts.is_empty() => {
                            outcome.and(Ok(waiting))
                        }
                        published_or_failed => published_or_failed,
                    };
                }
                outcome
            }
        }
    }
}

/// Runs tasks one after another, through their descriptions.
#[derive(Default)]
pub struct InTurn {
    pub task_bytes: u64,
    pub fails_at: Option<usize>,
    /// That of the workers.
    pub memory: Option<Size>,
    pub asked: Mutex<Vec<usize>>,
}

impl InTurn {
    pub fn new(task_bytes: u64) -> Self {
        Self { task_bytes, ..Self::default() }
    }
}

impl Cluster for InTurn {
    fn task_bytes(&self) -> u64 {
        self.task_bytes
    }

    fn start(&self, dataset: &Dataset, job: String, tasks: Vec<usize>) -> Result<Outcomes> {
        let resources = Resources { memory: self.memory, ..*dataset.resources() };
        let (dataset, fails_at) =
            (Dataset::of_plan(dataset.plan().clone(), resources), self.fails_at);
        *self.asked.lock().unwrap() = tasks.clone();
        Ok(Box::new(tasks.into_iter().map(move |task| match fails_at == Some(task) {
            true => Err(Error::new(ErrorKind::Store, "the node is lost")),
            false => run_task(&job, task, &dataset, &()).map(Some),
        })))
    }
}

pub fn read(path: &Path) -> Dataset {
    let resources = Resources { threads: Some(1), memory: None };
    Dataset::read(&[path.display().to_string()], Default::default(), resources, &()).unwrap()
}

pub fn save_parquet(path: &Path, batch: &RecordBatch, group_rows: usize) {
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(group_rows));
    let file = std::fs::File::create(path).unwrap();
    let mut writer = ArrowWriter::try_new(file, batch.schema(), Some(properties.build())).unwrap();
    writer.write(batch).unwrap();
    writer.close().unwrap();
}

/// Files of `rows` rows, with ids that count from `first`.
pub fn counting(folder: &Path, first: i64, files: i64, rows: i64) -> Dataset {
    std::fs::create_dir_all(folder).unwrap();
    for file in 0..files {
        let ids = Int64Array::from_iter_values((0..rows).map(|row| first + rows * file + row));
        let batch = RecordBatch::try_from_iter([("id", Arc::new(ids) as ArrayRef)]).unwrap();
        save_parquet(&folder.join(format!("{file}.parquet")), &batch, rows as usize);
    }
    read(folder)
}
