//! MDS samples by their shards' own encodings, which is how mosaicml-streaming gives them. No schema
//! is needed, so the samples of a batch may have different columns.

use std::sync::Arc;

use arrow_array::builder::LargeBinaryBuilder;
use arrow_array::{LargeBinaryArray, LargeStringArray};
use arrow_buffer::MutableBuffer;
use arrow_schema::{DataType, Field};
use shardmill_mds::{self as mds, ENCODING_KEY, Encoding, Number, split_sample};

use super::assemble::{LoadedRow, mappings, with_samples};
use super::batch::{Column, LEAST_WEIGHT, Values, arrays};
use super::chunking::Storage;
use super::mapping::now;
use crate::exec::Weigh;
use crate::source::mds::damaged;
use crate::tensor::{Tensor, Tensors};
use crate::{Error, Monitor, Result, message};

pub struct RawSamples {
    /// Each sample's number among those of all streams.
    pub numbers: Vec<u64>,
    pub groups: Vec<SampleGroup>,
    weight: usize,
}

/// The samples of a batch that have the same columns.
pub struct SampleGroup {
    /// Their places in the batch.
    pub places: Vec<usize>,
    /// Each has its encoding. Numbers and arrays are tensors, `str` is text, and the rest are bytes.
    pub columns: Vec<Column>,
}

impl Weigh for RawSamples {
    fn weight(&self) -> usize {
        self.weight.max(LEAST_WEIGHT)
    }
}

impl RawSamples {
    pub(super) fn of(rows: &[LoadedRow], numbers: Vec<u64>, monitor: &dyn Monitor) -> Result<Self> {
        let mut kinds = Vec::<(&[mds::Column], Vec<usize>)>::new();
        for (place, row) in rows.iter().enumerate() {
            let Storage::Shards(shards, _) = &row.index.storage else {
                return Err(Error::usage("a stream must be an MDS dataset"));
            };
            let own = shards.columns(row.chunk().file);
            match kinds.iter_mut().find(|kind| std::ptr::eq(kind.0, own) || kind.0 == own) {
                Some(kind) => kind.1.push(place),
                None => kinds.push((own, vec![place])),
            }
        }
        let made = with_samples(rows, monitor, |samples| {
            let group = |(columns, places): (_, Vec<usize>)| {
                let decoded = decode(columns, places.iter().map(|&place| samples[place]));
                let columns = decoded.or_else(|error| {
                    // Only now is it worth finding out which sample is at fault.
                    let fails = |&&place: &&usize| decode(columns, [samples[place]]).is_err();
                    Err(error.at(rows[*places.iter().find(fails).unwrap_or(&0)].sample_name()?))
                })?;
                Ok(SampleGroup { places, columns })
            };
            let groups = kinds.into_iter().map(group).collect::<Result<_>>()?;
            Ok(Self { numbers, groups, weight: samples.iter().map(|sample| sample.len()).sum() })
        });
        mappings(rows).iter().try_for_each(|mapping| mapping.check(now())).and(made)
    }
}

fn decode<'a>(
    columns: &[mds::Column],
    samples: impl IntoIterator<Item = &'a [u8]>,
) -> Result<Vec<Column>> {
    let mut cells = vec![Vec::new(); columns.len()];
    for sample in samples {
        split_sample(columns, sample, |column, cell| cells[column].push(cell)).map_err(damaged)?;
    }
    let column = |(column, cells): (&mds::Column, Vec<&[u8]>)| {
        let (name, spelling) = (&column.name, &column.spelling);
        let values = values(&column.encoding, &cells).map_err(|error| {
            let cause = error.message().clone();
            Error::data(message!["column {name:?}: ", cause, "; write the dataset again"])
        })?;
        let field = Field::new(name, DataType::LargeBinary, false);
        let metadata = field.metadata().clone().with(ENCODING_KEY, spelling);
        Ok(Column { field: field.with_metadata(metadata).into(), values })
    };
    columns.iter().zip(cells).map(column).collect()
}

fn values(encoding: &Encoding, cells: &[&[u8]]) -> Result<Values> {
    let size = || cells.iter().map(|cell| cell.len()).sum();
    let numbers = |number| {
        let mut bytes = MutableBuffer::new(size());
        cells.iter().for_each(|cell| bytes.extend_from_slice(cell));
        Values::Tensors(Tensors::Stacked(Tensor::new(number, vec![cells.len()], bytes.into())))
    };
    let bytes = || -> LargeBinaryArray {
        let mut array = LargeBinaryBuilder::with_capacity(cells.len(), size());
        cells.iter().for_each(|cell| array.append_value(cell));
        array.finish()
    };
    Ok(match encoding {
        Encoding::Int => numbers(Number::of(&DataType::Int64)),
        Encoding::Number(number) => numbers(Some(*number)),
        Encoding::NdArray { number, shape } => {
            Values::Tensors(arrays(cells.iter().copied(), *number, shape.as_deref())?)
        }
        Encoding::Str => match LargeStringArray::try_from_binary(bytes()) {
            Ok(text) => Values::Other(Arc::new(text)),
            Err(_) => return Err(Error::data("the bytes are not UTF-8")),
        },
        _ => Values::Other(Arc::new(bytes())),
    })
}
