//! What a format implements.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use shardmill_delta::{DeletedRows, DeletionVector};
use shardmill_store::{File, Location, Stat};

use super::{Block, Evidence, Piece, Pruning, steps};
use crate::Result;
use crate::exec::{Split, waiting};

/// The index of a file, and the bytes of it that a scan covers.
pub(super) type Share = (usize, Range<u64>);

#[derive(Clone)]
pub struct InputFile {
    /// The file's index in the manifest.
    pub(crate) index: usize,
    pub location: Location,
    pub stat: Stat,
    /// The part to read, in bytes. Shares that tile a file must give each of its rows once.
    pub(crate) share: Range<u64>,
    /// The part of the share to read. Only Parquet and text by lines are given several.
    pub(crate) piece: Piece,
    /// The rows that a Delta table has deleted from it. No count or number of rows includes them.
    pub(crate) deletions: Option<Arc<DeletionVector>>,
}

impl InputFile {
    pub fn open(&self) -> Result<File> {
        Ok(self.location.open(self.stat)?)
    }

    /// How many rows it gives, if it stores so many.
    pub(crate) fn live_rows(&self, stored: u64) -> u64 {
        stored.saturating_sub(self.deletions.as_ref().map_or(0, |deletions| deletions.count()))
    }

    pub(crate) fn deleted_rows(&self, stored: u64) -> Result<DeletedRows> {
        let read = |deletions: &Arc<DeletionVector>| Ok(waiting(|| deletions.read(stored))?);
        self.deletions.as_ref().map_or(Ok(DeletedRows::default()), read)
    }

    /// The share as rows, for a format that knows how many the file has.
    pub(crate) fn share_of(&self, rows: u64) -> Range<u64> {
        let row = |byte| (u128::from(rows) * u128::from(byte)).checked_div(self.stat.size.into());
        row(self.share.start).unwrap_or(0) as u64
            ..row(self.share.end).map_or(rows, |row| row as u64)
    }
}

/// The first row to read, counted within a file's share.
#[derive(Clone, Copy)]
pub(crate) enum Start {
    At(u64),
    /// This row or an earlier one, so that the blocks are those of a read from the top.
    Before(u64),
}

/// What the consumer of a file's blocks asks for.
#[derive(Clone)]
pub(crate) struct Wanted {
    /// The selected columns. A reader may give them in any order and type that casts exactly.
    pub schema: SchemaRef,
    /// Whether the user chose the columns. If not, a column outside `schema` is an error.
    pub chosen: bool,
    /// Whether strings and bytes may stay views into the decoder's buffers.
    pub views: bool,
    /// Whether `schema` is a writer's, which the input's options do not change.
    pub is_output: bool,
    /// Only Parquet can leave rows undecoded; see [`super::Tally::passed`].
    pub start: Start,
    pub resources: crate::Resources,
    pub pruning: Option<Pruning>,
}

impl Wanted {
    /// These columns and no other, in these types.
    pub fn exactly(schema: SchemaRef) -> Self {
        Self {
            schema,
            chosen: false,
            views: false,
            is_output: false,
            start: Start::At(0),
            resources: Default::default(),
            pruning: None,
        }
    }
}

/// What a file's metadata tells without its rows being read.
#[derive(Debug, Clone, Default)]
pub(crate) struct Survey {
    pub rows: u64,
    /// The MDS columns that are known to hold a null.
    pub with_nulls: BTreeSet<String>,
    /// Whether other columns may hold one too.
    pub unsure: bool,
}

/// What a footer tells a loader about a row group.
pub(crate) struct GroupStats {
    pub rows: u64,
    /// All columns before compression, as the footer states it.
    pub bytes: u64,
    /// An estimate, for the selected columns.
    pub decoded: u64,
    /// Tells groups of equal size apart by their statistics. Checkpoints depend on it.
    pub digest: u64,
}

/// Methods are called on the pool, for many files at once. The caller adds the file to errors.
pub(crate) trait Reader: Send + Sync {
    /// The schema of one file, judged by its metadata or its opening rows.
    fn schema(&self, file: &InputFile) -> Result<SchemaRef>;

    /// What about `bytes` of a file say about the schema, for a format that stores none.
    fn sample(&self, file: &InputFile, _bytes: u64) -> Result<Box<dyn Split<Evidence>>> {
        Ok(steps::one(Evidence::Schema(self.schema(file)?)))
    }

    fn split(&self, file: InputFile, wanted: &Wanted) -> Box<dyn Split<Block>>;

    /// `None` if the format has no such metadata.
    fn survey(&self, _file: &InputFile, _schema: &SchemaRef) -> Result<Option<Survey>> {
        Ok(None)
    }

    /// Empty if the format has none.
    fn row_groups(&self, _file: &InputFile, _selected: &SchemaRef) -> Result<Vec<GroupStats>> {
        Ok(Vec::new())
    }
}
