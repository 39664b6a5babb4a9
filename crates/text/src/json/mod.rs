//! Rows from JSON objects.

mod field;
mod records;

use arrow_schema::Field;
use shardmill_message::{Message, Setting, message};
use shardmill_values::json::{Kind, Scanner, validate};
use shardmill_values::{RowBuilder, ValueError, excerpt};

pub(crate) use field::FieldFilter;
use records::Records;
pub(crate) use records::{Framing, last_end};

use crate::batch::{Tally, check_utf8};
use crate::error::{FIX_ROW, NEW_KEY, WIDEN};
use crate::shape::{Members, Seen, Shape};
use crate::{Chunk, Fault, Inference, Parsed};

pub(crate) fn parse(mut tally: Tally, framing: Framing) -> Result<Parsed, Fault> {
    let (chunk, columns) = (tally.chunk, tally.columns);
    let fields = columns.schema.fields();
    let mut builder = RowBuilder::new(fields).map_err(|error| tally.unbuildable(error))?;
    if columns.selected {
        builder = builder.skipping_unknown_keys();
    }
    columns.declared.iter().for_each(|name| builder.declare(name));
    let mut records = Records::new(chunk, framing);
    while !tally.is_full()
        && let Some(range) = records.next()?
    {
        let record = &chunk.text[range.clone()];
        let pushed = tally.check_utf8(&range).and_then(|()| {
            let mut scanner = Scanner::new(record);
            let pushed = builder.push_object(&mut scanner).and_then(|()| scanner.end());
            pushed.map_err(|error| {
                let column = builder.culprit().map(|index| fields[index].name().clone());
                builder.truncate(tally.rows);
                let declared = column.as_ref().is_some_and(|name| columns.declared.contains(name));
                let misfit = if error.misfit && !declared { WIDEN } else { FIX_ROW };
                let remedy = if error.new_key { NEW_KEY } else { misfit };
                let fault = check_syntax(record).err().unwrap_or(Fault::new(error.cause, remedy));
                Fault { column, ..fault }
            })
        });
        match pushed {
            Ok(()) => tally.rows += 1,
            Err(fault) => tally.reject(range.start, fault)?,
        }
        if let Some(factor) = tally.forecast(&range) {
            builder.reserve_times(factor);
        }
    }
    let altered = builder.altered_columns().map(|index| fields[index].name());
    tally
        .notes
        .extend(altered.filter(|it| !columns.declared.contains(*it)).map(|it| altered_note(it)));
    tally.finish(builder.finish(), records.position())
}

/// The warning for a column whose struct or list does not give back the JSON that it was made of.
pub fn altered_note(column: &str) -> Message {
    let cause = "to share one type, its values get nulls for absent keys or floats for integers";
    let remedy = Setting::JsonColumn(column.into());
    message!["column {column:?}: {cause}; pass ", remedy, " to keep the values as they are written"]
}

/// The type that holds all of these JSON values.
pub fn infer_values<'a>(
    name: &str,
    values: impl Iterator<Item = &'a [u8]>,
) -> Result<Field, ValueError> {
    let (mut shape, mut key) = (Shape::default(), Vec::new());
    for value in values {
        observe(&mut shape, &mut Scanner::new(value), &mut key)?;
    }
    Ok(shape.json_field(name, 0))
}

fn check_syntax(record: &[u8]) -> Result<(), Fault> {
    validate(record).map_err(|error| Fault::new(error.cause, FIX_ROW))?;
    if record.starts_with(b"{") {
        return Ok(());
    }
    let cause = format!("a row must be a JSON object, not {}", excerpt(record.trim_ascii()));
    Err(Fault::new(cause, FIX_ROW))
}

/// Fails if no record is well formed, since the file is then most likely not JSON at all.
pub(crate) fn infer(chunk: &Chunk, framing: Framing) -> Result<Inference, Fault> {
    let mut inference = Inference::default();
    let mut records = Records::new(chunk, framing);
    let (mut good, mut first_fault, mut key) = (0, None, Vec::new());
    loop {
        let range = match records.next() {
            Ok(Some(range)) => range,
            Ok(None) => break,
            Err(fault) => {
                first_fault.get_or_insert(fault);
                break;
            }
        };
        let record = &chunk.text[range.clone()];
        // Checking first keeps the half of a broken record from shaping the schema.
        let observed = check_utf8(record).and_then(|()| check_syntax(record)).and_then(|()| {
            observe_members(&mut inference.columns, &mut Scanner::new(record), &mut key)
                .map_err(|error| Fault::new(error.cause, FIX_ROW))
        });
        match observed {
            _ if inference.columns.is_overfull() => {
                return Err(Fault::too_many_columns().on(chunk.line_at(range.start)));
            }
            Ok(()) => good += 1,
            Err(fault) => {
                _ = first_fault.get_or_insert_with(|| fault.on(chunk.line_at(range.start)))
            }
        }
    }
    inference.is_lone_object = good == 1 && chunk.first && chunk.last && framing != Framing::Array;
    first_fault.filter(|_| good == 0).map_or(Ok(inference), Err)
}

fn observe_members(
    members: &mut Members,
    scanner: &mut Scanner,
    key: &mut Vec<u8>,
) -> Result<(), ValueError> {
    scanner.members(|scanner| {
        key.clear();
        scanner.string(key)?;
        scanner.colon()?;
        observe(members.entry(key), scanner, key)
    })
}

fn observe(shape: &mut Shape, scanner: &mut Scanner, key: &mut Vec<u8>) -> Result<(), ValueError> {
    match scanner.kind()? {
        Kind::Null => _ = scanner.raw()?,
        Kind::Bool => shape.note(scanner.raw().map(|_| Seen::BOOL)?),
        Kind::Number => shape.note(Seen::number(scanner.number()?)),
        Kind::String => {
            let quoted = scanner.raw()?;
            shape.example.get_or_insert_with(|| excerpt(&quoted[1..quoted.len() - 1]));
            shape.note(Seen::STRING);
        }
        Kind::Array => {
            shape.note(Seen::LIST);
            let items = shape.items.get_or_insert_default();
            scanner.items(|scanner| observe(items, scanner, key))?;
        }
        Kind::Object => {
            shape.note(Seen::OBJECT);
            observe_members(&mut shape.members, scanner, key)?;
        }
    }
    Ok(())
}
