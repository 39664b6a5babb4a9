//! The operators at the end of a plan that make each row from one row. They run on the rows that
//! have been gathered, so what they give is never cached.

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use crate::ops::{Context, Kernel, MapBatch, Op, RowError};
use crate::plan::Plan;
use crate::{Message, Result};

pub(super) struct RowSteps(Vec<MapBatch>);

/// Those of a plan that change anything.
pub(super) fn row_ops(plan: &Plan) -> Vec<Op> {
    let changes = |op: &&Op| op.properties().is_row_for_row && !matches!(op, Op::Indexed(_));
    plan.ops[plan.counted_ops()..].iter().filter(changes).cloned().collect()
}

pub(super) fn output_schema(ops: &[Op], input: SchemaRef) -> Result<SchemaRef> {
    ops.iter().try_fold(input, |schema, op| op.schema(schema))
}

impl RowSteps {
    pub fn new(ops: &[Op]) -> Self {
        let map = |op: &Op| match op.kernel(&Context::default()) {
            Kernel::Map(map) => Some(map),
            _ => None,
        };
        Self(ops.iter().filter_map(map).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn apply(
        &self,
        rows: RecordBatch,
        warnings: &mut Vec<Message>,
    ) -> Result<RecordBatch, RowError> {
        self.0.iter().try_fold(rows, |rows, map| map(rows, warnings))
    }
}
