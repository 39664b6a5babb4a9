//! A footer's statistics, as an expression takes them.

use arrow_buffer::BooleanBuffer;
use arrow_schema::{DataType, Field, Fields};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{ColumnOrder, SortOrder};
use shardmill_expr::Bounds;
use shardmill_values::{is_json, plain_type};

use super::footer::Footer;

fn field_at<'a>(fields: &'a Fields, path: &[&str]) -> Option<&'a Field> {
    let (field, below) = (fields.find(path.first()?)?.1, &path[1..]);
    match field.data_type() {
        DataType::Struct(members) => field_at(members, below),
        _ => below.is_empty().then_some(field),
    }
}

/// `None` unless the file orders the values as their type among the `wanted` columns does.
pub(super) fn bounds(footer: &Footer, wanted: &Fields, path: &[&str]) -> Option<Bounds> {
    let (stored, wanted) = (field_at(footer.schema().fields(), path)?, field_at(wanted, path)?);
    let (own, other) = (plain_type(stored.data_type()), plain_type(wanted.data_type()));
    let is_alike = own == other || own.is_string() && other.is_string();
    if !is_alike
        || own.is_nested()
        || is_json(stored)
        || is_json(wanted)
        || *own == DataType::Float16
    {
        return None;
    }
    let (descriptor, metadata) = (footer.arrow.parquet_schema(), footer.metadata());
    let leaf = descriptor.columns().iter().position(|column| column.path().parts() == path)?;
    let (field, groups) = (Field::new("", own.clone(), true), metadata.row_groups());
    let converter = StatisticsConverter::from_column_index(leaf, &field, descriptor).ok()?;
    let of_group = |at: usize| groups[at].column(leaf).statistics();
    // Early writers compared all values as signed numbers or bytes.
    let is_signed = descriptor.column(leaf).sort_order() == SortOrder::SIGNED
        && descriptor.column(leaf).type_length() <= 0
        && descriptor.column(leaf).physical_type() != parquet::basic::Type::BYTE_ARRAY;
    let is_early = (0..groups.len())
        .filter_map(of_group)
        .any(|it| it.is_min_max_deprecated() && it.min_bytes_opt().is_some());
    if is_early && !is_signed || metadata.file_metadata().column_order(leaf) == ColumnOrder::UNKNOWN
    {
        return None;
    }
    let nulls = |at| of_group(at).and_then(|statistics| statistics.null_count_opt());
    let each = |test: &dyn Fn(usize) -> bool| BooleanBuffer::collect_bool(groups.len(), test);
    Some(Bounds {
        least: converter.row_group_mins(groups).ok()?,
        most: converter.row_group_maxes(groups).ok()?,
        // Writers disagree on whether a null struct counts as a null of its fields.
        may_hold_null: each(&|at| nulls(at) != Some(0) || path.len() > 1),
        may_hold_value: each(&|at| nulls(at) != Some(groups[at].num_rows() as u64)),
        may_hold_nan: each(&|at| of_group(at).and_then(|it| it.nan_count_opt()) != Some(0)),
    })
}
