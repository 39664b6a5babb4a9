//! What `shardmill info` tells.

use std::collections::HashMap;

use serde::Serialize;

use crate::{ColumnInfo, Dataset, Format, Monitor, Result};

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
    /// The version of a Delta table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u64>,
    pub columns: Vec<ColumnInfo>,
}

impl Info {
    /// From metadata, or by reading a small input. A bad row must not hide the schema.
    fn quick_count(dataset: &Dataset, monitor: &dyn Monitor) -> Result<Option<u64>> {
        let small = dataset.scan().is_some_and(|scan| scan.files.manifest.bytes() <= COUNTED_BYTES);
        match dataset.known_count(monitor)? {
            None if small => dataset.count(monitor).map(Some).or_else(|error| {
                if !error.kind().may_be_bad_data() {
                    return Err(error);
                }
                monitor.warn(error.message().clone());
                Ok(None)
            }),
            known => Ok(known),
        }
    }

    pub fn of(dataset: &Dataset, monitor: &dyn Monitor) -> Result<Self> {
        let files = dataset.scan().map(|scan| &scan.files);
        let shards = files
            .filter(|files| files.manifest.count() > 0)
            .and_then(|files| files.shards.as_ref());
        let columns = shards.into_iter().flat_map(|shards| shards.columns(0));
        let encodings: HashMap<_, _> = columns.map(|it| (&it.name, it.spelling.clone())).collect();
        let schema = dataset.schema(monitor)?;
        Ok(Self {
            format: files.map(|files| files.format),
            rows: Self::quick_count(dataset, monitor)?,
            bytes: files.map_or(0, |files| files.manifest.bytes()),
            files: files.map_or(0, |files| files.manifest.count() as u64),
            compression: shards
                .map(|shards| shards.entry(0))
                .transpose()?
                .and_then(|entry| entry.compression),
            version: files.and_then(|files| files.table_versions().first().copied()),
            columns: schema
                .fields()
                .iter()
                .map(|field| ColumnInfo::new(field, encodings.get(field.name()).cloned()))
                .collect(),
        })
    }
}
