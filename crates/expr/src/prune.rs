//! Tells from statistics alone which groups of rows an expression may be true for. Whatever is in
//! doubt may be.

use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, RecordBatch};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{DataType, Fields, Schema};

use crate::compare::compare;
use crate::error::Result;
use crate::evaluate::{Rows, rows_where};
use crate::tree::Comparison::{self, *};
use crate::tree::{Kind, Node};
use crate::value::Value;

/// With more choices, an `in` costs more to test against the groups than it is likely to save.
const MOST_CHOICES: usize = 1000;

/// What is known of one column, with an entry for each group.
pub struct Bounds {
    /// No value is below this, or it is null. NaN does not count.
    pub least: ArrayRef,
    pub most: ArrayRef,
    pub may_hold_null: BooleanBuffer,
    pub may_hold_value: BooleanBuffer,
    pub may_hold_nan: BooleanBuffer,
}

pub struct Statistics<'a> {
    pub groups: usize,
    /// The columns that the expression is evaluated over.
    pub fields: &'a Fields,
    /// One row, of the columns that have one value in all groups.
    pub constants: Option<&'a RecordBatch>,
    /// Takes the name of a column, and then perhaps those of fields of structs.
    pub bounds: &'a dyn Fn(&[&str]) -> Option<Bounds>,
}

pub fn may_be(truth: bool, node: &Node, statistics: &Statistics) -> BooleanBuffer {
    let groups = statistics.groups;
    let each = || node.operands.iter().map(|operand| may_be(truth, operand, statistics));
    let known = match (&node.kind, truth) {
        (Kind::Not, _) => Some(may_be(!truth, &node.operands[0], statistics)),
        (Kind::And, true) | (Kind::Or, false) => each().reduce(|a, b| &a & &b),
        (Kind::And, false) | (Kind::Or, true) => each().reduce(|a, b| &a | &b),
        _ => by_constants(truth, node, statistics).or_else(|| by_bounds(truth, node, statistics)),
    };
    known.unwrap_or_else(|| BooleanBuffer::new_set(groups))
}

fn by_constants(truth: bool, node: &Node, statistics: &Statistics) -> Option<BooleanBuffer> {
    let (constants, fields) = (statistics.constants?, statistics.fields);
    let is_constant = |at: usize| constants.column_by_name(fields[at].name()).is_some();
    if node.any_name(&|name| !name.find(fields).is_some_and(is_constant)) {
        return None;
    }
    let own = Rows::as_needed(constants).evaluate(node).ok()?.truth(1).ok()?;
    (!rows_where(truth, &own).value(0)).then(|| BooleanBuffer::new_unset(statistics.groups))
}

fn bounds_of(node: &Node, statistics: &Statistics) -> Option<Bounds> {
    let (mut fields, mut path) = (Some(statistics.fields), Vec::new());
    for name in node.path()? {
        let field = &fields?[name.find(fields?)?];
        path.push(field.name().as_str());
        fields = if let DataType::Struct(inner) = field.data_type() { Some(inner) } else { None };
    }
    (statistics.bounds)(&path)
}

fn constant(node: &Node) -> Option<Value> {
    let nothing = RecordBatch::new_empty(Schema::empty().into());
    Rows::all_at_once(&nothing).evaluate(node).ok().filter(|value| value.is_constant)
}

fn by_bounds(truth: bool, node: &Node, statistics: &Statistics) -> Option<BooleanBuffer> {
    let (subject, others) = node.operands.split_first()?;
    let test = |how, bounds: &Bounds, other| {
        let how = if truth { how } else { opposite(how)? };
        may_compare(how, bounds, &constant(other)?).ok()
    };
    let all = |a: BooleanBuffer, b: BooleanBuffer| &a & &b;
    let any = |a: BooleanBuffer, b: BooleanBuffer| &a | &b;
    match &node.kind {
        Kind::IsNull => bounds_of(subject, statistics)
            .map(|it| if truth { it.may_hold_null } else { it.may_hold_value }),
        Kind::Compare(Distinct) => None,
        Kind::Compare(how) => match bounds_of(subject, statistics) {
            Some(bounds) => test(*how, &bounds, &others[0]),
            None => test(mirrored(*how), &bounds_of(&others[0], statistics)?, subject),
        },
        Kind::Between => {
            let bounds = bounds_of(subject, statistics)?;
            let (low, high) =
                (test(AtLeast, &bounds, &others[0])?, test(AtMost, &bounds, &others[1])?);
            Some(if truth { all(low, high) } else { any(low, high) })
        }
        Kind::In if others.len() <= MOST_CHOICES => {
            let bounds = bounds_of(subject, statistics)?;
            let each =
                Option::<Vec<_>>::from_iter(others.iter().map(|it| test(Equal, &bounds, it)))?;
            if truth { each.into_iter().reduce(any) } else { each.into_iter().reduce(all) }
        }
        _ => None,
    }
}

fn opposite(how: Comparison) -> Option<Comparison> {
    let pairs = [(Equal, Unequal), (Less, AtLeast), (Greater, AtMost)];
    pairs.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]).find(|it| it.0 == how).map(|it| it.1)
}

/// The same comparison with its sides swapped.
fn mirrored(how: Comparison) -> Comparison {
    match how {
        Less => Greater,
        Greater => Less,
        AtMost => AtLeast,
        AtLeast => AtMost,
        same => same,
    }
}

/// The groups in which some value may stand in this relation to the constant.
fn may_compare(how: Comparison, bounds: &Bounds, constant: &Value) -> Result<BooleanBuffer> {
    let groups = bounds.may_hold_value.len();
    let nan = Value::new(Arc::new(Float64Array::from(vec![f64::NAN])), true);
    let is_float = bounds.least.data_type().is_floating();
    let holds = |how, left: &Value, right: &Value| compare(how, left, right)?.truth(groups);
    let may = |how, bound: &ArrayRef| -> Result<BooleanBuffer> {
        let bound = Value::new(bound.clone(), false);
        let may = !&rows_where(false, &holds(how, &bound, constant)?);
        // Old writers let a NaN into the bounds, which then say nothing.
        Ok(if is_float { &may | &rows_where(true, &holds(Equal, &bound, &nan)?) } else { may })
    };
    let (least, most) = (&bounds.least, &bounds.most);
    let mut may = match how {
        Less | AtMost => may(how, least)?,
        Greater | AtLeast => may(how, most)?,
        Equal => &may(AtMost, least)? & &may(AtLeast, most)?,
        Unequal | Distinct => &may(Unequal, least)? | &may(Unequal, most)?,
    };
    if is_float {
        may = &may | &(&bounds.may_hold_nan & &rows_where(true, &holds(how, &nan, constant)?));
    }
    Ok(&may & &bounds.may_hold_value)
}
