//! Reads given rows of one file, for formats that know how many they hold.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::SchemaRef;

use super::scan::Share;
use super::{Block, Cursor, InputFile, Scan, Wanted, run};
use crate::flow::Split;
use crate::{Resources, Result};

impl Scan {
    pub(crate) fn file(&self, (index, share): Share) -> Result<InputFile> {
        self.files.file(index, share)
    }

    /// The blocks of `rows`, in a file of `total` rows. A few more rows may follow them.
    pub(crate) fn split_rows(
        &self,
        file: usize,
        rows: Range<u64>,
        total: u64,
        schema: SchemaRef,
        resources: Resources,
    ) -> Box<dyn Split<Block>> {
        let size = self.files.manifest.stat(file).size;
        let end = (u128::from(rows.end) * u128::from(size)).div_ceil(total.into()) as u64;
        let wanted =
            Wanted { schema, chosen: self.is_chosen(), views: false, first_row: 0, resources };
        let from = Cursor { file, row: rows.start, ..Cursor::default() };
        run::runs(self.files.clone(), [(file, 0..end)].into_iter(), Arc::new(wanted), from)
    }

    /// Whether the user has named the columns, so that others may be left out.
    pub(crate) fn is_chosen(&self) -> bool {
        self.columns.is_some() || self.files.options.names_all_columns()
    }
}
