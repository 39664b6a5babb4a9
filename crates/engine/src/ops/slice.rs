//! `limit` and `skip`: a range of rows, by their numbers.

use std::ops::Range;

use arrow_schema::Schema;
use serde::{Deserialize, Serialize};

use super::operator::{Context, Kernel, Needed, Operator, Properties};
use super::ordered::OrderedBlocks;
use crate::exec::{Split, Step};
use crate::source::Block;
use crate::{Monitor, Result};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Limit(pub u64);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Skip(pub u64);

pub trait RowRange {
    fn rows(&self) -> Range<u64>;
}

impl RowRange for Limit {
    fn rows(&self) -> Range<u64> {
        0..self.0
    }
}

impl RowRange for Skip {
    fn rows(&self) -> Range<u64> {
        self.0..u64::MAX
    }
}

impl<T: RowRange> Operator for T {
    fn properties(&self) -> Properties {
        let kept_rows = Some(self.rows());
        let is_counted = self.rows().start > 0;
        Properties {
            kept_rows,
            keeps_values: true,
            is_native: true,
            is_counted,
            ..Properties::default()
        }
    }

    fn describe(&self) -> (&'static str, String) {
        match self.rows() {
            Range { start, end: u64::MAX } => ("skip", start.to_string()),
            Range { end, .. } => ("limit", end.to_string()),
        }
    }

    fn needs(&self, wanted: Needed, _: &Schema) -> Needed {
        wanted
    }

    fn kernel(&self, _: &Context) -> Kernel {
        let rows = self.rows();
        Kernel::Ordered(Box::new(move |input| Box::new(Slicer { input, rows })))
    }
}

struct Slicer {
    input: OrderedBlocks,
    rows: Range<u64>,
}

impl Split<Block> for Slicer {
    fn step(&mut self, monitor: &dyn Monitor) -> Result<Step<Block>> {
        let first = self.input.next_row();
        if first >= self.rows.end {
            return Ok(Step::Done);
        }
        let Some(mut block) = self.input.next_rows(monitor)? else { return Ok(Step::Done) };
        block.tally.position = Some(self.input.position(first).into());
        let offset = |row: u64| row.saturating_sub(first).min(block.tally.rows) as usize;
        let (start, end) = (offset(self.rows.start), offset(self.rows.end));
        let kept = block.data.slice(start, end - start);
        Ok(Step::ready(block.with_rows(kept)))
    }
}
