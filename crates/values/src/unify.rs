//! One schema for several files. Columns meet by name, and a type only ever widens.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, Schema};

use crate::{Result, ValueError, is_binary, is_json, json_field, list_item, plain_type, type_name};

/// The columns of `a`, then those that only `b` has, in types that hold the values of both.
///
/// A 64-bit integer meets a float as float64, which holds most such values but not all:
/// [`crate::cast_exact`] refuses the rest.
pub fn unify(a: &Schema, b: &Schema) -> Result<Schema> {
    Ok(Schema::new_with_metadata(members(a.fields(), b.fields(), "")?, a.metadata().clone()))
}

fn members(a: &Fields, b: &Fields, parent: &str) -> Result<Fields> {
    if a == b {
        return Ok(a.clone());
    }
    let optional = |field: &Field| field.clone().with_nullable(true);
    let mut others: HashMap<_, _> = b.iter().map(|field| (field.name(), field)).collect();
    let mut fields = Vec::new();
    for ours in a {
        fields.push(match others.remove(ours.name()) {
            Some(theirs) => field(ours, theirs, &format!("{parent}{}", ours.name()))?,
            None => optional(ours),
        });
    }
    fields.extend(b.iter().filter(|field| others.contains_key(field.name())).map(|f| optional(f)));
    Ok(fields.into())
}

fn field(a: &Field, b: &Field, path: &str) -> Result<Field> {
    let wide = match (a.data_type(), b.data_type()) {
        (_, DataType::Null) => a.clone().with_nullable(true),
        (DataType::Null, _) => b.clone().with_name(a.name()).with_nullable(true),
        _ if is_json(a) != is_json(b) => json_field(a.name()),
        (ours, theirs) => {
            let wide = a.clone().with_data_type(data_type(ours, theirs, path)?);
            // An extension type describes one layout, so it holds only if both sides have it.
            let extension = |f: &Field| f.extension_type_metadata().map(str::to_owned);
            let agree =
                a.extension_type_name() == b.extension_type_name() && extension(a) == extension(b);
            let kept = is_json(a) || (agree && wide.data_type() == ours);
            if kept {
                wide
            } else {
                Field::new(a.name(), wide.data_type().clone(), a.is_nullable())
            }
        }
    };
    let nullable = wide.is_nullable() || b.is_nullable();
    Ok(wide.with_nullable(nullable))
}

fn data_type(a: &DataType, b: &DataType, path: &str) -> Result<DataType> {
    use DataType::*;
    if a == b {
        return Ok(a.clone());
    }
    let (a, b) = (plain_type(a), plain_type(b));
    let clash = || {
        let (a, b) = (type_name(a), type_name(b));
        ValueError::new(format!("column {path:?} is {a} in one file and {b} in another"))
    };
    let child = |a: &FieldRef, b: &FieldRef| field(a, b, path).map(Arc::new);
    if let (Some(ours), Some(theirs)) = (list_item(a), list_item(b)) {
        let item = child(ours, theirs)?;
        return Ok(match (a, b) {
            (FixedSizeList(_, m), FixedSizeList(_, n)) if m == n => FixedSizeList(item, *n),
            (LargeList(_) | LargeListView(_), _) | (_, LargeList(_) | LargeListView(_)) => {
                LargeList(item)
            }
            _ => List(item),
        });
    }
    match (a, b) {
        (Struct(a), Struct(b)) => Ok(Struct(members(a, b, &format!("{path}."))?)),
        (Map(ours, a_sorted), Map(theirs, b_sorted)) => {
            let (Struct(a), Struct(b)) = (ours.data_type(), theirs.data_type()) else {
                return Err(clash());
            };
            // Writers name a map's key and value as they please, so these meet by position.
            let pair = a.iter().zip(b).map(|(a, b)| child(a, b)).collect::<Result<_>>()?;
            let entries = ours.as_ref().clone().with_data_type(Struct(pair));
            Ok(Map(Arc::new(entries), *a_sorted && *b_sorted))
        }
        _ => scalar(a, b).or_else(|| scalar(b, a)).ok_or_else(clash),
    }
}

/// Each rule is written for one order of its arguments.
fn scalar(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    let large = |t: &DataType| matches!(t, LargeUtf8 | LargeBinary);
    let (a_width, b_width) = (a.primitive_width(), b.primitive_width());
    Some(match (a, b) {
        _ if a == b => a.clone(),
        _ if a.is_string() && b.is_string() => {
            [Utf8, LargeUtf8][usize::from(large(a) || large(b))].clone()
        }
        _ if is_binary(a) && (is_binary(b) || b.is_string()) => {
            if large(a) || large(b) {
                LargeBinary
            } else {
                Binary
            }
        }
        _ if a.is_signed_integer() && b.is_unsigned_integer() => match b_width? {
            _ if a_width > b_width => a.clone(),
            1 => Int16,
            2 => Int32,
            4 => Int64,
            _ => Decimal128(20, 0),
        },
        _ if a.is_unsigned_integer() && b.is_signed_integer() => return None,
        _ if a.is_integer() && b.is_integer() || a.is_floating() && b.is_floating() => {
            if a_width > b_width { a.clone() } else { b.clone() }
        }
        _ if a.is_floating() && b.is_integer() => match b_width? {
            _ if a_width > b_width => a.clone(),
            2 => Float32,
            _ => Float64,
        },
        (Date32, Date64) => Date64,
        (Date32 | Date64, Timestamp(_, None)) => b.clone(),
        (Timestamp(ours, a), Timestamp(theirs, b)) if a.is_some() == b.is_some() => {
            Timestamp(*ours.max(theirs), if a == b { a.clone() } else { Some("UTC".into()) })
        }
        (Time32(ours) | Time64(ours), Time32(theirs) | Time64(theirs)) if ours > theirs => {
            a.clone()
        }
        (Duration(ours), Duration(theirs)) => Duration(*ours.max(theirs)),
        _ => {
            let ((a_whole, a_scale), (b_whole, b_scale)) = (digits(a)?, digits(b)?);
            let scale = a_scale.max(b_scale);
            match u8::try_from(a_whole.max(b_whole) + i16::from(scale)).ok()? {
                precision @ ..=38 => Decimal128(precision, scale),
                precision @ ..=76 => Decimal256(precision, scale),
                _ => return None,
            }
        }
    })
}

/// How many digits an exact number has before and after its point.
fn digits(data_type: &DataType) -> Option<(i16, i8)> {
    use DataType::*;
    Some(match *data_type {
        Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) | Decimal256(p, s) => {
            (i16::from(p) - i16::from(s), s)
        }
        Int8 | UInt8 => (3, 0),
        Int16 | UInt16 => (5, 0),
        Int32 | UInt32 => (10, 0),
        Int64 => (19, 0),
        UInt64 => (20, 0),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use arrow_schema::DataType::*;
    use arrow_schema::TimeUnit::{Microsecond, Second};

    use super::*;

    fn record(fields: &[(&str, DataType)]) -> Fields {
        fields.iter().map(|(name, t)| Field::new(*name, t.clone(), true)).collect()
    }

    fn unified(a: &DataType, b: &DataType) -> Result<DataType> {
        let schema = |t: &DataType| Schema::new(record(&[("x", t.clone())]));
        Ok(unify(&schema(a), &schema(b))?.field(0).data_type().clone())
    }

    #[test]
    fn types_widen_the_same_in_either_order() {
        let list = |item| DataType::new_list(item, true);
        for (a, b, wide) in [
            (Int8, Int32, Int32),
            (UInt32, Int8, Int64),
            (UInt64, Int64, Decimal128(20, 0)),
            (Int16, Float32, Float32),
            (Int32, Float32, Float64),
            (Decimal128(5, 2), Int32, Decimal128(12, 2)),
            (Utf8View, LargeUtf8, LargeUtf8),
            (Dictionary(Box::new(Int8), Box::new(Utf8)), Utf8, Utf8),
            (Timestamp(Second, None), Timestamp(Microsecond, None), Timestamp(Microsecond, None)),
            (list(Null), list(Int64), list(Int64)),
            (Null, list(Int64), list(Int64)),
        ] {
            assert_eq!((unified(&a, &b).unwrap(), unified(&b, &a).unwrap()), (wide.clone(), wide));
        }
    }

    #[test]
    fn a_column_that_one_side_lacks_becomes_nullable() {
        let required = |name| Field::new(name, Int8, false);
        let a = Schema::new(vec![required("a"), required("b")]);
        let both = unify(&a, &Schema::new(vec![required("c"), required("a")])).unwrap();
        let found: Vec<_> = both.fields().iter().map(|f| (&**f.name(), f.is_nullable())).collect();
        assert_eq!(found, [("a", false), ("b", true), ("c", true)]);
    }

    #[test]
    fn a_clash_names_the_nested_column() {
        let (a, b) = (Struct(record(&[("id", Int64)])), Struct(record(&[("id", Utf8)])));
        let message = unified(&a, &b).unwrap_err().to_string();
        assert_eq!(message, r#"column "x.id" is int64 in one file and string in another"#);
        assert!(unified(&Timestamp(Second, None), &Timestamp(Second, Some("UTC".into()))).is_err());
    }
}
