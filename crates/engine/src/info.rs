//! What `shardmill info` tells.

use serde::Serialize;
use shardmill_values::{is_json, type_name};

use crate::{Dataset, Format, Monitor, Result};

/// Up to this size, rows are counted where no metadata gives their number.
const COUNTED_BYTES: u64 = 32 << 20;

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Info {
    pub format: Option<Format>,
    /// `None` where only reading a lot of data would tell.
    pub rows: Option<u64>,
    /// As stored.
    pub bytes: u64,
    /// For MDS, the shards.
    pub files: u64,
    /// The compression of an MDS dataset's first shard.
    pub compression: Option<String>,
    pub columns: Vec<ColumnInfo>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ColumnInfo {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
    /// The MDS encoding.
    pub encoding: Option<String>,
}

impl ColumnInfo {
    pub(crate) fn new(field: &arrow_schema::Field, encoding: Option<String>) -> Self {
        let type_name = if is_json(field) { "json".into() } else { type_name(field.data_type()) };
        Self { name: field.name().clone(), type_name, encoding }
    }
}

impl Dataset {
    /// From metadata, or by reading a small input. A bad row must not hide the schema.
    fn quick_count(&self, monitor: &dyn Monitor) -> Result<Option<u64>> {
        let small = self.scan().is_some_and(|scan| scan.files.manifest.bytes() <= COUNTED_BYTES);
        match self.known_count(monitor)? {
            None if small => self.count(monitor).map(Some).or_else(|error| {
                if !error.kind().may_be_bad_data() {
                    return Err(error);
                }
                monitor.warn(error.message().clone());
                Ok(None)
            }),
            known => Ok(known),
        }
    }

    pub fn info(&self, monitor: &dyn Monitor) -> Result<Info> {
        let files = self.scan().map(|scan| &scan.files);
        let shards = files
            .filter(|files| files.manifest.count() > 0)
            .and_then(|files| files.shards.as_ref());
        let encoding = |name: &String| {
            let column = shards?.columns(0).iter().find(|column| column.name == *name)?;
            Some(column.spelling.clone())
        };
        let schema = self.schema(monitor)?;
        Ok(Info {
            format: files.map(|files| files.format),
            rows: self.quick_count(monitor)?,
            bytes: files.map_or(0, |files| files.manifest.bytes()),
            files: files.map_or(0, |files| files.manifest.count() as u64),
            compression: shards
                .map(|shards| shards.entry(0))
                .transpose()?
                .and_then(|entry| entry.compression),
            columns: schema
                .fields()
                .iter()
                .map(|field| ColumnInfo::new(field, encoding(field.name())))
                .collect(),
        })
    }
}
