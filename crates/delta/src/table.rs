//! One version of a table, and its files.

use std::collections::HashMap;

use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::arrow::json::LineDelimitedWriter;
use delta_kernel::engine::arrow_data::EngineDataArrowExt;
use delta_kernel::scan::StatsOptions;
use delta_kernel::{Snapshot, SnapshotRef};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use shardmill_store::Location;
use url::Url;

use crate::adapter::{Adapter, ROOT};
use crate::{Columns, DeletionVector, DeltaError, Result};

pub const LOG_FOLDER: &str = "_delta_log";

pub struct Table {
    root: Location,
    snapshot: SnapshotRef,
}

pub enum DataPath {
    /// Below the table's folder.
    Relative(String),
    /// A shallow clone names the files of the table that it was cloned from.
    Absolute(Location),
}

pub struct DataFile {
    pub path: DataPath,
    pub size: u64,
    pub modified: i64,
    /// As text, in the order of [`Columns::partition_names`].
    pub partition: Vec<Option<String>>,
    pub deletions: Option<DeletionVector>,
}

/// A row of the kernel's list of files.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ScanRow {
    path: String,
    size: u64,
    #[serde(default)]
    modification_time: i64,
    deletion_vector: Option<DeletionVectorDescriptor>,
    #[serde(default)]
    file_constant_values: Constants,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Constants {
    partition_values: HashMap<String, Option<String>>,
}

impl Table {
    /// The newest version, unless one is given.
    pub fn open(root: &Location, version: Option<u64>) -> Result<Self> {
        let builder =
            version.into_iter().fold(Snapshot::builder_for(ROOT), |it, at| it.at_version(at));
        let snapshot = builder.build(&Adapter::Folder(root.clone()).engine())?;
        Ok(Self { root: root.clone(), snapshot })
    }

    pub fn version(&self) -> u64 {
        self.snapshot.version()
    }

    pub fn columns(&self) -> Result<Columns> {
        Columns::of(&self.snapshot)
    }

    /// Visits the files that hold this version's rows, in no order.
    pub fn files(&self, columns: &Columns, mut visit: impl FnMut(DataFile)) -> Result<()> {
        let engine = Adapter::Folder(self.root.clone()).engine();
        let scan = self.snapshot.clone().scan_builder().with_stats(StatsOptions::none());
        let keys = columns.partition_keys();
        for listed in scan.without_row_transforms().build()?.scan_metadata(&engine)? {
            let batch = listed?.scan_files.apply_selection_vector()?.try_into_record_batch()?;
            let mut text = LineDelimitedWriter::new(Vec::new());
            text.write(&batch)?;
            for row in serde_json::Deserializer::from_slice(&text.into_inner()).into_iter() {
                let row: ScanRow = row.map_err(|error| DeltaError::Log(error.to_string()))?;
                let mut values = row.file_constant_values.partition_values;
                let mut value = |key| values.remove(key).flatten();
                let deletions = row.deletion_vector.map(|it| DeletionVector::new(it, &self.root));
                visit(DataFile {
                    path: resolve(&self.root, &row.path)?,
                    size: row.size,
                    modified: row.modification_time,
                    partition: keys.iter().map(|key| value(*key)).collect(),
                    deletions: deletions.transpose()?,
                });
            }
        }
        Ok(())
    }
}

/// A log cannot send a reader, and its credentials, to another store than the table's own.
pub(crate) fn resolve(root: &Location, uri: &str) -> Result<DataPath> {
    let path = percent_decode_str(uri).decode_utf8_lossy();
    let absolute = match Url::parse(uri) {
        Ok(url) if url.scheme() == "file" => {
            percent_decode_str(url.path()).decode_utf8_lossy().into()
        }
        Ok(url) if !url.cannot_be_a_base() => path.into_owned(),
        _ if uri.starts_with('/') => path.into_owned(),
        _ => return Ok(DataPath::Relative(path.into())),
    };
    root.rebase(&absolute).map(DataPath::Absolute).ok_or_else(|| {
        DeltaError::Unsupported(format!("a shallow clone, with {absolute:?} in another store"))
    })
}
