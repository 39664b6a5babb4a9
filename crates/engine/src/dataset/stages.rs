//! Turns a dataset into splits. An operation that needs its input in order reads a pipeline of
//! its own, on the same pool.

use super::{Dataset, Operation, Origin, Request, column_indices};
use crate::flow::{self, Allowance, Pipeline, Split, Step};
use crate::input::Block;
use crate::{Monitor, Result};

/// A root split with what its pipeline may use.
pub(super) type Root = (Box<dyn Split<Block>>, Allowance);

impl Dataset {
    pub(super) fn root(&self, request: &Request, monitor: &dyn Monitor) -> Result<Root> {
        let serial = |bytes| Allowance { pool: request.pool.clone(), bytes, waiters: 1 };
        if let Some(started) = self.take_started() {
            return Ok((Box::new(started), serial(request.bytes / 4)));
        }
        match self.origin() {
            Origin::Scan(scan) => {
                let split = scan.split(request.from, request.views, self.resources(), monitor)?;
                Ok((split, scan.files.allowance(request.pool.clone(), request.bytes)))
            }
            Origin::Producer(producer) => Ok((producer.open()?, serial(request.bytes))),
            Origin::Stage(parent, Operation::Select(names)) => {
                let ((split, allowance), names) = (parent.root(request, monitor)?, names.clone());
                let select = move |block: Block| {
                    let data =
                        block.data.project(&column_indices(block.data.schema_ref(), &names)?)?;
                    Ok(Block { data, ..block })
                };
                Ok((flow::mapped(split, select), allowance))
            }
            Origin::Stage(parent, Operation::Limit(rows)) => {
                let own = request.bytes / 4;
                let (split, allowance) = parent
                    .root(&Request { bytes: request.bytes - own, ..request.clone() }, monitor)?;
                let left = rows.saturating_sub(request.from.rows_before);
                let input = (left > 0).then(|| Pipeline::new(split, allowance));
                Ok((Box::new(Limit { input, left }), serial(own)))
            }
        }
    }
}

struct Limit {
    input: Option<Pipeline<Block>>,
    left: u64,
}

impl Split<Block> for Limit {
    fn step(&mut self, monitor: &dyn Monitor) -> Result<Step<Block>> {
        let Some(input) = self.input.as_mut().filter(|_| self.left > 0) else {
            return Ok(Step::Done);
        };
        let Some(block) = input.next(monitor)? else { return Ok(Step::Done) };
        self.left = self.left.saturating_sub(block.tally.passed);
        let rows = block.tally.rows.min(self.left);
        self.left -= rows;
        let kept = block.data.slice(0, rows as usize);
        Ok(Step::ready(block.with_rows(kept)))
    }
}
