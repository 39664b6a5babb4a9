//! Chooses how a dataset's rows become a file's bytes: by an encoder, or by copying Parquet.

use arrow_schema::SchemaRef;
use serde::{Deserialize, Serialize};
use shardmill_store::{Location, Stat};

use super::encode::Encoding;
use super::format::FileFormat;
use super::ipc::IpcEncoder;
use super::options::Settings;
use super::parquet::{CopyPlan, Copying, ParquetEncoder};
use super::staged::{self, Staging};
use super::tar::TarEncoder;
use super::text::TextEncoder;
use super::writer::Files;
use crate::column_info::ColumnInfo;
use crate::plan::Dataset;
use crate::sink::stored_schema;
use crate::source::{Position, Totals, as_written};
use crate::{Monitor, Result};

/// Writes rows whose reading has begun.
pub type RowWriter = Box<dyn FnOnce(&mut dyn Files, &dyn Monitor) -> Result<Totals>>;

#[derive(Clone, Serialize, Deserialize)]
pub struct FileColumns {
    #[serde(with = "stored_schema")]
    schema: SchemaRef,
    /// Set if the inputs' row groups are copied undecoded.
    pub(super) copy: Option<CopyPlan>,
}

macro_rules! with_encoder {
    ($schema:expr, $settings:expr, $part:expr, |$encoder:ident| $body:expr) => {
        match $settings.format {
            FileFormat::Parquet => {
                ParquetEncoder::new($schema, $settings.codec()).and_then(|$encoder| $body)
            }
            FileFormat::Ipc => IpcEncoder::new($schema, $settings).and_then(|$encoder| $body),
            FileFormat::WebDataset => TarEncoder::new($schema, $part).and_then(|$encoder| $body),
            FileFormat::Csv | FileFormat::Tsv | FileFormat::Jsonl => {
                TextEncoder::new($schema, $settings).and_then(|$encoder| $body)
            }
        }
    };
}

impl FileColumns {
    pub fn of(dataset: &Dataset, settings: &Settings, monitor: &dyn Monitor) -> Result<Self> {
        let schema = dataset.settled_schema(monitor)?;
        let copy = CopyPlan::of(dataset, &schema, settings, monitor)?;
        if copy.is_none() {
            with_encoder!(&schema, settings, None, |_fits_the_format| Ok(()))?;
        }
        Ok(Self { schema, copy })
    }

    pub fn describe(&self) -> Vec<ColumnInfo> {
        self.schema
            .fields()
            .iter()
            .map(|field| ColumnInfo::new(&as_written::typed(field), None))
            .collect()
    }

    pub fn start(
        &self,
        settings: &Settings,
        dataset: &Dataset,
        from: Position,
        monitor: &dyn Monitor,
    ) -> Result<RowWriter> {
        let (schema, limit) = (&self.schema, settings.max_file_size);
        if let Some(plan) = self.copy {
            let copying = Copying::new(plan, dataset, schema, from.source)?;
            return Ok(Box::new(move |files, monitor| {
                copying.write(files, limit, monitor).map(|()| Totals::default())
            }));
        }
        with_encoder!(schema, settings, dataset.part_id(), |encoder| {
            let encoding =
                Encoding::start(encoder, (schema.clone(), limit), dataset, from, monitor)?;
            Ok(Box::new(|files: &mut dyn Files, monitor: &dyn Monitor| {
                encoding.write(files, monitor)
            }) as RowWriter)
        })
    }

    /// Like [`Self::start`], for a file of pieces that [`Self::join`] reads.
    pub(super) fn start_staging(
        &self,
        settings: &Settings,
        dataset: &Dataset,
        monitor: &dyn Monitor,
    ) -> Result<RowWriter> {
        with_encoder!(&self.schema, settings, dataset.part_id(), |encoder| {
            let (encoder, schema) = (Staging(encoder.into()), self.schema.clone());
            let encoding =
                Encoding::start(encoder, (schema, None), dataset, Position::default(), monitor)?;
            Ok(Box::new(|files: &mut dyn Files, monitor: &dyn Monitor| {
                encoding.write(files, monitor)
            }) as RowWriter)
        })
    }

    /// Writes one file with the pieces of `staged`, which must hold so many rows.
    pub fn join(
        &self,
        settings: &Settings,
        (staged, rows): (Vec<(Location, Stat)>, u64),
        out: &mut dyn Files,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        with_encoder!(&self.schema, settings, None, |encoder| staged::join(
            encoder, staged, rows, out, monitor
        ))
    }
}
