//! Types by the names that [`crate::type_name`] gives them.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, TimeUnit};

use crate::{Result, ValueError, json_field};

const MOST_NESTING: usize = 32;

/// The nullable field of a type such as `int32`, `timestamp[us, UTC]` or `list<struct<a: json>>`.
pub fn parse_field(name: &str, spelling: &str) -> Result<Field> {
    field(name, spelling, 0).ok_or_else(|| {
        ValueError::new(format!(
            "{spelling:?} is not a type; use one such as string, int64, float32, bool, binary, \
             date, timestamp[us], decimal(10, 2), json, list<int32> or struct<a: string>"
        ))
    })
}

/// Cuts at the commas outside all brackets.
fn parts(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let outer_comma = |char| {
        depth +=
            i32::from(matches!(char, '<' | '[' | '(')) - i32::from(matches!(char, '>' | ']' | ')'));
        char == ',' && depth == 0
    };
    text.split(outer_comma).map(str::trim).collect()
}

fn unit(text: &str) -> Option<TimeUnit> {
    Some(match text {
        "s" => TimeUnit::Second,
        "ms" => TimeUnit::Millisecond,
        "us" | "µs" => TimeUnit::Microsecond,
        "ns" => TimeUnit::Nanosecond,
        _ => return None,
    })
}

fn field(name: &str, spelling: &str, depth: usize) -> Option<Field> {
    use DataType::*;
    let spelling = spelling.trim();
    let child = |name: &str, of: &str| field(name, of, depth + 1);
    let (head, rest) = spelling.split_at(spelling.find(['<', '[', '(']).unwrap_or(spelling.len()));
    let inside = |open, close| rest.strip_prefix(open)?.strip_suffix(close).map(parts);
    let data_type = match (head.to_lowercase().as_str(), rest) {
        _ if depth > MOST_NESTING => return None,
        ("json", "") => return Some(json_field(name)),
        ("timestamp", "") => Timestamp(TimeUnit::Microsecond, None),
        (plain, "") => [Null, Boolean, Utf8, Binary, Date32, Float16, Float32, Float64]
            .into_iter()
            .chain([Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64])
            .find(|known| crate::type_name(known) == plain)?,
        ("binary", _) => FixedSizeBinary(size(rest.strip_prefix('[')?)?),
        ("duration", _) => Duration(unit(rest.strip_prefix('[')?.strip_suffix(']')?)?),
        ("time", _) => match unit(rest.strip_prefix('[')?.strip_suffix(']')?)? {
            unit @ (TimeUnit::Second | TimeUnit::Millisecond) => Time32(unit),
            unit => Time64(unit),
        },
        ("timestamp", _) => match inside('[', ']')?[..] {
            [of] => Timestamp(unit(of)?, None),
            [of, zone] => Timestamp(unit(of)?, Some(zone.into())),
            _ => return None,
        },
        ("decimal", _) => {
            let [precision, scale] = inside('(', ')')?[..] else { return None };
            match (precision.parse().ok()?, scale.parse().ok()?) {
                (precision, scale) if i16::from(scale) > i16::from(precision) => return None,
                (precision @ 1..=38, scale) => Decimal128(precision, scale),
                (precision @ 39..=76, scale) => Decimal256(precision, scale),
                _ => return None,
            }
        }
        ("list", _) => match rest.strip_prefix('<')?.rsplit_once('>')? {
            (item, "") => List(child("item", item)?.into()),
            (item, count) => {
                FixedSizeList(child("item", item)?.into(), size(count.strip_prefix('[')?)?)
            }
        },
        ("struct", _) => {
            let member =
                |text: &str| text.split_once(':').and_then(|(name, of)| child(name.trim(), of));
            Struct(inside('<', '>')?.into_iter().map(member).collect::<Option<_>>()?)
        }
        ("map", _) => {
            let [key, value] = inside('<', '>')?[..] else { return None };
            let pair =
                Fields::from(vec![child("key", key)?.with_nullable(false), child("value", value)?]);
            Map(Arc::new(Field::new("entries", Struct(pair), false)), false)
        }
        _ => return None,
    };
    Some(Field::new(name, data_type, true))
}

fn size(text: &str) -> Option<i32> {
    text.strip_suffix(']')?.parse().ok().filter(|&size| size > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_is_read_as_messages_spell_it() {
        for spelling in [
            "uint8",
            "binary[16]",
            "time[ms]",
            "timestamp[ns, Europe/Paris]",
            "list<list<float16>[3]>",
            "struct<a: decimal(50, 2), b c: map<string, list<date>>>",
        ] {
            assert_eq!(crate::type_name(parse_field("x", spelling).unwrap().data_type()), spelling);
        }
        for spelling in ["", "int", "list<", "list<int8>[0]", "decimal(0, 0)", "struct<a>"] {
            assert!(parse_field("x", spelling).is_err(), "{spelling}");
        }
    }
}
