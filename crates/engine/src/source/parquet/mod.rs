//! Parquet, a page at a time.

mod bounds;
mod decode;
mod fetch;
mod footer;
mod group_stats;
mod groups;
mod int96;
mod lists;
mod pages;
mod snappy;
mod survey;
mod thrift;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use arrow_schema::SchemaRef;

use super::{Block, GroupStats, InputFile, Reader, Survey, Wanted, steps};
use crate::Result;
use crate::exec::{self, Split};
pub(crate) use footer::Footer;

/// Footers that planning has read are kept for the run, up to this many bytes.
const KEPT_FOOTER_BYTES: usize = 8 << 20;

#[derive(Default, Clone)]
pub(super) struct Parquet {
    kept: Arc<Mutex<FooterCache>>,
}

#[derive(Default)]
struct FooterCache {
    footers: HashMap<usize, Arc<Footer>>,
    bytes: usize,
}

impl Parquet {
    pub fn footer(&self, file: &InputFile, keep: bool) -> Result<Arc<Footer>> {
        // The lock is only ever tried, because a forked child may have inherited it held.
        if let Some(footer) =
            self.kept.try_lock().ok().and_then(|kept| kept.footers.get(&file.index).cloned())
        {
            return Ok(footer);
        }
        let footer = Arc::new(Footer::read(&file.open()?)?);
        if let Some(mut kept) = self.kept.try_lock().ok().filter(|_| keep) {
            kept.bytes += footer.metadata().memory_size();
            if kept.bytes <= KEPT_FOOTER_BYTES {
                kept.footers.insert(file.index, Arc::new(footer.without_data()));
            }
        }
        Ok(footer)
    }

    pub fn blocks(
        footer: &Footer,
        file: &InputFile,
        wanted: &Wanted,
    ) -> Result<Box<dyn Split<Block>>> {
        let mut splits = groups::splits(footer, file, wanted)?;
        // A small file is decoded in place, so that a run of small files is one split.
        let small = splits.len() == 1 && splits[0].footprint() <= exec::BLOCK_BYTES;
        Ok(splits.pop_if(|_| small).unwrap_or_else(|| exec::forks(splits.into_iter())))
    }

    pub fn group_stats(
        footer: &Footer,
        file: &InputFile,
        selected: &SchemaRef,
    ) -> Result<Vec<GroupStats>> {
        Ok(group_stats::row_groups(footer, &file.deleted_rows(footer.rows())?, selected))
    }
}

impl Reader for Parquet {
    fn schema(&self, file: &InputFile) -> Result<SchemaRef> {
        let footer = self.footer(file, true)?;
        Ok(footer.range_index().map_or(footer.schema().clone(), |it| it.added_to(footer.schema())))
    }

    fn split(&self, file: InputFile, wanted: &Wanted) -> Box<dyn Split<Block>> {
        let (reader, wanted) = (self.clone(), wanted.clone());
        steps::lazy(0, move |_| Self::blocks(&*reader.footer(&file, false)?, &file, &wanted))
    }

    fn survey(&self, file: &InputFile, schema: &SchemaRef) -> Result<Option<Survey>> {
        Ok(Some(survey::survey(&*self.footer(file, true)?, file, schema)))
    }

    fn row_groups(&self, file: &InputFile, selected: &SchemaRef) -> Result<Vec<GroupStats>> {
        Self::group_stats(&Footer::read(&file.open()?)?, file, selected)
    }
}
