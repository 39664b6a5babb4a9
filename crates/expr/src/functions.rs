//! The functions that expressions may call.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow_arith::temporal::{DatePart, date_part};
use arrow_array::builder::StringViewBuilder;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, Int64Array, StringViewArray};
use arrow_schema::DataType;
use arrow_string::like;
use shardmill_values::{ByteRows, ListRows};

use crate::cast::cast;
use crate::error::{Fault, Result};
use crate::tree::{Comparison, wrong_type};
use crate::value::Value;
use crate::{arithmetic, compare, nested};

/// Each with its number of arguments.
const FUNCTIONS: [(&str, RangeInclusive<usize>); 20] = [
    ("abs", 1..=1),
    ("coalesce", 1..=usize::MAX),
    ("concat", 1..=usize::MAX),
    ("contains", 2..=2),
    ("day", 1..=1),
    ("ends_with", 2..=2),
    ("hour", 1..=1),
    ("isnan", 1..=1),
    ("len", 1..=1),
    ("length", 1..=1),
    ("lower", 1..=1),
    ("ltrim", 1..=2),
    ("minute", 1..=1),
    ("month", 1..=1),
    ("regexp_matches", 2..=3),
    ("rtrim", 1..=2),
    ("starts_with", 2..=2),
    ("trim", 1..=2),
    ("upper", 1..=1),
    ("year", 1..=1),
];

pub fn checked(name: &str, arguments: usize) -> Result<&'static str> {
    match FUNCTIONS.into_iter().find(|(known, _)| *known == name) {
        Some((name, counts)) if counts.contains(&arguments) => Ok(name),
        Some((name, counts)) => {
            let (least, more) =
                (counts.start(), if counts.start() < counts.end() { " or more" } else { "" });
            Err(Fault::new(format!(
                "{name} is given {arguments} arguments, and takes {least}{more}"
            )))
        }
        None => {
            let known = FUNCTIONS.map(|(name, _)| name).join(", ");
            Err(Fault::new(format!("there is no function {name:?}; the functions are {known}")))
        }
    }
}

pub fn call(name: &str, arguments: &[Value], rows: usize) -> Result<Value> {
    let (first, is_constant) = (&arguments[0], arguments.iter().all(|it| it.is_constant));
    let rows = if is_constant { 1 } else { rows };
    let texts = || arguments.iter().map(Value::text).collect::<Result<Vec<_>>>();
    let array: ArrayRef = match name {
        "len" | "length" => return length(first),
        "abs" => return absolute(&arithmetic::as_number(first)?),
        "isnan" => {
            let nan = Value::new(Arc::new(arrow_array::Float64Array::from(vec![f64::NAN])), true);
            return compare::compare(Comparison::Equal, first, &nan);
        }
        "year" => return part_of(first, DatePart::Year),
        "month" => return part_of(first, DatePart::Month),
        "day" => return part_of(first, DatePart::Day),
        "hour" => return part_of(first, DatePart::Hour),
        "minute" => return part_of(first, DatePart::Minute),
        "contains" if let Some(lists) = ListRows::of(&first.array) => {
            Arc::new(has_item(first, &lists, &arguments[1])?)
        }
        "contains" => Arc::new(like::contains(&first.text()?, &arguments[1].text()?)?),
        "starts_with" => Arc::new(like::starts_with(&first.text()?, &arguments[1].text()?)?),
        "ends_with" => Arc::new(like::ends_with(&first.text()?, &arguments[1].text()?)?),
        "like" | "ilike" => {
            let texts = texts()?;
            let pattern = each_row(&texts[1..], texts[1].array.len(), with_backslashes);
            let kernel = if name == "like" { like::like } else { like::ilike };
            Arc::new(kernel(&texts[0], &texts[1].with(pattern))?)
        }
        "lower" | "upper" => each_row(&texts()?, rows, |texts, out| {
            recase(texts[0]?, name == "upper", out);
            Some(())
        }),
        "trim" | "ltrim" | "rtrim" => each_row(&texts()?, rows, |texts, out| {
            let listed = texts.get(1).map_or(Some(None), |listed| listed.map(Some))?;
            let is_cut = |it: char| listed.map_or_else(|| is_space(it), |all| all.contains(it));
            let text =
                if name == "rtrim" { texts[0]? } else { texts[0]?.trim_start_matches(is_cut) };
            out.push_str(if name == "ltrim" { text } else { text.trim_end_matches(is_cut) });
            Some(())
        }),
        _ => {
            let texts = arguments.iter().map(|it| cast(it, &DataType::Utf8View, false));
            each_row(&texts.collect::<Result<Vec<_>>>()?, rows, |texts, out| {
                out.extend(texts.iter().copied().flatten());
                (name == "concat" || texts.iter().all(Option::is_some)).then_some(())
            })
        }
    };
    Ok(Value::new(array, is_constant))
}

pub fn matches(value: &Value, regex: &regex::Regex) -> Result<Value> {
    let texts = value.text()?.array;
    Ok(value
        .with(Arc::new(BooleanArray::from_unary(texts.as_string_view(), |it| regex.is_match(it)))))
}

/// `make` writes one row's text from those of `texts`, or gives `None` for a null.
fn each_row(
    texts: &[Value],
    rows: usize,
    make: impl Fn(&[Option<&str>], &mut String) -> Option<()>,
) -> ArrayRef {
    let columns: Vec<(&StringViewArray, _)> =
        texts.iter().map(|it| (it.array.as_string_view(), it.is_constant)).collect();
    let (mut built, mut own, mut out) =
        (StringViewBuilder::with_capacity(rows), Vec::new(), String::new());
    for row in 0..rows {
        own.clear();
        out.clear();
        own.extend(columns.iter().map(|&(column, is_constant)| {
            let row = if is_constant { 0 } else { row };
            column.is_valid(row).then(|| column.value(row))
        }));
        built.append_option(make(&own, &mut out).map(|()| &out));
    }
    Arc::new(built.finish())
}

/// Arrow's patterns escape with a backslash, and SQL's only with a character that is named.
fn with_backslashes(texts: &[Option<&str>], out: &mut String) -> Option<()> {
    let escape = texts.get(1).copied().flatten().and_then(|it| it.chars().next());
    let mut characters = texts[0]?.chars();
    while let Some(character) = characters.next() {
        let literal = (Some(character) == escape).then(|| characters.next()).flatten();
        out.extend((literal.is_some() || character == '\\').then_some('\\'));
        out.push(literal.unwrap_or(character));
    }
    Some(())
}

/// A space of any width, but no tab or line end.
fn is_space(character: char) -> bool {
    character.is_whitespace()
        && !character.is_control()
        && !matches!(character, '\u{2028}' | '\u{2029}')
}

/// One character gives one, so the length stays.
fn recase(text: &str, is_upper: bool, out: &mut String) {
    if text.is_ascii() {
        out.push_str(text);
        return if is_upper { out.make_ascii_uppercase() } else { out.make_ascii_lowercase() };
    }
    out.extend(text.chars().flat_map(|character| match character {
        _ if !is_upper => character.to_lowercase().next(),
        'ß' => Some('ẞ'),
        _ if character.to_uppercase().len() > 1 => Some(character),
        _ => character.to_uppercase().next(),
    }));
}

fn length(value: &Value) -> Result<Value> {
    let array = &value.array;
    let lengths = |of: &dyn Fn(usize) -> usize| {
        let lengths = (0..array.len()).map(|row| of(row) as i64);
        Ok(value.with(Arc::new(Int64Array::new(lengths.collect(), array.logical_nulls()))))
    };
    match (ByteRows::of(array), ListRows::of(array)) {
        _ if value.is_json => nested::json_length(value),
        _ if array.data_type().is_null() => lengths(&|_| 0),
        _ if array.data_type().is_string() => {
            let texts = value.text()?.array;
            lengths(&|row| texts.as_string_view().value(row).chars().count())
        }
        (Some(rows), _) => lengths(&|row| rows.get(row).len()),
        (_, Some(lists)) => lengths(&|row| lists.range(row).len()),
        _ => Err(wrong_type("text, bytes or a list", array.data_type())),
    }
}

fn has_item(value: &Value, lists: &ListRows, wanted: &Value) -> Result<BooleanArray> {
    if !wanted.is_constant {
        return Err(Fault::new("contains looks for a constant in a list, not for a column"));
    }
    let items = Value::new(lists.values.clone(), false);
    let equal = compare::compare(Comparison::Equal, &items, wanted)?.truth(lists.values.len())?;
    let is_known = |row| value.array.is_valid(row) && wanted.array.logical_null_count() == 0;
    let has = |row| {
        is_known(row).then(|| lists.range(row).any(|at| equal.is_valid(at) && equal.value(at)))
    };
    Ok((0..value.array.len()).map(has).collect())
}

fn absolute(value: &Value) -> Result<Value> {
    if value.data_type().is_unsigned_integer() || value.data_type().is_null() {
        return Ok(value.clone());
    }
    let opposite = arithmetic::negate(value)?;
    let is_less = compare::compare(Comparison::Less, value, &opposite)?.truth(value.array.len())?;
    Ok(value.with(arrow_select::zip::zip(&is_less, &opposite.array, &value.array)?))
}

fn part_of(value: &Value, part: DatePart) -> Result<Value> {
    if !value.data_type().is_temporal() {
        return Err(wrong_type("a date or a time, such as cast(... as date),", value.data_type()));
    }
    cast(&value.with(date_part(&value.array, part)?), &DataType::Int64, false)
}
