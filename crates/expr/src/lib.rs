//! SQL expressions over Arrow batches. Nulls, NaN and the types of results follow DuckDB.
//!
//! Types are taken from the batch at hand, so checking an expression is evaluating it on no rows.

mod arithmetic;
mod cast;
mod coerce;
mod compare;
mod error;
mod evaluate;
mod functions;
mod nested;
mod nulls;
mod parse;
mod prune;
mod tree;
mod value;

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, RecordBatch};
use arrow_schema::Field;

pub use error::ExprError;
use error::{Fault, Result};
use evaluate::Rows;
pub use prune::{Bounds, Statistics};
use tree::Node;
use value::Value;

#[derive(Clone)]
pub struct Expression {
    text: Arc<str>,
    root: Arc<Node>,
}

impl Expression {
    pub fn parse(text: &str) -> Result<Self, ExprError> {
        let root = parse::parse(text).map_err(|fault| fault.within(text))?;
        Ok(Self { text: text.into(), root: root.into() })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether one of its names may stand for this column.
    pub fn may_read(&self, column: &str) -> bool {
        self.root.any_name(&|name| name.may_be(column))
    }

    /// The column that it gives, with strings and bytes in their plain layout.
    pub fn column(&self, name: &str, batch: &RecordBatch) -> Result<(Field, ArrayRef), ExprError> {
        self.run(batch, |value| value.into_column(name, batch.num_rows()))
    }

    /// Its truth for each row.
    pub fn test(&self, batch: &RecordBatch) -> Result<BooleanArray, ExprError> {
        self.run(batch, |value| value.truth(batch.num_rows()))
    }

    /// For each group of rows, false only if the expression is true for none of them.
    pub fn may_hold(&self, statistics: &Statistics) -> Vec<bool> {
        prune::may_be(true, &self.root, statistics).iter().collect()
    }

    /// Whether it can give a null, if only these columns hold any.
    pub fn may_give_null(&self, with_nulls: &[&str]) -> bool {
        nulls::may_give_null(&self.root, with_nulls)
    }

    /// Whether it is never true where this column is null.
    pub fn rejects_null(&self, column: &str) -> bool {
        nulls::rules_out_null(true, &self.root, column)
    }

    fn run<T>(
        &self,
        batch: &RecordBatch,
        finish: impl Fn(Value) -> Result<T>,
    ) -> Result<T, ExprError> {
        // The error may be in a row that a `case`, an `and` or an `or` would not have come to.
        let value = Rows::all_at_once(batch).evaluate(&self.root);
        let value = value.or_else(|_| Rows::as_needed(batch).evaluate(&self.root));
        value.and_then(finish).map_err(|fault: Fault| fault.within(&self.text))
    }
}
