//! Parquet, a page at a time.

mod decode;
mod fetch;
mod footer;
mod groups;
mod int96;
mod lists;
pub(crate) mod outline;
mod pages;
mod snappy;
mod survey;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use arrow_schema::SchemaRef;

use super::{Block, InputFile, Reader, Survey, Wanted};
use crate::exec::{self, Split, Step};
use crate::{Monitor, Result};
pub(crate) use footer::Footer;

/// Footers that planning has read are kept for the run, up to this many bytes.
const KEPT_FOOTER_BYTES: usize = 8 << 20;

#[derive(Default, Clone)]
pub(super) struct Parquet {
    kept: Arc<Mutex<Kept>>,
}

#[derive(Default)]
struct Kept {
    footers: HashMap<usize, Arc<Footer>>,
    bytes: usize,
}

impl Parquet {
    fn footer(&self, file: &InputFile, keep: bool) -> Result<Arc<Footer>> {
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
}

impl Reader for Parquet {
    fn schema(&self, file: &InputFile) -> Result<SchemaRef> {
        Ok(self.footer(file, true)?.schema().clone())
    }

    fn split(&self, file: InputFile, wanted: &Wanted) -> Box<dyn Split<Block>> {
        Box::new(Unopened { reader: self.clone(), file, wanted: wanted.clone(), opened: None })
    }

    fn survey(&self, file: &InputFile, schema: &SchemaRef) -> Result<Option<Survey>> {
        Ok(Some(survey::survey(&*self.footer(file, true)?, file, schema)))
    }
}

struct Unopened {
    reader: Parquet,
    file: InputFile,
    wanted: Wanted,
    opened: Option<Box<dyn Split<Block>>>,
}

impl Split<Block> for Unopened {
    fn step(&mut self, monitor: &dyn Monitor) -> Result<Step<Block>> {
        if let Some(opened) = &mut self.opened {
            return opened.step(monitor);
        }
        let footer = self.reader.footer(&self.file, false)?;
        let mut splits = groups::splits(&footer, &self.file, &self.wanted)?;
        // A small file is decoded in place, so that a run of them is one job.
        let small = splits.len() == 1 && splits[0].footprint() <= exec::BLOCK_BYTES;
        let opened = splits.pop_if(|_| small).unwrap_or_else(|| exec::forks(splits.into_iter()));
        self.opened.insert(opened).step(monitor)
    }
}
