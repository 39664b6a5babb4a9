//! `index.json`, read and written an entry at a time so that its size does not matter.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{BufReader, Read};

use arrow_ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteOptions};
use arrow_schema::Schema;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use shardmill_message::{Message, message};

use crate::{Codec, Column, Hash, MdsError, Result};

pub const FILE_NAME: &str = "index.json";
const STAMP_VERSION: u32 = 1;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FileEntry {
    pub basename: String,
    pub bytes: u64,
    pub hashes: BTreeMap<String, String>,
}

impl FileEntry {
    /// The recorded hashes that this version can compute, cheapest first.
    pub fn known_hashes(&self) -> Vec<(Hash, &str)> {
        let hashes = self.hashes.iter();
        let mut known: Vec<_> =
            hashes.filter_map(|(name, value)| Some((name.parse().ok()?, value.as_str()))).collect();
        known.sort();
        known
    }
}

/// The reference reader rejects an entry with a key more or less than these.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ShardEntry {
    pub column_encodings: Vec<String>,
    pub column_names: Vec<String>,
    pub column_sizes: Vec<Option<usize>>,
    pub compression: Option<String>,
    pub format: String,
    pub hashes: Vec<String>,
    pub raw_data: FileEntry,
    pub samples: u64,
    #[serde(default)]
    pub size_limit: Value,
    pub version: u32,
    pub zip_data: Option<FileEntry>,
    /// Only in a job's records: `json` columns with values that their stored type does not hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unfit_columns: Vec<String>,
}

impl ShardEntry {
    /// The file that a store holds for this shard.
    pub fn stored(&self) -> &FileEntry {
        self.zip_data.as_ref().unwrap_or(&self.raw_data)
    }

    pub fn files_mut(&mut self) -> impl Iterator<Item = &mut FileEntry> {
        std::iter::once(&mut self.raw_data).chain(&mut self.zip_data)
    }

    pub fn codec(&self) -> Result<Option<Codec>> {
        self.compression.as_deref().filter(|name| !name.is_empty()).map(str::parse).transpose()
    }

    pub fn columns(&self) -> Result<Vec<Column>> {
        let count = self.column_names.len();
        if count == 0 || self.column_encodings.len() != count || self.column_sizes.len() != count {
            return Err(MdsError::new("its column names, encodings and sizes do not pair up"));
        }
        let described =
            self.column_names.iter().zip(&self.column_encodings).zip(&self.column_sizes);
        let columns = described.map(|((name, encoding), size)| {
            let column = Column::new(name, encoding)?;
            if column.size != size.filter(|&size| size > 0) {
                let cause = format!("the size of column {name:?} is not that of {encoding}");
                return Err(MdsError::new(cause));
            }
            Ok(column)
        });
        columns.collect()
    }

    /// Refuses what no writer makes, before anything is opened or allocated on its word.
    fn check(&self) -> Result<()> {
        let refuse = |cause: String| Err(MdsError::new(cause));
        if self.format != "mds" || self.version != 2 {
            return refuse(format!("it is {:?} version {}, not MDS 2", self.format, self.version));
        }
        for file in std::iter::once(&self.raw_data).chain(&self.zip_data) {
            let name = &file.basename;
            if name.split(['/', '\\']).any(|part| matches!(part, "" | "..")) || name.contains('\0')
            {
                return refuse(format!("the name {name:?} leads out of the dataset"));
            }
        }
        let (samples, bytes) = (self.samples, self.raw_data.bytes);
        if bytes > u64::from(u32::MAX) || samples > bytes / 4 {
            return refuse(format!("no shard holds {samples} samples in {bytes} bytes"));
        }
        if self.codec()?.is_some() != self.zip_data.is_some() {
            return refuse("its compression and its zip_data disagree".into());
        }
        Ok(())
    }
}

/// The `shardmill` key of an index.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    version: u32,
    /// The run that published the index.
    pub run: String,
    /// What the job was, if it can be told from every other.
    pub identity: Option<String>,
    /// An Arrow IPC schema message in base64.
    pub schema: Option<String>,
    /// The identities of the jobs that have added rows since.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub appended: Vec<String>,
}

impl Stamp {
    pub fn new(run: String, identity: Option<String>, schema: Option<String>) -> Self {
        Self { version: STAMP_VERSION, run, identity, schema, appended: Vec::new() }
    }
}

pub fn encode_schema(schema: &Schema) -> String {
    let message = IpcDataGenerator::default().schema_to_bytes_with_dictionary_tracker(
        schema,
        &mut DictionaryTracker::new(false),
        &IpcWriteOptions::default(),
    );
    BASE64_STANDARD.encode(message.ipc_message)
}

pub fn decode_schema(text: &str) -> Result<Schema> {
    let damaged = |cause: String| MdsError::new(format!("its Arrow schema is damaged: {cause}"));
    let bytes = BASE64_STANDARD.decode(text).map_err(|error| damaged(error.to_string()))?;
    arrow_ipc::convert::try_schema_from_flatbuffer_bytes(&bytes).map_err(|e| damaged(e.to_string()))
}

/// Makes the text of an index in pieces.
#[derive(Default)]
pub struct IndexWriter {
    started: bool,
}

impl IndexWriter {
    const START: &[u8] = b"{\"shards\":[\n";

    pub fn entry(&mut self, entry: &ShardEntry, out: &mut Vec<u8>) -> serde_json::Result<()> {
        out.extend_from_slice(if self.started { b",\n" } else { Self::START });
        self.started = true;
        serde_json::to_writer(out, entry)
    }

    pub fn finish(self, stamp: &Stamp, out: &mut Vec<u8>) -> serde_json::Result<()> {
        out.extend_from_slice(if self.started { b"" } else { Self::START });
        out.extend_from_slice(b"\n],\"version\":2,\"shardmill\":");
        serde_json::to_writer(&mut *out, stamp)?;
        out.extend_from_slice(b"}\n");
        Ok(())
    }
}

/// Why [`read`] stopped.
pub enum ReadError<E> {
    /// The text is not an index.
    Invalid(MdsError),
    /// A later release wrote it.
    Newer(u64),
    Io(std::io::Error),
    Visitor(E),
}

/// Passes each checked entry to `visit`, in order.
pub fn read<E>(
    text: impl Read,
    mut visit: impl FnMut(ShardEntry) -> Result<(), E>,
) -> Result<Option<Stamp>, ReadError<E>> {
    let invalid = |cause: Message| ReadError::Invalid(MdsError::new(cause));
    let (mut stopped, mut count) = (None, 0);
    let mut each = |entry: ShardEntry| {
        let checked =
            entry.check().map_err(|error| invalid(message!["shard {count}: ", error.cause]));
        count += 1;
        stopped = checked.and_then(|()| visit(entry).map_err(ReadError::Visitor)).err();
        stopped.is_none()
    };
    let mut text = BufReader::with_capacity(1 << 16, text);
    if std::io::BufRead::fill_buf(&mut text).map_err(ReadError::Io)?.starts_with(b"\xef\xbb\xbf") {
        std::io::BufRead::consume(&mut text, 3);
    }
    let mut parser = serde_json::Deserializer::from_reader(text);
    let parsed =
        parser.deserialize_map(IndexVisitor(&mut each)).and_then(|top| parser.end().map(|()| top));
    let stamp = match parsed {
        Ok(None) => return Ok(None),
        Ok(Some(stamp)) => stamp,
        Err(error) if error.is_io() => return Err(ReadError::Io(error.into())),
        Err(error) => return Err(stopped.unwrap_or_else(|| invalid(error.into()))),
    };
    match stamp["version"].as_u64() {
        Some(version) if version > STAMP_VERSION.into() => Err(ReadError::Newer(version)),
        _ => serde_json::from_value(stamp).map_err(|e| invalid(message!["key \"shardmill\": {e}"])),
    }
}

struct IndexVisitor<'a>(&'a mut dyn FnMut(ShardEntry) -> bool);

impl<'de> Visitor<'de> for IndexVisitor<'_> {
    type Value = Option<Value>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object with \"shards\" and \"version\"")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut stamp, mut version, mut shards) = (None, None, None);
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "shards" if shards.is_some() => return Err(de::Error::duplicate_field("shards")),
                "shards" => shards = Some(map.next_value_seed(Entries(&mut *self.0))?),
                "version" => version = Some(map.next_value::<u32>()?),
                "shardmill" => stamp = Some(map.next_value()?),
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        shards.ok_or_else(|| de::Error::missing_field("shards"))?;
        if version == Some(2) { Ok(stamp) } else { Err(de::Error::custom("its version is not 2")) }
    }
}

struct Entries<'a>(&'a mut dyn FnMut(ShardEntry) -> bool);

impl<'de> DeserializeSeed<'de> for Entries<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for Entries<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of shards")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(entry) = entries.next_element()? {
            if !self.0(entry) {
                return Err(de::Error::custom("stopped"));
            }
        }
        Ok(())
    }
}
