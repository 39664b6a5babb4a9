//! Turns a dataset into splits. An operation that needs its input in order reads a pipeline of
//! its own, on the same pool.

use super::function::{self, Mapping};
use super::{Dataset, Operation, Origin, Request, Role, column_indices};
use crate::exec::{self, Allowance, Pipeline, Split, Step};
use crate::source::Block;
use crate::{Monitor, Result};

/// A root split with what its pipeline may use.
pub(super) type Root = (Box<dyn Split<Block>>, Allowance);

impl Dataset {
    pub(super) fn root(&self, request: &Request, monitor: &dyn Monitor) -> Result<Root> {
        let serial =
            |bytes| Allowance { pool: request.pool.clone(), bytes, waiters: 1, lead: bytes };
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
                    // A stage may pass on its counts in a block without columns.
                    if block.data.num_columns() == 0 {
                        return Ok(block);
                    }
                    let data =
                        block.data.project(&column_indices(block.data.schema_ref(), &names)?)?;
                    Ok(Block { data, ..block })
                };
                Ok((exec::mapped(split, select), allowance))
            }
            Origin::Stage(parent, Operation::Limit(rows)) => {
                let (left, own) =
                    (rows.saturating_sub(request.from.rows_before), request.bytes / 4);
                let input =
                    (left > 0).then(|| parent.pipeline(request, own, monitor)).transpose()?;
                Ok((Box::new(Slice { input, skip: 0, left }), serial(own)))
            }
            Origin::Stage(parent, Operation::Skip(rows)) => {
                let own = request.bytes / 4;
                let input = Some(parent.pipeline(request, own, monitor)?);
                Ok((Box::new(Slice { input, skip: *rows, left: u64::MAX }), serial(own)))
            }
            Origin::Stage(parent, Operation::Apply(applied)) => {
                // No waiters, so that `threads` bounds the calls that run at once.
                let calls = |bytes| Allowance { waiters: 0, ..serial(bytes) };
                if let Some(scan) = parent.scan().filter(|_| applied.role() == Role::Reader) {
                    return Ok((function::reader(&**applied, scan), calls(request.bytes)));
                }
                let own = request.bytes / 2;
                let input =
                    parent.pipeline(&Request { views: false, ..request.clone() }, own, monitor)?;
                Ok((Box::new(Mapping::new(&**applied, input, parent.scan().cloned())), calls(own)))
            }
        }
    }

    /// Starts this dataset as the input of a stage that keeps `own` bytes of the allowance.
    fn pipeline(
        &self,
        request: &Request,
        own: usize,
        monitor: &dyn Monitor,
    ) -> Result<Pipeline<Block>> {
        let (split, allowance) =
            self.root(&Request { bytes: request.bytes - own, ..request.clone() }, monitor)?;
        Ok(Pipeline::new(split, allowance))
    }
}

struct Slice {
    input: Option<Pipeline<Block>>,
    skip: u64,
    left: u64,
}

impl Split<Block> for Slice {
    fn step(&mut self, monitor: &dyn Monitor) -> Result<Step<Block>> {
        let Some(input) = self.input.as_mut().filter(|_| self.left > 0) else {
            return Ok(Step::Done);
        };
        let Some(block) = input.next(monitor)? else { return Ok(Step::Done) };
        self.left = self.left.saturating_sub(block.tally.passed);
        let first = block.tally.rows.min(self.skip);
        let rows = (block.tally.rows - first).min(self.left);
        self.skip -= first;
        self.left -= rows;
        let kept = block.data.slice(first as usize, rows as usize);
        Ok(Step::ready(block.with_rows(kept)))
    }
}
