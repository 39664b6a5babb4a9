//! A manifest, and the reader for its files.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use arrow_schema::SchemaRef;
use serde::{Deserialize, Serialize};
use shardmill_mds::index::decode_schema;
use shardmill_store::{Location, Stat};

use super::binary::Binary;
use super::delta::{DeltaReader, Tables};
use super::images::Images;
use super::ipc::Ipc;
use super::listing::{Listed, TablePart};
use super::parquet::Parquet;
use super::path_columns::PathColumns;
use super::sequential::{self, SequentialReader};
use super::{
    BadRows, Format, InputFile, Manifest, Piece, ReadOptions, Reader, listing, mds, schema,
};
use crate::exec::{Allowance, Pool};
use crate::{Error, Message, Monitor, Result};

const CONCURRENT_FETCHES: usize = 32;
/// Local files are read at an even pace, so a longer lead would only hold memory.
const LOCAL_LEAD_PER_THREAD: usize = 4 << 20;

pub struct Files {
    pub manifest: Manifest,
    pub format: Format,
    pub(crate) options: ReadOptions,
    /// The same as the reader, if the files are MDS shards.
    pub(crate) shards: Option<mds::Shards>,
    /// The same as the reader, if the files are images.
    pub(crate) images: Option<Arc<Images>>,
    /// Set if the files are those of Delta tables.
    pub(crate) tables: Option<Arc<Tables>>,
    /// Folders of parts below the input that a job has not finished. Unless one is the output of
    /// the job that reads these files, reading them is an error.
    unfinished: Vec<Location>,
    /// The warning that numbered files are out of order, kept until a consumer shows that order.
    pub(crate) order_warning: Mutex<Option<Message>>,
    pub(crate) reader: Arc<dyn Reader>,
    /// The schema, and the columns of it that come from paths.
    pub(super) settled: OnceLock<(PathColumns, SchemaRef)>,
}

/// An inferred schema as a handle carries it to another process.
#[derive(Serialize, Deserialize)]
pub(super) struct InferredSchema {
    pub schema: String,
    pub added: Vec<String>,
}

impl Files {
    pub(crate) fn list(
        inputs: &[String],
        options: ReadOptions,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        // A mistake in the options should not wait for a long listing.
        schema::declared(&options)?;
        if inputs.is_empty() {
            return Err(Error::usage("no input is given; name a file, a folder or a pattern"));
        }
        let inputs = &listing::with_braces_expanded(inputs, &options.storage_options, monitor)?;
        match listing::list(inputs, &options, monitor)? {
            Listed::Files { manifest, format, unfinished, order_warning } => {
                let order_warning = Mutex::new(order_warning);
                Ok(Self { unfinished, order_warning, ..Self::new(manifest, format, options)? })
            }
            Listed::Delta(parts) => {
                let parts = parts.into_iter().map(|part| (part, options.delta_version));
                Self::of_tables(parts.collect(), options, monitor)
            }
            Listed::Images { manifest, empty_classes } => {
                Self::new(manifest, Format::Images, ReadOptions { empty_classes, ..options })
            }
            Listed::Mds => {
                let (manifest, shards) = mds::open(inputs, &options.storage_options, monitor)?;
                Self::assemble(manifest, Format::Mds, options, (Some(shards), None))
            }
        }
    }

    /// For any format but MDS and Delta, whose files are described by an index or a log.
    pub(crate) fn new(manifest: Manifest, format: Format, options: ReadOptions) -> Result<Self> {
        Self::assemble(manifest, format, options, (None, None))
    }

    pub(super) fn of_tables(
        parts: Vec<(TablePart, Option<u64>)>,
        options: ReadOptions,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let (manifest, tables) = Tables::open(parts, options.natural_order, monitor)?;
        Self::assemble(manifest, Format::Delta, options, (None, Some(tables.into())))
    }

    /// The version of each Delta table that is read.
    pub fn table_versions(&self) -> Vec<u64> {
        self.tables.as_ref().map(|tables| tables.versions()).unwrap_or_default()
    }

    /// The same Delta tables at other versions. `None` if the user has chosen theirs.
    pub(crate) fn at_versions(
        &self,
        versions: &[u64],
        monitor: &dyn Monitor,
    ) -> Result<Option<Self>> {
        let own = self.table_versions();
        let differs = own.len() == versions.len() && own != versions;
        let tables =
            self.tables.as_ref().filter(|_| differs && self.options.delta_version.is_none());
        let reopen = |tables: &Arc<Tables>| {
            let parts = tables.parts().zip(versions.iter().copied().map(Some)).collect();
            Self::of_tables(parts, self.options.clone(), monitor)
        };
        tables.map(reopen).transpose()
    }

    /// The files without those of a job's output. `None` if nothing is to be left out.
    pub(crate) fn without(&self, output: &Location, monitor: &dyn Monitor) -> Result<Option<Self>> {
        let url = output.url();
        if self.shards.is_some() || self.tables.is_some() || self.options.output.is_some() {
            return Ok(None);
        }
        let mut unfinished = self.unfinished.clone();
        unfinished.retain(|folder| !listing::is_same_place(folder, &url));
        let is_inside =
            self.manifest.folders().iter().any(|it| listing::path_below(it, &url).is_some());
        let Some(mut files) = is_inside.then(|| self.manifest.to_builder()) else {
            return Ok(None);
        };
        listing::leave_out(&mut files, &url, monitor);
        if files.count() == self.manifest.count() && unfinished.len() == self.unfinished.len() {
            return Ok(None);
        }
        let mut manifest = files.finish();
        manifest.provenance = self.manifest.provenance.clone();
        let options = ReadOptions { output: Some(url), ..self.options.clone() };
        Ok(Some(Self { unfinished, ..Self::new(manifest, self.format, options)? }))
    }

    /// Whether JSON rows that do not fit are left out, so that the rows depend on the types.
    pub(crate) fn skips_json(&self) -> bool {
        self.format == Format::Jsonl && self.options.bad_rows == BadRows::Skip
    }

    pub(super) fn check_is_finished(&self) -> Result<()> {
        self.unfinished.first().map_or(Ok(()), |folder| Err(listing::unfinished(folder)))
    }

    /// Whether the files are Parquet, and hold the dataset's rows and columns as they are.
    pub(crate) fn are_plain_parquet(&self) -> bool {
        self.format == Format::Parquet
            || self.tables.as_ref().is_some_and(|it| it.are_stored_as_they_are())
    }

    /// A log or an index gives all columns, and the folders of images are their classes.
    pub(super) fn path_columns(&self) -> PathColumns {
        match self.format {
            Format::Mds | Format::Delta | Format::Images => PathColumns::default(),
            _ => PathColumns::of(&self.manifest),
        }
    }

    fn assemble(
        manifest: Manifest,
        format: Format,
        options: ReadOptions,
        (shards, tables): (Option<mds::Shards>, Option<Arc<Tables>>),
    ) -> Result<Self> {
        let streams = sequential::decoder(format, &options)?.map(SequentialReader);
        let images = (format == Format::Images).then(|| Arc::new(Images::of(&manifest, &options)));
        let reader: Arc<dyn Reader> = match (format, streams, &shards) {
            (Format::Ipc, Some(streams), _) => Arc::new(Ipc { streams }),
            (_, Some(streams), _) => Arc::new(streams),
            (Format::Parquet, ..) => Arc::new(Parquet::default()),
            _ if let Some(tables) = &tables => Arc::new(DeltaReader::new(tables.clone())),
            (Format::Binary, ..) => Arc::new(Binary),
            _ if let Some(images) = &images => images.clone(),
            (.., Some(shards)) => Arc::new(shards.clone()),
            _ => return Err(Error::usage("these files cannot be read without their index or log")),
        };
        let (unfinished, order_warning, settled) = Default::default();
        Ok(Self {
            manifest,
            format,
            options,
            shards,
            images,
            tables,
            unfinished,
            order_warning,
            reader,
            settled,
        })
    }

    /// A digest of the store's versions of the MDS shards that have no hash, if there are any. The
    /// manifest's own digest does not tell such shards from others of the same sizes.
    pub fn store_versions(&self) -> Option<u128> {
        Some(self.shards.as_ref()?.store_versions()?.digest())
    }

    /// The read options that bear on the rows of given files.
    pub(crate) fn row_options(&self) -> ReadOptions {
        let (format, storage_options) = (Some(self.format), Default::default());
        // These two options only choose files.
        let (delta_version, output) = (None, None);
        ReadOptions { format, storage_options, delta_version, output, ..self.options.clone() }
    }

    /// Equal only where a file gives the same rows, given the same read options.
    pub(crate) fn identity(&self, index: usize) -> Result<String> {
        let InputFile { location, stat, deletions, .. } = self.file(index, 0..0)?;
        let pin = self.shards.as_ref().and_then(|shards| shards.pinned_version(index));
        let deletions = deletions.map(|deletions| deletions.id().to_string()).unwrap_or_default();
        let pin = pin.or(self.images.as_ref().map(|images| images.label(index) as _));
        let (url, name) = (location.url(), self.manifest.listed_name(index).unwrap_or_default());
        let Stat { size, version } = stat;
        Ok(format!("{url}\0{name}\0{size} {version} {} {deletions}", pin.unwrap_or(0)))
    }

    pub(super) fn adopt(&mut self, inferred: &InferredSchema) -> Result<()> {
        let added = self.path_columns().keeping(&inferred.added, &self.options);
        self.settled = (added, Arc::new(decode_schema(&inferred.schema)?)).into();
        Ok(())
    }

    pub(crate) fn allowance(&self, pool: Pool, bytes: usize) -> Allowance {
        let (waiters, lead) = match self.manifest.is_remote() {
            true => (CONCURRENT_FETCHES, bytes),
            false => (0, LOCAL_LEAD_PER_THREAD * pool.threads()),
        };
        Allowance { pool, bytes, waiters, lead }
    }

    pub(crate) fn file(&self, index: usize, share: Range<u64>) -> Result<InputFile> {
        let (location, stat) = (self.manifest.location(index)?, self.manifest.stat(index));
        self.check_is_finished()?;
        // A table's files are never rewritten, and its log knows no store's version of them.
        let stat = if self.tables.is_some() { Stat::immutable(stat.size) } else { stat };
        let deletions = self.tables.as_ref().and_then(|tables| tables.deletions(index));
        Ok(InputFile { index, location, stat, share, piece: Piece::WHOLE, deletions })
    }
}
