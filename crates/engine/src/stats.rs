//! What `shardmill info --stats` tells of each column, from one pass over all rows.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef, RecordBatch, UInt64Array};
use arrow_ord::ord::make_comparator;
use arrow_schema::{DataType, Field};
use serde::Serialize;
use serde_json::Value;
use shardmill_values::json::{Dialect, json_renderer};
use shardmill_values::{ByteRows, ListRows, is_json, plain_type};

use crate::exec::Weigh;
use crate::plan::Request;
use crate::{Dataset, Monitor, Result};

const PERCENTILES: [(&str, u64); 5] =
    [("min", 0), ("p50", 50), ("p90", 90), ("p99", 99), ("max", 100)];

#[derive(Debug, Clone, Serialize)]
pub struct ColumnStats {
    pub nulls: u64,
    /// Of numbers, dates and truths. NaN does not count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<Value>,
    /// The characters of text, the bytes of a binary value, or the items of a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub length: Option<serde_json::Map<String, Value>>,
}

#[derive(Default)]
struct Summary {
    nulls: u64,
    /// The least and the greatest value.
    range: Option<ArrayRef>,
    /// How many values have each length. It stays small, since n lengths take n²/2 bytes of data.
    lengths: BTreeMap<usize, u64>,
}

struct Summaries(Vec<Summary>);

impl Weigh for Summaries {
    fn weight(&self) -> usize {
        self.0.iter().map(|summary| 64 + 24 * summary.lengths.len()).sum()
    }
}

fn range_of(array: &ArrayRef) -> Result<Option<ArrayRef>> {
    let order = make_comparator(array, array, Default::default())?;
    let floats = array
        .data_type()
        .is_floating()
        .then(|| arrow_cast::cast(array, &DataType::Float64))
        .transpose()?;
    let is_nan = |row| {
        floats.as_ref().is_some_and(|it| it.as_primitive::<Float64Type>().value(row).is_nan())
    };
    let rows = (0..array.len()).filter(|&row| array.is_valid(row) && !is_nan(row));
    let further = |side, best, row| if order(row, best) == side { row } else { best };
    let ends = rows.map(|row| [row; 2]).reduce(|[least, most], [row, _]| {
        [further(Ordering::Less, least, row), further(Ordering::Greater, most, row)]
    });
    let ends = ends.map(|ends| UInt64Array::from_iter_values(ends.map(|row| row as u64)));
    Ok(ends.map(|ends| arrow_select::take::take(array, &ends, None)).transpose()?)
}

impl Summary {
    fn of(field: &Field, array: &ArrayRef) -> Result<Self> {
        let array = &arrow_cast::cast(array, plain_type(array.data_type()))?;
        let (own, mut summary) = (
            array.data_type(),
            Self { nulls: array.logical_null_count() as u64, ..Self::default() },
        );
        if own.is_primitive() || *own == DataType::Boolean {
            summary.range = range_of(array)?;
        }
        let (bytes, lists) = (ByteRows::of(array), ListRows::of(array));
        for row in (0..array.len())
            .filter(|&row| (bytes.is_some() || lists.is_some()) && array.is_valid(row))
        {
            let length = match bytes.as_ref().map(|bytes| bytes.get(row)) {
                Some(b"null") if is_json(field) => {
                    summary.nulls += 1;
                    continue;
                }
                Some(text) if own.is_string() => {
                    text.iter().filter(|&&byte| byte & 0xc0 != 0x80).count()
                }
                Some(bytes) => bytes.len(),
                None => lists.as_ref().map_or(0, |lists| lists.range(row).len()),
            };
            *summary.lengths.entry(length).or_default() += 1;
        }
        Ok(summary)
    }

    fn add(&mut self, other: Self) -> Result<()> {
        self.nulls += other.nulls;
        other
            .lengths
            .into_iter()
            .for_each(|(length, count)| *self.lengths.entry(length).or_default() += count);
        self.range = match (self.range.take(), other.range) {
            (Some(a), Some(b)) => range_of(&arrow_select::concat::concat(&[&a, &b])?)?,
            (a, b) => a.or(b),
        };
        Ok(())
    }

    fn finish(self) -> Result<ColumnStats> {
        let end = |row| -> Result<Option<Value>> {
            let Some(range) = &self.range else { return Ok(None) };
            let (field, mut text) = (Field::new("", range.data_type().clone(), true), Vec::new());
            json_renderer(&field, range, Dialect::Compact)?(row, &mut text)?;
            Ok(Some(
                serde_json::from_slice(&text)
                    .unwrap_or_else(|_| String::from_utf8_lossy(&text).into()),
            ))
        };
        let all: u64 = self.lengths.values().sum();
        let percentile = |(name, percent): (&str, u64)| {
            let (rank, mut seen) = ((all * percent).div_ceil(100), 0);
            let reaches = |(_, count): &(&usize, &u64)| {
                seen += **count;
                seen >= rank
            };
            Some((name.to_owned(), Value::from(*self.lengths.iter().find(reaches)?.0)))
        };
        Ok(ColumnStats {
            nulls: self.nulls,
            min: end(0)?,
            max: end(1)?,
            length: PERCENTILES.into_iter().map(percentile).collect(),
        })
    }
}

/// The number of rows, and the statistics of each column of the schema.
pub fn column_stats(dataset: &Dataset, monitor: &dyn Monitor) -> Result<(u64, Vec<ColumnStats>)> {
    let schema = dataset.settled_schema(monitor)?;
    let mut all = Vec::from_iter(schema.fields().iter().map(|_| Summary::default()));
    let summarize = |batch: RecordBatch| {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        Ok(Summaries(
            columns.map(|(field, array)| Summary::of(field, array)).collect::<Result<_>>()?,
        ))
    };
    let request =
        Request { schema: Some(schema), views: true, ..Request::reading(dataset.resources()) };
    let mut stream = dataset.stream(request, monitor, summarize)?;
    while let Some(Summaries(block)) = stream.next(monitor)? {
        all.iter_mut().zip(block).try_for_each(|(all, own)| all.add(own))?;
    }
    Ok((stream.rows(), all.into_iter().map(Summary::finish).collect::<Result<_>>()?))
}
