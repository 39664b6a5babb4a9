//! What the shards of a dataset have in common: columns, compression, hashes and size limit.

use serde_json::{Value, json};
use shardmill_values::json::{Dialect, write_string};

use crate::index::{FileEntry, ShardEntry};
use crate::{Codec, Encoding, FileHasher, Hash, MdsError, Result};

#[derive(Debug, Clone, PartialEq)]
pub struct Column {
    pub name: String,
    pub encoding: Encoding,
    /// The encoding as its author wrote it, which the shard's header repeats.
    pub spelling: String,
    pub size: Option<usize>,
}

impl Column {
    pub fn new(name: &str, spelling: &str) -> Result<Self> {
        let encoding: Encoding = spelling.parse().map_err(|e: MdsError| e.in_column(name))?;
        Ok(Self { name: name.into(), size: encoding.size(), encoding, spelling: spelling.into() })
    }
}

#[derive(Debug, Clone)]
pub struct Layout {
    columns: Vec<Column>,
    codec: Option<Codec>,
    hashes: Vec<Hash>,
    size_limit: Option<u64>,
    config: Vec<u8>,
}

impl Layout {
    /// Sorts columns and hashes by name, as the reference writer has them.
    pub fn new(
        mut columns: Vec<Column>,
        codec: Option<Codec>,
        mut hashes: Vec<Hash>,
        size_limit: Option<u64>,
    ) -> Result<Self> {
        columns.sort_by(|a, b| a.name.cmp(&b.name));
        hashes.sort_by_key(|hash| hash.name());
        hashes.dedup();
        if columns.is_empty() {
            return Err(MdsError::new("an MDS dataset needs at least one column"));
        }
        if let Some(pair) = columns.windows(2).find(|pair| pair[0].name == pair[1].name) {
            let cause = "two columns have this name; rename one or leave it out";
            return Err(MdsError::new(cause).in_column(&pair[0].name));
        }
        if size_limit.is_some_and(|limit| limit == 0 || limit > u64::from(u32::MAX)) {
            return Err(MdsError::new("the shard size must be above 0 and under 4 GiB"));
        }
        let mut layout = Self { columns, codec, hashes, size_limit, config: Vec::new() };
        let entry = layout.entry(0, FileEntry::default(), None);
        let config = json!({
            "column_encodings": entry.column_encodings,
            "column_names": entry.column_names,
            "column_sizes": entry.column_sizes,
            "compression": entry.compression,
            "format": entry.format,
            "hashes": entry.hashes,
            "size_limit": entry.size_limit,
            "version": entry.version,
        });
        write_as_python(&config, &mut layout.config);
        Ok(layout)
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    pub fn codec(&self) -> Option<Codec> {
        self.codec
    }

    pub fn size_limit(&self) -> Option<u64> {
        self.size_limit
    }

    /// The JSON that every shard holds between its offsets and its samples.
    pub fn config(&self) -> &[u8] {
        &self.config
    }

    pub fn header_size(&self, count: usize) -> usize {
        4 * (count + 2) + self.config.len()
    }

    /// All that precedes the samples of a shard. Their sizes must have passed the cutter.
    pub fn header(&self, sizes: impl Iterator<Item = usize>, count: usize) -> Vec<u8> {
        let mut offset = self.header_size(count);
        let mut header = Vec::with_capacity(offset);
        header.extend_from_slice(&(count as u32).to_le_bytes());
        header.extend_from_slice(&(offset as u32).to_le_bytes());
        Self::write_offsets(sizes, &mut offset, &mut header);
        header.extend_from_slice(&self.config);
        header
    }

    /// Appends where each sample ends, of samples that start at `offset`.
    pub fn write_offsets(
        sizes: impl Iterator<Item = usize>,
        offset: &mut usize,
        out: &mut Vec<u8>,
    ) {
        for size in sizes {
            *offset += size;
            out.extend_from_slice(&(*offset as u32).to_le_bytes());
        }
    }

    /// The name of the file that holds a shard.
    pub fn stored_name(&self, shard: &str) -> String {
        self.codec.map_or(shard.into(), |codec| format!("{shard}.{}", codec.extension()))
    }

    pub fn hasher(&self) -> FileHasher {
        FileHasher::new(&self.hashes)
    }

    pub fn describe(&self, basename: String, parts: &[impl AsRef<[u8]>]) -> FileEntry {
        let mut hasher = self.hasher();
        parts.iter().for_each(|part| hasher.update(part.as_ref()));
        hasher.finish(basename)
    }

    pub fn entry(&self, samples: u64, raw: FileEntry, zip: Option<FileEntry>) -> ShardEntry {
        let columns = || self.columns.iter();
        ShardEntry {
            column_encodings: columns().map(|column| column.spelling.clone()).collect(),
            column_names: columns().map(|column| column.name.clone()).collect(),
            column_sizes: columns().map(|column| column.size).collect(),
            compression: self.codec.map(|codec| codec.to_string()),
            format: "mds".into(),
            hashes: self.hashes.iter().map(|hash| hash.name().into()).collect(),
            raw_data: raw,
            samples,
            size_limit: self.size_limit.into(),
            version: 2,
            zip_data: zip,
            unfit_columns: Vec::new(),
        }
    }
}

/// Writes the bytes that `json.dumps` would.
fn write_as_python(value: &Value, out: &mut Vec<u8>) {
    let separate = |index: usize, out: &mut Vec<u8>| out.extend(&b", "[..2 * index.min(1)]);
    match value {
        Value::String(text) => write_string(text.as_bytes(), Dialect::Python, out),
        Value::Array(items) => {
            out.push(b'[');
            for (index, item) in items.iter().enumerate() {
                separate(index, out);
                write_as_python(item, out);
            }
            out.push(b']');
        }
        Value::Object(members) => {
            out.push(b'{');
            for (index, (key, member)) in members.iter().enumerate() {
                separate(index, out);
                out.extend(format!("\"{key}\": ").bytes());
                write_as_python(member, out);
            }
            out.push(b'}');
        }
        other => out.extend(other.to_string().bytes()),
    }
}
