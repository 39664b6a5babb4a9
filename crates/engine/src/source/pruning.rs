//! The conditions that let a scan pass over files and row groups without reading them.

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use shardmill_expr::{Bounds, Expression, Statistics};

/// Rows that fail one of the conditions may be left out, and need not be.
#[derive(Clone)]
pub(crate) struct Pruning {
    pub conditions: Vec<Expression>,
    /// The columns whose values reach the conditions as they are stored.
    pub columns: SchemaRef,
    /// One row, of the columns that have one value in the file at hand.
    pub constants: Option<RecordBatch>,
}

impl Pruning {
    /// For each of so many groups of a file's rows, whether it must be read.
    pub(super) fn needed(
        &self,
        groups: usize,
        bounds: &dyn Fn(&[&str]) -> Option<Bounds>,
    ) -> Vec<bool> {
        let (fields, constants) = (self.columns.fields(), self.constants.as_ref());
        let statistics = Statistics { groups, fields, constants, bounds };
        self.conditions.iter().fold(vec![true; groups], |needed, condition| {
            needed.into_iter().zip(condition.may_hold(&statistics)).map(|(a, b)| a && b).collect()
        })
    }

    pub(super) fn with_constants(&self, constants: RecordBatch) -> Self {
        Self { constants: Some(constants), ..self.clone() }
    }

    /// Whether the constants alone leave a chance.
    pub(super) fn needs_file(&self) -> bool {
        self.needed(1, &|_| None)[0]
    }
}
