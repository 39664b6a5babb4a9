//! Megatron's pair as a sink. One process writes it in one go. A job that is resumed or divided
//! first writes segments, each some rows' tokens and then their lengths, which the commit joins.

use arrow_array::{Array, RecordBatch};
use arrow_schema::{DataType, Field};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shardmill_store::{Condition, Location, Stat};
use shardmill_tokens::{LENGTHS, TOKENS};
use shardmill_values::{ListRows, cast_exact, list_item};

use super::folder::{DONE, Done, MegatronFolder, job_folder};
use super::pair::{Found, Pair, TYPES, files};
use crate::column_info::ColumnInfo;
use crate::exec::{BLOCK_BYTES, Weigh, wait};
use crate::job::{
    Address, Existing, FolderFormat, JobOptions, Names, Output, Receipts, SweepScope,
};
use crate::job::{Report, Sink, Task, TaskWriter, clean, write_record};
use crate::plan::{Dataset, Request, Stream};
use crate::sink::file::FileEntry;
use crate::source::{AsWritten, Position};
use crate::{Error, ErrorKind, Monitor, Result, Setting, message};

const SEGMENT_BYTES: usize = 32 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::sink) struct MegatronSink {
    prefix: Address,
    folder: Address,
    overwrite: bool,
    resumes: bool,
}

/// The tokens of some rows, and where each row ends in them.
struct Sequences(Bytes, Vec<usize>);

impl Weigh for Sequences {
    fn weight(&self) -> usize {
        self.0.len() + 8 * self.1.len()
    }
}

/// The type of a code, and the bytes of one token.
fn type_of(code: u8) -> (DataType, usize) {
    let data_type = TYPES.into_iter().find(|it| it.0 == code).map_or(DataType::Int32, |it| it.1);
    (data_type.clone(), data_type.primitive_width().unwrap_or(4))
}

fn sequences(batch: &RecordBatch, code: u8) -> Result<Sequences> {
    let (item, width) = type_of(code);
    let refused =
        |cause: &dyn std::fmt::Display| Error::data(format!("column {TOKENS:?}: {cause}"));
    if batch.num_rows() == 0 {
        return Ok(Sequences(Bytes::new(), vec![0]));
    }
    let column = batch.column_by_name(TOKENS).ok_or_else(|| refused(&"some batches lack it"))?;
    let column =
        cast_exact(column, &DataType::new_list(item, true)).map_err(|error| refused(&error))?;
    let rows = ListRows::of(&column).ok_or_else(|| refused(&"it holds no lists"))?;
    let span = rows.span(0..column.len());
    let values = rows.values.slice(span.start, span.len()).into_data();
    if column.null_count() + values.null_count() > 0 {
        return Err(refused(&"Megatron's format has no nulls; filter such rows out"));
    }
    let bytes =
        values.buffers()[0].slice_with_length(values.offset() * width, values.len() * width);
    let ends = (0..column.len()).map(|row| rows.range(row).end - span.start);
    Ok(Sequences(bytes.into(), [0].into_iter().chain(ends).collect()))
}

fn start(
    code: u8,
    dataset: &Dataset,
    from: Position,
    monitor: &dyn Monitor,
) -> Result<Stream<Sequences>> {
    let (bytes, _) = dataset.resources().divide(0, Default::default())?;
    let request = Request { bytes, from, views: true, ..Request::reading(dataset.resources()) };
    dataset.stream(request, monitor, move |batch| sequences(&batch, code))
}

impl MegatronSink {
    pub fn new(url: &str, storage: &shardmill_store::Options, job: &JobOptions) -> Result<Self> {
        let prefix = Address::parse(
            url.strip_suffix(".bin").or(url.strip_suffix(".idx")).unwrap_or(url),
            storage,
        )?;
        let folder = job_folder(prefix.location()).filter(|_| !url.ends_with('/'));
        let folder = folder.ok_or_else(|| {
            Error::usage(format!(
                "{} is a folder; add the files' name, without .bin",
                prefix.location()
            ))
        })?;
        if job.append {
            return Err(Error::usage(message![
                Setting::Append,
                " adds only to an MDS dataset; write another pair"
            ]));
        }
        let (overwrite, resumes) = (job.existing == Existing::Overwrite, job.resumes());
        Ok(Self { prefix, folder: Address::of(folder, storage), overwrite, resumes })
    }
}

fn store_segment(
    task: &mut Task<FileEntry>,
    mut parts: Vec<Bytes>,
    lengths: Vec<u8>,
    next: Option<Position>,
) -> Result<()> {
    let (number, rows) = (task.entries.len(), lengths.len() as u64 / 4);
    let name = format!("{}/segment-{number:06}", task.attempt.name());
    parts.push(lengths.into());
    task.output.check_open(&())?;
    let bytes = wait(&(), task.begin_file(&name).put(parts, Condition::Any))??.size;
    let recorded = task.checkpoint(number, next)(FileEntry { name, bytes, rows });
    task.entries.push(wait(&(), recorded)??);
    Ok(())
}

impl Sink for MegatronSink {
    /// Megatron's code for the type of the tokens.
    type Columns = u8;
    type Entry = FileEntry;

    const FORMAT: &'static dyn FolderFormat = &MegatronFolder;

    fn folder(&self) -> &Location {
        self.folder.location()
    }

    fn as_written(&self) -> Option<AsWritten> {
        None
    }

    fn fingerprint(&self, _: &Dataset) -> Result<Option<Value>> {
        Ok(Some(json!(["megatron"])))
    }

    fn check(&self, _: &Dataset, _: &JobOptions, monitor: &dyn Monitor) -> Result<()> {
        let found = Self::FORMAT.inspect(self.folder(), monitor)?;
        if found.is_claimed && !self.resumes && !self.overwrite {
            let cause = format!(
                "{} belongs to a job that is running or was stopped",
                self.prefix.location()
            );
            let remedy = message![
                "pass ",
                Setting::Resume,
                " or ",
                Setting::Overwrite,
                ", or run shardmill clean"
            ];
            return Err(Error::new(ErrorKind::Exists, message![cause, "; ", remedy]));
        }
        let is_known = self.resumes && (found.is_claimed || found.index.is_some());
        for file in files(self.prefix.location())?.iter().filter(|_| !self.overwrite && !is_known) {
            if wait(monitor, file.stat())??.is_some() {
                let message =
                    message!["{file} already exists; pass ", Setting::Overwrite, " to replace it"];
                return Err(Error::new(ErrorKind::Exists, message));
            }
        }
        Ok(())
    }

    fn plan(&self, dataset: &Dataset, _: bool, monitor: &dyn Monitor) -> Result<u8> {
        let schema = dataset.settled_schema(monitor)?;
        let item =
            schema.field_with_name(TOKENS).ok().and_then(|field| list_item(field.data_type()));
        let item = item.map(|item| item.data_type()).filter(|item| item.is_integer()).ok_or_else(|| {
            Error::usage(message!["Megatron's format takes a column {TOKENS:?} of lists of integers; make it with ", Setting::Tokenize])
        })?;
        let others = schema
            .fields()
            .iter()
            .map(|field| field.name())
            .filter(|name| ![TOKENS, LENGTHS].contains(&name.as_str()));
        if let others @ [_, ..] = &Vec::from_iter(others.take(10))[..] {
            monitor.warn(message![
                "Megatron's format holds only tokens, so the columns {others:?} are left out"
            ]);
        }
        Ok(TYPES.into_iter().find(|it| it.1 == *item).map_or(4, |it| it.0))
    }

    fn describe(&self, code: &u8) -> Result<Vec<ColumnInfo>> {
        Ok(vec![ColumnInfo::new(
            &Field::new(TOKENS, DataType::new_list(type_of(*code).0, true), true),
            None,
        )])
    }

    fn write_at_once(
        &self,
        dataset: &Dataset,
        plan: &dyn Fn() -> Result<u8>,
        has_cluster: bool,
        monitor: &dyn Monitor,
    ) -> Result<Option<Report>> {
        if has_cluster || self.resumes {
            return Ok(None);
        }
        let (code, found) = (plan()?, Self::FORMAT.inspect(self.folder(), monitor)?);
        if found.is_claimed {
            clean(self.folder(), Self::FORMAT, &found, monitor)?;
        }
        let found = if self.overwrite { Found::Other } else { Found::Nothing };
        let mut stream = start(code, dataset, Position::default(), monitor)?;
        let (report, ()) =
            Pair::write(self.prefix.location(), (code, type_of(code).1), found, monitor, |pair| {
                while let Some(Sequences(tokens, ends)) = stream.next(monitor)? {
                    ends.windows(2).for_each(|two| pair.add_row((two[1] - two[0]) as i32));
                    pair.add_tokens(tokens, monitor)?;
                }
                Ok(wait(monitor, self.folder().join(DONE).delete())??)
            })?;
        Ok(Some(report.with_totals(stream.totals())))
    }

    fn writer(
        &self,
        code: &u8,
        dataset: &Dataset,
        from: Position,
        monitor: &dyn Monitor,
    ) -> Result<TaskWriter<FileEntry>> {
        let (mut stream, (_, width)) = (start(*code, dataset, from, monitor)?, type_of(*code));
        let most = SEGMENT_BYTES.min(dataset.resources().memory() / 8);
        Ok(Box::new(move |task, monitor| {
            let (mut parts, mut lengths, mut bytes) = (Vec::new(), Vec::new(), 0);
            while let Some(Sequences(tokens, ends)) = stream.next(monitor)? {
                let first = stream.rows_to_drop();
                if bytes + lengths.len() >= most && first + 1 < ends.len() {
                    let next = Some(stream.position(first));
                    store_segment(
                        task,
                        std::mem::take(&mut parts),
                        std::mem::take(&mut lengths),
                        next,
                    )?;
                    bytes = 0;
                }
                lengths.extend(
                    ends[first..]
                        .windows(2)
                        .flat_map(|two| ((two[1] - two[0]) as i32).to_le_bytes()),
                );
                bytes += tokens.len();
                parts.push(tokens.slice(ends[first] * width..));
            }
            if !lengths.is_empty() {
                store_segment(task, parts, lengths, None)?;
            }
            Ok(stream.totals())
        }))
    }

    fn publish(
        &self,
        output: &Output,
        code: Option<&u8>,
        receipts: Receipts<FileEntry>,
        monitor: &dyn Monitor,
    ) -> Result<(Report, Names)> {
        let (code, folder) = (code.copied().unwrap_or(4), self.folder());
        let join = |pair: &mut Pair, FileEntry { name, bytes, rows }| {
            let mut segment =
                folder.join(&name).open(Stat::immutable(bytes))?.reader(0..bytes, 8 * BLOCK_BYTES);
            while let left @ 1.. = bytes - 4 * rows - segment.position() {
                pair.add_tokens(segment.next_bytes((left as usize).min(BLOCK_BYTES))?, monitor)?;
            }
            segment
                .next_bytes(4 * rows as usize)?
                .as_chunks()
                .0
                .iter()
                .for_each(|length| pair.add_row(i32::from_le_bytes(*length)));
            Ok(())
        };
        let (pair, tasks) = Pair::write(
            self.prefix.location(),
            (code, type_of(code).1),
            if output.claim.replaces { Found::Other } else { Found::Own },
            monitor,
            |pair| {
                let tasks = receipts.for_each(monitor, |_, entries| {
                    entries.into_iter().try_for_each(|entry| join(pair, entry))
                })?;
                output.check_open(monitor)?;
                if output.claim.replaces {
                    wait(monitor, folder.join(DONE).delete())??;
                }
                Ok(tasks)
            },
        )?;
        if self.resumes {
            let done = Done {
                identity: output.claim.identity.clone(),
                rows: pair.rows,
                bytes: pair.bytes,
            };
            wait(&(), write_record(&folder.join(DONE), &done, Condition::Any))??;
        }
        if let Err(error) = output.sweep(&Names::default(), SweepScope::Everything, &())
            && error.kind() != ErrorKind::Exists
        {
            monitor.warn(message![
                "segments are left over (",
                error.message().clone(),
                "); run shardmill clean {folder}"
            ]);
        }
        Ok((Report { bytes: pair.bytes, files: pair.files, ..tasks }, Names::default()))
    }
}
