//! The operators at the end of a plan that make each row from one row. They run on the rows that
//! have been gathered, so what they give is never cached.

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use crate::ops::{Context, DecodeImages, Kernel, MapBatch, Op, RowError};
use crate::plan::Plan;
use crate::{Error, Monitor, Result};

enum RowStep {
    Map(MapBatch),
    Decode(DecodeImages),
}

pub(super) struct RowSteps(Vec<RowStep>);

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
        let step = |op: &Op| match (op, op.kernel(&Context::default())) {
            (Op::DecodeImages(decode), _) => Some(RowStep::Decode(decode.clone())),
            (_, Kernel::Map(map)) => Some(RowStep::Map(map)),
            _ => None,
        };
        Self(ops.iter().filter_map(step).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `key` gives a row's [`crate::ops::Round::key`], and `placed` puts a row's place on an error.
    pub fn apply(
        &self,
        rows: RecordBatch,
        key: impl Fn(usize) -> u64,
        placed: impl FnOnce(Error, usize) -> Error,
        monitor: &dyn Monitor,
    ) -> Result<RecordBatch> {
        let mut warnings = Vec::new();
        let done = self.0.iter().try_fold(rows, |rows, step| match step {
            RowStep::Map(map) => map(rows, &mut warnings),
            RowStep::Decode(decode) => decode.apply(&rows, &key, None),
        });
        warnings.into_iter().for_each(|warning| monitor.warn(warning));
        done.map_err(|RowError(error, row)| match row {
            Some(row) => placed(error, row),
            None => error,
        })
    }
}
