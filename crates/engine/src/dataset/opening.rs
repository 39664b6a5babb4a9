//! A look at a dataset's first rows. A source that cannot be read twice is not.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};

use super::{Dataset, Origin, Request};
use crate::exec::{Pipeline, Split, Step, Weigh};
use crate::source::Block;
use crate::{Monitor, Result};

const OPENING_BYTES: usize = 8 << 20;
const OPENING_ROWS: usize = 10_000;

/// A pipeline, and the blocks that have been taken from it.
pub(super) struct Started {
    seen: VecDeque<Block>,
    rest: Pipeline<Block>,
    process: u32,
}

impl Split<Block> for Started {
    fn step(&mut self, monitor: &dyn Monitor) -> Result<Step<Block>> {
        let block = self
            .seen
            .pop_front()
            .map_or_else(|| self.rest.next(monitor), |block| Ok(Some(block)))?;
        Ok(block.map_or(Step::Done, Step::ready))
    }
}

impl Dataset {
    pub(super) fn take_started(&self) -> Option<Started> {
        self.0
            .started
            .try_lock()
            .ok()?
            .take()
            .filter(|started| started.process == std::process::id())
    }

    /// Stops the run that was started for the schema, for a caller that will not take it over.
    pub(crate) fn stop_started(&self) {
        drop(self.take_started());
    }

    /// Stops the runs that dropping this dataset would stop, so that the caller chooses where.
    pub fn stop_unshared(&mut self) {
        let Some(node) = Arc::get_mut(&mut self.0) else { return };
        node.started = Default::default();
        if let Origin::Stage(parent, _) = &mut node.origin {
            parent.stop_unshared();
        }
    }

    /// The first blocks, until they hold `rows` rows or a few mebibytes.
    fn look(&self, rows: usize, monitor: &dyn Monitor) -> Result<Vec<RecordBatch>> {
        let mut started = self.take_started().map_or_else::<Result<_>, _, _>(
            || {
                let mut request = Request::reading(self.resources());
                if self.is_repeatable() {
                    // Whatever is read ahead is thrown away.
                    request.bytes = 0;
                }
                let (split, allowance) = self.root(&request, monitor)?;
                Ok(Started {
                    seen: VecDeque::new(),
                    rest: Pipeline::new(split, allowance),
                    process: std::process::id(),
                })
            },
            Ok,
        )?;
        let (mut batches, mut seen_rows, mut seen_bytes) = (Vec::new(), 0, 0);
        while seen_rows < rows && (seen_bytes < OPENING_BYTES || seen_rows == 0) {
            if batches.len() == started.seen.len() {
                started.seen.extend(started.rest.next(monitor)?);
            }
            let Some(block) = started.seen.get(batches.len()) else { break };
            seen_rows += block.data.num_rows();
            seen_bytes += block.weight().max(1024);
            batches.push(block.data.clone());
        }
        batches.retain(|batch| batch.num_columns() > 0);
        if let Some(mut kept) = self.0.started.try_lock().ok().filter(|_| !self.is_repeatable()) {
            *kept = Some(started);
        }
        Ok(batches)
    }

    /// The rows from which a writer plans. They do not depend on threads or memory.
    pub(crate) fn opening(&self, monitor: &dyn Monitor) -> Result<Vec<RecordBatch>> {
        self.look(OPENING_ROWS, monitor)
    }

    /// The one schema that a writer gives all rows: for batches made by the user's code, the
    /// narrowest that holds the opening ones.
    pub fn settled_schema(&self, monitor: &dyn Monitor) -> Result<SchemaRef> {
        if let Some(settled) = self.0.settled.get() {
            return Ok(settled.clone());
        }
        let mut schema = self.schema(monitor)?;
        if self.is_repeatable() {
            return Ok(schema);
        }
        for batch in self.opening(monitor)? {
            if batch.num_rows() > 0 && schema.fields() != batch.schema_ref().fields() {
                schema = shardmill_values::unify(&schema, batch.schema_ref())?.into();
            }
        }
        Ok(self.0.settled.get_or_init(|| schema).clone())
    }

    pub(super) fn first_schema(&self, monitor: &dyn Monitor) -> Result<SchemaRef> {
        Ok(self
            .look(1, monitor)?
            .last()
            .map_or_else(|| Schema::empty().into(), RecordBatch::schema))
    }
}
