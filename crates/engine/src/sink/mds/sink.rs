//! MDS as a sink.

use arrow_schema::{FieldRef, Schema, SchemaRef};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shardmill_mds::index::{ShardEntry, encode_schema};
use shardmill_mds::{Codec, MdsError, Samples, encode};
use shardmill_store::Location;
use shardmill_values::{indices_by_name, is_as_written, json_field};
use xxhash_rust::xxh3::xxh3_128;

use super::append::Base;
use super::columns::MdsColumns;
use super::commit::{Commit, Indexes, no_rows};
use super::folder::MdsFolder;
use super::options::MdsOptions;
use super::shard_writer::{Limits, MOST_UPLOADS, RowOrigin, ShardWriter};
use super::spill::LEAST_SEGMENT_BYTES;
use crate::column_info::ColumnInfo;
use crate::exec::Weigh;
use crate::job::{
    Address, FolderFormat, Job, JobOptions, Names, Output, Receipts, Report, Sink, Task, TaskWriter,
};
use crate::plan::{Dataset, Request, Stream};
use crate::source::index_file::IndexFile;
use crate::source::{AsWritten, Consumer, Format, Position, Scan, Totals, as_written};
use crate::{Error, Monitor, Resources, Result, Setting, message};

#[derive(Clone, Serialize, Deserialize)]
pub struct MdsSink {
    out: Address,
    pub(super) options: MdsOptions,
    pub(super) indexes: Indexes,
    /// Whether a dataset without rows is published, as `MDSWriter` does.
    pub(super) allows_empty: bool,
}

pub type MdsJob = Job<MdsSink>;

/// What the driver knows of rows that Spark or Ray Data make.
pub enum CallersRows {
    Batches {
        schema: SchemaRef,
        /// Whether the caller would find the columns with nulls, if the user asked to keep them.
        offers_to_keep: bool,
    },
    /// The first task with rows decides the encodings for all.
    Unknown,
    /// Tasks encode them, in the options' encodings.
    Samples,
}

impl MdsSink {
    pub fn new(out: Address, options: MdsOptions) -> Result<Self> {
        options.check()?;
        Ok(Self { out, options, indexes: Indexes::Root, allows_empty: false })
    }

    /// Claims the destination for a job whose tasks the caller schedules.
    pub fn open(
        self,
        rows: CallersRows,
        indexes: Indexes,
        options: JobOptions,
        monitor: &dyn Monitor,
    ) -> Result<MdsJob> {
        let columns = match rows {
            CallersRows::Batches { schema, offers_to_keep } => {
                let mut columns = MdsColumns { offers_to_keep, ..MdsColumns::of_schema(schema) };
                if let Some(base) = self.base(options.append, monitor)? {
                    columns = base.fit(columns, &self.options)?;
                }
                columns.encodings(&self.options).map(|_| (Some(columns), false))?
            }
            CallersRows::Unknown => (None, true),
            CallersRows::Samples => self.options.sample_layout().map(|_| (None, false))?,
        };
        Job::for_callers_rows(Self { indexes, ..self }, options, columns, false, monitor)
    }

    /// The dataset that an append adds to.
    fn base(&self, append: bool, monitor: &dyn Monitor) -> Result<Option<Base>> {
        let index = append.then(|| IndexFile::find(self.folder(), monitor)).transpose()?.flatten();
        index.map_or(Ok(None), |index| Base::read(&index, monitor))
    }

    /// The columns that rows of this schema get by default, if they hold no nulls.
    pub fn default_columns(schema: SchemaRef) -> Result<Vec<ColumnInfo>> {
        MdsColumns::of_schema(schema).describe(&MdsOptions::default())
    }

    /// The allowances for reading and for shards, and whether those are [`Limits::spills`].
    fn divide(&self, resources: &Resources, codec: Option<Codec>) -> Result<(usize, usize, bool)> {
        let shard = self.options.shard_size.map_or(0, |size| size.bytes());
        let packing = codec.map_or(0, |codec| codec.working_memory(shard) * resources.threads());
        let fits = self.options.shard_size.is_some() && resources.holds(shard + packing);
        let segment = shard.min(LEAST_SEGMENT_BYTES);
        // The default budget grows to a job's floor. Where the codec alone is past it, little is saved.
        let helps = resources.memory.is_some() || resources.holds(segment + packing);
        let spills = !fits && helps && self.folder().local_path().is_some();
        let held = if spills { segment } else { shard };
        let or_else = message![", or a smaller ", Setting::ShardSize];
        let (reading, writing) = resources.divide(held + packing, or_else)?;
        Ok((reading, writing - packing, spills))
    }
}

impl MdsJob {
    pub fn options(&self) -> &MdsOptions {
        &self.sink.options
    }
}

impl Sink for MdsSink {
    type Columns = MdsColumns;
    type Entry = ShardEntry;

    const FORMAT: &'static dyn FolderFormat = &MdsFolder;

    fn folder(&self) -> &Location {
        self.out.location()
    }

    fn as_written(&self) -> Option<AsWritten> {
        let encoded = self.options.mapping.encodings.iter().filter(|(_, name)| *name != "json");
        let except = encoded.map(|(column, _)| column).chain(self.options.mapping.fill.keys());
        Some(AsWritten {
            consumer: Consumer::Mds,
            except: except.cloned().collect(),
            always: Vec::new(),
        })
    }

    fn fingerprint(&self, _: &Dataset) -> Result<Option<Value>> {
        let MdsOptions { compression, shard_size, mapping, .. } = &self.options;
        let hashes = Vec::from_iter(self.options.parsed_hashes()?.iter().map(|hash| hash.name()));
        let codec = self.options.codec()?.and(compression.as_ref());
        Ok(Some(json!(["mds", codec, hashes, shard_size, mapping])))
    }

    fn first_release_identity(
        &self,
        plan: &dyn Fn() -> Result<MdsColumns>,
        rows: &str,
        tasks: usize,
    ) -> Result<Option<String>> {
        let (_, layout) = plan()?.encodings(&self.options)?;
        let facts =
            ("0.1.0", rows, String::from_utf8_lossy(layout.config()), &self.options.mapping, tasks);
        Ok(Some(format!("{:032x}", xxh3_128(&serde_json::to_vec(&facts)?))))
    }

    fn check(&self, dataset: &Dataset, _: &JobOptions, _: &dyn Monitor) -> Result<()> {
        self.divide(dataset.resources(), self.options.codec()?)?;
        let out = self.folder();
        let is_input = |scan: &Scan| {
            scan.files.format != Format::Mds && scan.files.manifest.folders().contains(&out.url())
        };
        if dataset.scan().is_some_and(is_input) {
            return Err(Error::usage(format!(
                "{out} is the input, and a dataset there would hide its files; choose another output"
            )));
        }
        Ok(())
    }

    fn plan(&self, dataset: &Dataset, append: bool, monitor: &dyn Monitor) -> Result<MdsColumns> {
        let base = self.base(append, monitor)?;
        let columns = MdsColumns::of(dataset, &self.options, monitor)?;
        let columns = match base {
            Some(base) => base.fit(columns, &self.options)?,
            None if columns.schema.fields().is_empty() => return Err(no_rows()),
            None => columns,
        };
        if !columns.schema.fields().is_empty() {
            let (plan, _) = columns.encodings(&self.options)?;
            // The path beside an image is commonly null, and no reason to drop or fill rows.
            let own = indices_by_name(columns.schema.fields());
            for name in plan.widened().iter().filter(|name| own.contains_key(name.as_str())) {
                monitor.warn(message![
                    "column {name:?} holds nulls, so it is stored as json; pass ",
                    Setting::Fill(name.clone()),
                    " or ",
                    Setting::DropNulls,
                    " for its usual encoding"
                ]);
            }
        }
        Ok(columns)
    }

    fn describe(&self, columns: &MdsColumns) -> Result<Vec<ColumnInfo>> {
        columns.describe(&self.options)
    }

    fn writer(
        &self,
        columns: &MdsColumns,
        dataset: &Dataset,
        from: Position,
        monitor: &dyn Monitor,
    ) -> Result<TaskWriter<ShardEntry>> {
        // Only an append of no rows gets here without columns.
        if columns.schema.fields().is_empty() {
            return Ok(Box::new(|_, _| Ok(Totals::default())));
        }
        let (plan, layout) = columns.encodings(&self.options)?;
        let (reading, bytes, spills) = self.divide(dataset.resources(), layout.codec())?;
        let (schema, usual) = (Some(columns.schema.clone()), Request::reading(dataset.resources()));
        let limits = Limits { pool: usual.pool.clone(), bytes, uploads: MOST_UPLOADS, spills };
        let request = Request { bytes: reading, from, views: true, schema, ..usual };
        // Bad rows are those that do not fit the columns that the job began with.
        let typed = dataset.scan().filter(|scan| {
            scan.files.skips_json()
                && dataset.plan().is_native()
                && !columns.schema.fields().iter().any(|field| is_as_written(field))
        });
        let typed = typed.map(|_| dataset.as_written(Consumer::Arrow));
        let mut stream =
            typed.as_ref().unwrap_or(dataset).stream(request, monitor, move |batch| {
                Ok(Encoded(encode(&plan, &batch), as_written::unfit_columns(&batch)?))
            })?;
        Ok(Box::new(move |task, monitor| {
            let mut shards = ShardWriter::new(layout, limits);
            let written = write_all(&mut stream, &mut shards, task, monitor);
            written.inspect_err(|error| shards.stop(task, error, monitor))?;
            // Rows that were dropped for their nulls count as skipped.
            let mut totals = stream.totals();
            totals.skipped_rows += stream.rows().saturating_sub(task.report().rows);
            Ok(totals)
        }))
    }

    fn publish(
        &self,
        output: &Output,
        columns: Option<&MdsColumns>,
        receipts: Receipts<ShardEntry>,
        monitor: &dyn Monitor,
    ) -> Result<(Report, Names)> {
        let columns = columns.filter(|columns| !columns.schema.fields().is_empty());
        let plan = columns.map(|columns| columns.encodings(&self.options)).transpose()?;
        let schema = plan.map(|(plan, _)| encode_schema(&with_types(plan.stored_schema())));
        let Self { indexes, allows_empty, .. } = *self;
        Commit { output, indexes, allows_empty, schema }.run(receipts, monitor)
    }
}

/// Columns that are stored as they were written are read back in their types, as the input was.
fn with_types(schema: &Schema) -> Schema {
    let stored = |field: &FieldRef| match as_written::typed_field(field) {
        Some(typed) if as_written::is_stored_as_written(&typed) => typed.into(),
        Some(_) => json_field(field.name()).into(),
        None => field.clone(),
    };
    Schema::new_with_metadata(
        Vec::from_iter(schema.fields().iter().map(stored)),
        schema.metadata().clone(),
    )
}

/// A block's samples, and its [`as_written::unfit_columns`]. An error stays with its block until
/// the consumer, who knows the row's number, gets to it.
struct Encoded(Result<Samples, MdsError>, Vec<String>);

impl Weigh for Encoded {
    fn weight(&self) -> usize {
        self.0.as_ref().map_or(0, Samples::weight)
    }
}

impl RowOrigin for Stream<Encoded> {
    fn position(&self, row: usize) -> Option<Position> {
        Some(self.position(row))
    }

    fn with_place(&self, error: MdsError) -> Error {
        let row = error.row;
        self.with_place(error.into(), row)
    }
}

fn write_all(
    stream: &mut Stream<Encoded>,
    shards: &mut ShardWriter,
    task: &mut Task<ShardEntry>,
    monitor: &dyn Monitor,
) -> Result<()> {
    while let Some(Encoded(samples, unfit_columns)) = stream.next(monitor)? {
        shards.unfit_columns.extend(unfit_columns);
        let samples = samples.map_err(|error| RowOrigin::with_place(stream, error))?;
        let is_written = |sample: &usize| samples.row(*sample) < stream.rows_to_drop();
        let first = (0..samples.count()).take_while(is_written).count();
        shards.push(task, (samples, first), stream, monitor)?;
    }
    shards.finish(task, monitor)
}
