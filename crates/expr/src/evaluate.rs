//! Walks a tree over the rows of a batch.

use std::sync::Arc;

use arrow_arith::boolean::{and_kleene, is_null, not, or_kleene};
use arrow_array::{Array, BooleanArray, RecordBatch, UInt32Array};
use arrow_buffer::BooleanBuffer;
use arrow_select::filter::filter_record_batch;
use arrow_select::take::take;
use arrow_select::zip::zip;

use crate::compare::{compare, is_in};
use crate::error::Result;
use crate::tree::{Comparison, Kind, Node};
use crate::value::Value;
use crate::{arithmetic, cast, coerce, functions, nested};

#[derive(Clone, Copy)]
pub struct Rows<'a> {
    batch: &'a RecordBatch,
    /// Whether an operand is computed only for the rows whose result is still open.
    is_sparing: bool,
}

/// The rows where `truth` has this value, and is not null.
pub fn rows_where(wanted: bool, truth: &BooleanArray) -> BooleanBuffer {
    let values = if wanted { truth.values().clone() } else { !truth.values() };
    truth.nulls().map_or(values.clone(), |nulls| &values & nulls.inner())
}

impl<'a> Rows<'a> {
    pub fn all_at_once(batch: &'a RecordBatch) -> Self {
        Self { batch, is_sparing: false }
    }

    pub fn as_needed(batch: &'a RecordBatch) -> Self {
        Self { batch, is_sparing: true }
    }

    pub fn evaluate(self, node: &Node) -> Result<Value> {
        self.value(node).map_err(|fault| fault.at(node.at))
    }

    /// The values of the `needed` rows. Those of the others may be anything.
    fn some(self, node: &Node, needed: &BooleanBuffer) -> Result<Value> {
        if !self.is_sparing {
            return self.evaluate(node);
        }
        let batch = &filter_record_batch(self.batch, &BooleanArray::new(needed.clone(), None))?;
        let value = Rows { batch, ..self }.evaluate(node)?;
        if value.is_constant {
            return Ok(value);
        }
        let mut next = 0..;
        let places =
            UInt32Array::from_iter(needed.iter().map(|it| it.then(|| next.next()).flatten()));
        Ok(Value { array: take(&value.array, &places, None)?, ..value })
    }

    fn condition(self, node: &Node, needed: &BooleanBuffer) -> Result<BooleanArray> {
        self.some(node, needed)?.truth(needed.len()).map_err(|fault| fault.at(node.at))
    }

    fn value(self, node: &Node) -> Result<Value> {
        let (rows, operands) = (self.batch.num_rows(), &node.operands[..]);
        let all = || operands.iter().map(|it| self.evaluate(it)).collect::<Result<Vec<_>>>();
        let first = || self.evaluate(&operands[0]);
        match &node.kind {
            Kind::Column(name) => {
                let fields = self.batch.schema_ref().fields();
                let at = name.require(fields, "column")?;
                Value::of_field(&fields[at], self.batch.column(at), false)
            }
            Kind::Literal(array) => Ok(Value::new(array.clone(), true)),
            Kind::Member(name) => nested::member(&first()?, name),
            Kind::Item => nested::item(&first()?, &self.evaluate(&operands[1])?, rows),
            Kind::Compare(how) => compare(*how, &first()?, &self.evaluate(&operands[1])?),
            Kind::Between => {
                let values = all()?;
                let low = compare(Comparison::AtLeast, &values[0], &values[1])?.truth(rows)?;
                let high = compare(Comparison::AtMost, &values[0], &values[2])?.truth(rows)?;
                Ok(and_kleene(&low, &high)?.into())
            }
            Kind::In => Ok(is_in(&all()?, rows)?.into()),
            Kind::And | Kind::Or => self.connect(matches!(node.kind, Kind::Or), operands),
            Kind::Not => Ok(not(&first()?.truth(rows)?)?.into()),
            Kind::IsNull => {
                let value = first()?;
                let value = if value.is_json { value.text()? } else { value };
                Ok(value.with(Arc::new(is_null(&value.array)?)))
            }
            Kind::Arithmetic(how) => {
                arithmetic::apply(*how, &first()?, &self.evaluate(&operands[1])?)
            }
            Kind::Negate => arithmetic::negate(&first()?),
            Kind::Case { has_subject: true } => self.case(Some(first()?), &operands[1..]),
            Kind::Case { has_subject: false } => self.case(None, operands),
            Kind::Coalesce => self.coalesce(operands),
            Kind::Cast { to, gives_null } => cast::cast(&first()?, to, *gives_null),
            Kind::Call(name) => functions::call(name, &all()?, rows),
            Kind::Matches(regex) => functions::matches(&first()?, regex),
        }
    }

    /// `deciding` is the truth of an operand that settles the result: true for `or`.
    fn connect(self, deciding: bool, operands: &[Node]) -> Result<Value> {
        let join = if deciding { or_kleene } else { and_kleene };
        let mut truth =
            self.condition(&operands[0], &BooleanBuffer::new_set(self.batch.num_rows()))?;
        for operand in &operands[1..] {
            truth = join(&truth, &self.condition(operand, &!&rows_where(deciding, &truth))?)?;
        }
        Ok(truth.into())
    }

    fn case(self, subject: Option<Value>, operands: &[Node]) -> Result<Value> {
        let rows = self.batch.num_rows();
        let (mut open, mut taken, mut results) =
            (BooleanBuffer::new_set(rows), Vec::new(), Vec::new());
        for arm in operands.chunks(2) {
            let own = match (arm, &subject) {
                ([test, _], None) => &open & &rows_where(true, &self.condition(test, &open)?),
                ([choice, _], Some(subject)) => {
                    let equal = compare(Comparison::Equal, subject, &self.some(choice, &open)?)?;
                    &open & &rows_where(true, &equal.truth(rows)?)
                }
                _ => open.clone(),
            };
            results.push(self.some(&arm[arm.len() - 1], &own)?);
            open = &open & &!&own;
            taken.push(own);
        }
        chosen(&results, taken, rows)
    }

    fn coalesce(self, operands: &[Node]) -> Result<Value> {
        let rows = self.batch.num_rows();
        let (mut open, mut taken, mut results) =
            (BooleanBuffer::new_set(rows), Vec::new(), Vec::new());
        for operand in operands {
            let value = self.some(operand, &open)?;
            let plain = if value.is_json { value.text()? } else { value.clone() };
            let absent = is_null(&plain.spread(rows)?)?;
            taken.push(&open & &!absent.values());
            open = &open & absent.values();
            results.push(value);
        }
        chosen(&results, taken, rows)
    }
}

/// Each result for the rows that it has taken, and the last for the rest.
fn chosen(results: &[Value], taken: Vec<BooleanBuffer>, rows: usize) -> Result<Value> {
    let results = coerce::unified(results)?;
    let mut array = results[results.len() - 1].spread(rows)?;
    for (result, own) in results.iter().zip(taken).rev().skip(1) {
        array = zip(&BooleanArray::new(own, None), result, &array)?;
    }
    Ok(Value::new(array, false))
}
