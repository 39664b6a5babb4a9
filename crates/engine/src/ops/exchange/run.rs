//! A run: rows in the order of their keys, in frames that can each be read alone.
//!
//! A stored frame is its length and its xxh3_64, each a little-endian `u64`, and then an Arrow stream
//! of one batch, whose last column is the keys. After the frames, an index gives for each the upper
//! half of its last key, and where it starts.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Decimal128Type;
use arrow_array::{ArrayRef, Decimal128Array, RecordBatch};
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{Field, Schema};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use shardmill_store::{Condition, Location, Stat, Upload};
use xxhash_rust::xxh3::xxh3_64;

use super::scratch::Scratch;
use crate::exec::wait;
use crate::id::new_id;
use crate::{Error, ErrorKind, Monitor, Result};

const KEY_COLUMN: &str = "shardmill:key";
/// Two `u64`: a frame's header, or an entry of the index.
const PAIR_BYTES: usize = 16;

pub(super) type Frames = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// Adds a column of 128-bit numbers at the end.
pub(in crate::ops) fn with_keys(
    batch: RecordBatch,
    keys: impl IntoIterator<Item = u128>,
) -> Result<RecordBatch> {
    let keys: ArrayRef =
        Arc::new(Decimal128Array::from_iter_values(keys.into_iter().map(|key| key as i128)));
    let (schema, mut arrays, _) = batch.into_parts();
    let name = format!(
        "{KEY_COLUMN}{}",
        "+".repeat(usize::from(schema.fields().find(KEY_COLUMN).is_some()))
    );
    let field = Field::new(name, keys.data_type().clone(), false);
    let fields = Vec::from_iter(schema.fields().iter().cloned().chain([field.into()]));
    arrays.push(keys);
    Ok(RecordBatch::try_new(
        Schema::new_with_metadata(fields, schema.metadata().clone()).into(),
        arrays,
    )?)
}

/// The last column's numbers. Each stands for the `u128` of the same bits.
pub(in crate::ops) fn keys_of(batch: &RecordBatch) -> &[i128] {
    let keys = batch.columns().last().and_then(|keys| keys.as_primitive_opt::<Decimal128Type>());
    keys.map_or(&[], |keys| keys.values())
}

pub(in crate::ops) fn without_keys(mut batch: RecordBatch) -> RecordBatch {
    batch.num_columns().checked_sub(1).map(|last| batch.remove_column(last));
    batch
}

/// What a job records of a run.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredRun {
    pub name: String,
    frames: u64,
    pub bytes: u64,
    rows: u64,
    /// The size of the rows in memory.
    weight: u64,
}

#[derive(Clone)]
pub(crate) enum Run {
    Stored(Arc<RunFile>),
    /// Gives the frames.
    InMemory {
        rows: u64,
        weight: u64,
        frames: Arc<dyn Fn() -> Frames + Send + Sync>,
    },
}

pub(crate) struct RunFile {
    facts: StoredRun,
    scratch: Scratch,
    /// The process that deletes the file once nothing uses it, unless a job does.
    owner: Option<u32>,
}

impl Drop for RunFile {
    fn drop(&mut self) {
        if self.owner == Some(std::process::id()) {
            wait(&(), self.scratch.file(&self.facts.name).delete()).ok();
        }
    }
}

fn numbers(pair: &[u8]) -> (u64, u64) {
    let halves = pair.as_chunks::<8>().0;
    (u64::from_le_bytes(halves[0]), u64::from_le_bytes(halves[1]))
}

fn damaged(file: &Location) -> Error {
    let remedy = "check the disk, run shardmill clean on the output, and run the job again";
    Error::new(ErrorKind::Store, format!("the scratch file {file} is damaged; {remedy}"))
}

impl Run {
    /// A run that a job looks after.
    pub fn of_job(facts: StoredRun, scratch: &Scratch) -> Self {
        Self::Stored(RunFile { facts, scratch: scratch.clone(), owner: None }.into())
    }

    /// A run that is deleted once nothing uses it.
    pub(in crate::ops) fn temporary(facts: StoredRun, scratch: &Scratch) -> Self {
        Self::Stored(
            RunFile { facts, scratch: scratch.clone(), owner: Some(std::process::id()) }.into(),
        )
    }

    pub(in crate::ops) fn rows_and_weight(&self) -> (u64, u64) {
        match self {
            Self::Stored(file) => (file.facts.rows, file.facts.weight),
            Self::InMemory { rows, weight, .. } => (*rows, *weight),
        }
    }

    /// At least the frames that hold keys whose upper halves lie from `first` to `last`. A remote
    /// file is fetched `ahead` bytes ahead.
    pub(in crate::ops) fn frames(&self, (first, last): (u64, u64), ahead: usize) -> Result<Frames> {
        let own = match self {
            Self::Stored(file) => file.clone(),
            Self::InMemory { frames, .. } => return Ok(frames()),
        };
        let (StoredRun { frames, bytes, .. }, place) =
            (own.facts.clone(), own.scratch.file(&own.facts.name));
        let (file, mut range) =
            (place.open(Stat::immutable(bytes))?, 0..bytes - frames * PAIR_BYTES as u64);
        if (first, last) != (0, u64::MAX) {
            let index =
                Vec::from_iter(file.read_at(range.end..bytes)?.chunks(PAIR_BYTES).map(numbers));
            let start_of = |frame: usize| index.get(frame).map_or(range.end, |entry| entry.1);
            range = start_of(index.partition_point(|it| it.0 < first))
                ..start_of(index.partition_point(|it| it.0 <= last) + 1);
        }
        let mut reader = file.reader(range.clone(), ahead);
        let mut next = move || {
            if reader.position() >= range.end {
                return Ok(None);
            }
            let head = Some(reader.next_bytes(PAIR_BYTES)?).filter(|head| head.len() == PAIR_BYTES);
            let (length, checksum) = numbers(&head.ok_or_else(|| damaged(&place))?);
            let body =
                Some(reader.next_bytes(length as usize)?).filter(|body| xxh3_64(body) == checksum);
            let mut body =
                Buffer::from(body.ok_or_else(|| damaged(&own.scratch.file(&own.facts.name)))?);
            Ok(Some(StreamDecoder::new().decode(&mut body)?.ok_or_else(|| damaged(&place))?))
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }
}

/// A batch as it is stored.
pub(in crate::ops) struct Frame {
    bytes: Bytes,
    last_key: u128,
    rows: u64,
    weight: u64,
}

impl crate::exec::Weigh for Frame {
    fn weight(&self) -> usize {
        self.bytes.len()
    }
}

pub(in crate::ops) struct RunWriter {
    upload: Option<Upload>,
    facts: StoredRun,
    index: Vec<u8>,
}

impl RunWriter {
    pub fn new(scratch: &Scratch) -> Result<Self> {
        let facts = StoredRun { name: new_id()?, frames: 0, bytes: 0, rows: 0, weight: 0 };
        Ok(Self {
            upload: Some(scratch.file(&facts.name).upload(Condition::Any)),
            facts,
            index: Vec::new(),
        })
    }

    pub fn frame(batch: &RecordBatch) -> Result<Frame> {
        let weight = shardmill_values::batch_weight(batch);
        let mut bytes = Vec::with_capacity(weight + weight / 16 + 4096);
        bytes.resize(PAIR_BYTES, 0);
        StreamWriter::try_new(&mut bytes, batch.schema_ref())?.write(batch)?;
        let (head, body) = bytes.split_at_mut(PAIR_BYTES);
        head.copy_from_slice(
            [body.len() as u64, xxh3_64(body)].map(u64::to_le_bytes).as_flattened(),
        );
        let last_key = keys_of(batch).last().map_or(0, |&key| key as u128);
        Ok(Frame {
            bytes: bytes.into(),
            last_key,
            rows: batch.num_rows() as u64,
            weight: weight as u64,
        })
    }

    pub fn push(&mut self, frame: Frame, monitor: &dyn Monitor) -> Result<()> {
        self.index.extend(
            [(frame.last_key >> 64) as u64, self.facts.bytes].map(u64::to_le_bytes).as_flattened(),
        );
        self.facts.frames += 1;
        self.facts.rows += frame.rows;
        self.facts.weight += frame.weight;
        monitor.check()?;
        self.write(frame.bytes)
    }

    /// Not to be interrupted, or a temporary file would stay behind.
    fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.facts.bytes += bytes.len() as u64;
        let written =
            self.upload.as_mut().map(|upload| wait(&(), upload.write(bytes))).transpose()?;
        written.transpose().map(drop).map_err(|error| Scratch::advise(error.into()))
    }

    pub fn finish(mut self) -> Result<StoredRun> {
        let index = std::mem::take(&mut self.index);
        self.write(index.into())?;
        let published =
            self.upload.as_mut().map(|upload| wait(&(), upload.publish())).transpose()?;
        published.transpose().map_err(|error| Scratch::advise(error.into()))?;
        self.upload = None;
        Ok(self.facts.clone())
    }
}

impl Drop for RunWriter {
    fn drop(&mut self) {
        self.upload.take().map(|upload| wait(&(), upload.abort()));
    }
}
