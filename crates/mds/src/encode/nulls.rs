//! Fills a batch's nulls, refuses them, or finds the rows that are free of them.

use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, Scalar};
use arrow_buffer::NullBuffer;
use shardmill_message::{Message, Setting, message};
use shardmill_values::{is_binary, plain_type};

use crate::plan::{Planned, rows_without_nulls};
use crate::{Column, Encoding, EncodingPlan, MdsError, NullPolicy, Result};

/// Each column's values, and the rows to keep; `None` if that is all of them.
pub(super) fn settle(
    plan: &EncodingPlan,
    batch: &RecordBatch,
) -> Result<(Vec<ArrayRef>, Option<NullBuffer>)> {
    let (mut arrays, mut usable, mut refused) = (Vec::new(), None, Vec::new());
    for planned in &plan.planned {
        let in_column = |error: MdsError| error.in_column(&planned.column.name);
        let array = filled(planned, batch).map_err(in_column)?;
        let valid = match planned.column.encoding {
            _ if planned.holds_nulls => None,
            Encoding::Json | Encoding::Str => nulls_of(&array),
            _ => rows_without_nulls(&array),
        };
        if let Some(valid) = valid.as_ref().filter(|_| plan.nulls != NullPolicy::Drop) {
            let mut rows = (0..valid.len()).filter(|row| valid.is_null(*row));
            refuse_lone_path(planned, batch, rows.clone()).map_err(in_column)?;
            refused.extend(rows.next().map(|row| (row, planned, array.clone())));
        }
        usable = NullBuffer::union(usable.as_ref(), valid.as_ref());
        arrays.push(array);
    }
    refused.sort_by_key(|(row, ..)| *row);
    let Some(((row, planned, array), others)) = refused.split_first() else {
        return Ok((arrays, usable));
    };
    let others = Vec::from_iter(others.iter().map(|(_, it, _)| format!("{:?}", it.column.name)));
    let cause = refusal(plan, planned, &array.slice(*row, 1), &others);
    Err(MdsError::new(cause).at(*row).in_column(&planned.column.name))
}

fn nulls_of(array: &ArrayRef) -> Option<NullBuffer> {
    array.logical_nulls().filter(|nulls| nulls.null_count() > 0)
}

fn filled(planned: &Planned, batch: &RecordBatch) -> Result<ArrayRef> {
    let array = planned.feed.values(batch)?;
    let Some((fill, valid)) = planned.fill.as_ref().zip(nulls_of(&array)) else { return Ok(array) };
    let valid = BooleanArray::new(valid.into_inner(), None);
    let fill = shardmill_values::cast_exact(fill, array.data_type())?;
    Ok(arrow_select::zip::zip(&valid, &array, &Scalar::new(fill))?)
}

fn refuse_lone_path(
    planned: &Planned,
    batch: &RecordBatch,
    mut null_rows: impl Iterator<Item = usize>,
) -> Result<()> {
    let found = null_rows.find_map(|row| Some((row, planned.feed.lone_path(batch, row)?)));
    let Some((row, path)) = found else { return Ok(()) };
    let json = Setting::Encoding(Some((planned.column.name.clone(), "json".into())));
    let cause = format!("it holds only the path {path:?}, and not the file's bytes");
    let embed = "save the dataset with its files embedded, as save_to_disk does";
    Err(MdsError::new(message!["{cause}; {embed}, or pass ", json, " to store the paths"]).at(row))
}

/// `value` is the one that is refused, and `others` are the batch's other columns with such values.
fn refusal(plan: &EncodingPlan, planned: &Planned, value: &ArrayRef, others: &[String]) -> Message {
    let Column { name, spelling, .. } = &planned.column;
    let inside = value.is_valid(0) && value.data_type().is_nested();
    let subject = if inside { "the list holds a" } else { "the value is" };
    let reason = match plan.nulls {
        NullPolicy::Error => message![Setting::ForbidNulls, " forbids"],
        _ => message!["the {spelling} encoding cannot hold"],
    };
    let others = match others {
        [] => String::new(),
        _ => format!(", and there are nulls in {} too", others.join(", ")),
    };
    let keep_all = match plan.offers_to_keep {
        true => message![Setting::KeepNulls, " to store all columns with nulls as json, "],
        false => "".into(),
    };
    let is_bytes = is_binary(plain_type(value.data_type()));
    let cost = if is_bytes { " and store the bytes as base64" } else { "" };
    let json = Setting::Encoding(Some((name.clone(), "json".into())));
    let keep = if planned.is_fixed { "".into() } else { message![json, " to keep it{cost}, "] };
    let cause = message!["{subject} null, which ", reason, "{others}; pass ", keep_all, keep];
    cause.and(message![
        Setting::DropNulls,
        " to leave such rows out, or ",
        Setting::Fill(name.clone())
    ])
}
