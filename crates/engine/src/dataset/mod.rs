//! A lazy description of rows: a source, and operations on it.

mod batcher;
mod divide;
mod function;
mod iterate;
mod opening;
mod stages;
mod stream;

use std::sync::{Arc, Mutex, OnceLock};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use batcher::Batcher;
pub use function::{Argument, Batches, Caller, Function, Role};
pub use iterate::BatchIterator;
pub(crate) use stream::Request;
pub use stream::Stream;

use crate::exec::Split;
use crate::source::{Block, Files, Pipe, Provenance, ReadOptions, Scan, column_indices};
use crate::{Error, Monitor, Resources, Result};

/// Rows that do not come from files.
pub trait Producer: Send + Sync {
    fn open(&self) -> Result<Box<dyn Split<Block>>>;

    /// The user's code behind the rows, without which they cannot be had in another process.
    fn function(&self) -> Option<&dyn Function> {
        None
    }
}

impl Producer for Pipe {
    fn open(&self) -> Result<Box<dyn Split<Block>>> {
        Pipe::open(self)
    }
}

#[derive(Clone)]
pub enum Origin {
    Scan(Scan),
    Producer(Arc<dyn Producer>),
    Stage(Dataset, Operation),
}

#[derive(Clone)]
pub enum Operation {
    Select(Vec<String>),
    Limit(u64),
    Skip(u64),
    Apply(Arc<dyn Function>),
}

#[derive(Clone)]
pub struct Dataset(Arc<Node>);

struct Node {
    origin: Origin,
    resources: Resources,
    schema: OnceLock<SchemaRef>,
    settled: OnceLock<SchemaRef>,
    /// A run that was started to see its first rows, and that the next reader takes over.
    started: Mutex<Option<opening::Started>>,
}

impl Dataset {
    /// Lists the inputs, and reads none of their data.
    pub fn read(
        inputs: &[String],
        mut options: ReadOptions,
        resources: Resources,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        resources.check()?;
        if let Some(pipe) = Pipe::of(inputs, &options, resources)? {
            return Ok(Self::new(Origin::Producer(Arc::new(pipe)), resources));
        }
        let shared = options.manifest_dir.take();
        let provenance = Provenance::new(inputs, shared.as_deref(), &options.storage_options)?;
        let mut files = Files::list(inputs, options, monitor)?;
        files.manifest.provenance = provenance;
        Ok(Self::new(Origin::Scan(Scan::new(Arc::new(files))), resources))
    }

    /// The rows of a function whose role is [`Role::Source`].
    pub fn produced_by(function: Arc<dyn Function>, resources: Resources) -> Result<Self> {
        resources.check()?;
        Ok(Self::new(Origin::Producer(Arc::new(function)), resources))
    }

    pub fn new(origin: Origin, resources: Resources) -> Self {
        Self(Arc::new(Node {
            origin,
            resources,
            schema: OnceLock::new(),
            settled: OnceLock::new(),
            started: Mutex::default(),
        }))
    }

    pub fn origin(&self) -> &Origin {
        &self.0.origin
    }

    pub fn resources(&self) -> &Resources {
        &self.0.resources
    }

    /// The files beneath all operations.
    pub fn scan(&self) -> Option<&Scan> {
        match self.origin() {
            Origin::Scan(scan) => Some(scan),
            Origin::Producer(_) => None,
            Origin::Stage(parent, _) => parent.scan(),
        }
    }

    pub fn select(&self, columns: Vec<String>) -> Result<Self> {
        if columns.is_empty() {
            return Err(Error::usage("select at least one column"));
        }
        if let Some(twice) =
            columns.iter().enumerate().find(|(at, name)| columns[..*at].contains(name))
        {
            return Err(Error::usage(format!("column {:?} is selected twice", twice.1)));
        }
        Ok(match self.origin() {
            Origin::Scan(scan)
                if scan
                    .columns
                    .as_ref()
                    .is_none_or(|all| columns.iter().all(|name| all.contains(name))) =>
            {
                Self::new(
                    Origin::Scan(Scan { columns: Some(columns), ..scan.clone() }),
                    self.0.resources,
                )
            }
            Origin::Stage(parent, Operation::Limit(rows)) => parent.select(columns)?.limit(*rows),
            _ => self.then(Operation::Select(columns)),
        })
    }

    pub fn limit(&self, rows: u64) -> Self {
        self.then(Operation::Limit(rows))
    }

    pub fn skip(&self, rows: u64) -> Self {
        if rows == 0 { self.clone() } else { self.then(Operation::Skip(rows)) }
    }

    /// A [`Role::Reader`] takes the files of this dataset in place of its rows.
    pub fn apply(&self, function: Arc<dyn Function>) -> Self {
        self.then(Operation::Apply(function))
    }

    fn then(&self, operation: Operation) -> Self {
        Self::new(Origin::Stage(self.clone(), operation), self.0.resources)
    }

    pub fn schema(&self, monitor: &dyn Monitor) -> Result<SchemaRef> {
        if let Some(schema) = self.0.schema.get() {
            return Ok(schema.clone());
        }
        let schema = match self.origin() {
            Origin::Scan(scan) => scan.schema(self.resources(), monitor)?,
            Origin::Stage(parent, Operation::Limit(_) | Operation::Skip(_)) => {
                parent.schema(monitor)?
            }
            Origin::Stage(parent, Operation::Apply(function))
                if function.role() == Role::Filter =>
            {
                parent.schema(monitor)?
            }
            Origin::Producer(_) | Origin::Stage(_, Operation::Apply(_)) => {
                self.first_schema(monitor)?
            }
            Origin::Stage(parent, Operation::Select(names)) => {
                let schema = parent.schema(monitor)?;
                Arc::new(schema.project(&column_indices(&schema, names)?)?)
            }
        };
        Ok(self.0.schema.get_or_init(|| schema).clone())
    }

    /// The number of rows, if metadata tells it.
    pub(crate) fn known_count(&self, monitor: &dyn Monitor) -> Result<Option<u64>> {
        Ok(match self.origin() {
            Origin::Scan(scan) => {
                scan.survey(usize::MAX, self.resources(), monitor)?.map(|survey| survey.rows)
            }
            Origin::Producer(_) | Origin::Stage(_, Operation::Apply(_)) => None,
            Origin::Stage(parent, Operation::Skip(skipped)) => {
                parent.known_count(monitor)?.map(|rows| rows.saturating_sub(*skipped))
            }
            Origin::Stage(parent, Operation::Select(_)) => parent.known_count(monitor)?,
            Origin::Stage(parent, Operation::Limit(most)) => {
                parent.known_count(monitor)?.map(|rows| rows.min(*most))
            }
        })
    }

    pub fn count(&self, monitor: &dyn Monitor) -> Result<u64> {
        if let Some(rows) = self.known_count(monitor)? {
            return Ok(rows);
        }
        let mut stream = self.batches(monitor)?;
        while stream.next(monitor)?.is_some() {}
        Ok(stream.rows())
    }

    pub fn batches(&self, monitor: &dyn Monitor) -> Result<Stream<RecordBatch>> {
        self.stream(Request::reading(self.resources()), monitor, Ok)
    }

    /// Describes the rows, where reading them twice is sure to give the same: files, with no code
    /// of the user's. Credentials, threads and memory are no part of it.
    pub(crate) fn identity(&self) -> Option<String> {
        Some(match self.origin() {
            Origin::Scan(Scan { files, columns, span }) => {
                let options = ReadOptions {
                    storage_options: Default::default(),
                    format: Some(files.format),
                    ..files.options.clone()
                };
                serde_json::to_string(&(
                    files.manifest.digest().to_string(),
                    options,
                    columns,
                    span,
                ))
                .ok()?
            }
            Origin::Stage(parent, Operation::Select(names)) => {
                format!("{} select {names:?}", parent.identity()?)
            }
            Origin::Stage(parent, Operation::Limit(rows)) => {
                format!("{} limit {rows}", parent.identity()?)
            }
            _ => return None,
        })
    }

    /// The files, if every row is one of theirs as it is stored.
    pub(crate) fn unchanged_scan(&self) -> Option<&Scan> {
        match self.origin() {
            Origin::Stage(_, Operation::Apply(function)) if function.role() != Role::Filter => None,
            Origin::Stage(parent, _) => parent.unchanged_scan(),
            _ => self.scan(),
        }
    }

    /// Whether a row's place among the rows is not its place in its file.
    fn is_rearranged(&self) -> bool {
        match self.origin() {
            Origin::Stage(_, Operation::Apply(_) | Operation::Skip(_)) => true,
            Origin::Stage(parent, _) => parent.is_rearranged(),
            _ => false,
        }
    }

    /// Whether passes that run side by side would share the state of the user's code.
    pub(crate) fn has_shared_state(&self) -> bool {
        match self.origin() {
            Origin::Stage(_, Operation::Apply(function)) if function.role() == Role::Object => true,
            Origin::Stage(parent, _) => parent.has_shared_state(),
            _ => false,
        }
    }

    /// The schema, if it is known without a look at anything.
    pub fn known_schema(&self) -> Option<SchemaRef> {
        self.0.schema.get().cloned()
    }

    /// Whether [`Self::identity`] has an answer, without working it out.
    pub fn is_repeatable(&self) -> bool {
        match self.origin() {
            Origin::Scan(_) => true,
            Origin::Stage(parent, Operation::Select(_) | Operation::Limit(_)) => {
                parent.is_repeatable()
            }
            _ => false,
        }
    }
}
