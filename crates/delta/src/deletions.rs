//! Deletion vectors: the rows that are still in a file, and no longer in the table.

use std::ops::Range;

use arrow_array::BooleanArray;
use arrow_array::builder::BooleanBufferBuilder;
use delta_kernel::Engine;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use roaring::RoaringTreemap;
use shardmill_store::Location;
use url::Url;

use crate::adapter::{Adapter, ROOT};
use crate::table::{DataPath, resolve};
use crate::{DeltaError, Result};

pub struct DeletionVector {
    descriptor: DeletionVectorDescriptor,
    /// The file that holds it. For one that is in the log itself, any place.
    file: Location,
}

fn root_url() -> Result<Url> {
    Url::parse(ROOT).map_err(|error| DeltaError::Log(error.to_string()))
}

impl DeletionVector {
    pub(crate) fn new(descriptor: DeletionVectorDescriptor, root: &Location) -> Result<Self> {
        let url = descriptor.absolute_path(&root_url()?)?.map(String::from).unwrap_or_default();
        let file = match resolve(root, url.strip_prefix(ROOT).unwrap_or(&url))? {
            DataPath::Relative(path) => root.join(&path),
            DataPath::Absolute(file) => file,
        };
        Ok(Self { descriptor, file })
    }

    pub fn count(&self) -> u64 {
        self.descriptor.cardinality.unsigned_abs()
    }

    /// Tells it from the file's other deletion vectors.
    pub fn id(&self) -> String {
        format!("{}@{}", self.descriptor.path_or_inline_dv, self.descriptor.offset.unwrap_or(0))
    }

    /// `rows` is the number of rows that the data file stores.
    pub fn read(&self, rows: u64) -> Result<DeletedRows> {
        let storage = Adapter::File(self.file.clone()).engine().storage_handler();
        let deleted = self.descriptor.read(storage, &root_url()?)?;
        if deleted.len() != self.count() || deleted.max().is_some_and(|last| last >= rows) {
            return Err(DeltaError::Log("a deletion vector does not fit its file".into()));
        }
        Ok(DeletedRows(deleted))
    }
}

/// Rows by their numbers in the file. Those that are not among them are live.
#[derive(Default)]
pub struct DeletedRows(RoaringTreemap);

impl DeletedRows {
    /// How many live rows come before this stored one.
    pub fn live_before(&self, stored: u64) -> u64 {
        stored - stored.checked_sub(1).map_or(0, |last| self.0.rank(last))
    }

    /// The first stored row that has so many live rows before it.
    pub fn stored_after(&self, live: u64) -> u64 {
        let (mut low, mut high) = (live, live + self.0.len());
        while low < high {
            let middle = low + (high - low) / 2;
            if self.live_before(middle) < live { low = middle + 1 } else { high = middle }
        }
        low
    }

    /// Which of these stored rows are live. `None` if all are.
    pub fn live_mask(&self, stored: Range<u64>) -> Option<BooleanArray> {
        let mut deleted = self.0.iter();
        deleted.advance_to(stored.start);
        let mut deleted = deleted.take_while(|row| *row < stored.end).peekable();
        deleted.peek()?;
        let mut mask = BooleanBufferBuilder::new(0);
        mask.append_n((stored.end - stored.start) as usize, true);
        deleted.for_each(|row| mask.set_bit((row - stored.start) as usize, false));
        Some(mask.finish().into())
    }
}
