//! Copies rows out of the buffers that they share, so that those can be freed.

use arrow_array::{BinaryViewArray, RecordBatch, RecordBatchOptions, StringViewArray, make_array};
use arrow_data::ArrayData;
use arrow_data::transform::MutableArrayData;
use arrow_schema::{ArrowError, DataType};

/// An equal batch that shares no buffer with `batch`, apart from the values of dictionaries.
pub fn compacted(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let rows = batch.num_rows();
    let columns = batch.columns().iter().map(|column| {
        let data = column.to_data();
        let mut copy = MutableArrayData::try_new(vec![&data], false, rows)?;
        copy.try_extend(0, 0, rows)?;
        with_own_bytes(copy.freeze()).map(make_array)
    });
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(batch.schema(), columns.collect::<Result<_, _>>()?, &options)
}

/// `MutableArrayData` copies views, but not the bytes that they point to.
fn with_own_bytes(data: ArrayData) -> Result<ArrayData, ArrowError> {
    match data.data_type() {
        DataType::Utf8View => Ok(StringViewArray::from(data).gc().into()),
        DataType::BinaryView => Ok(BinaryViewArray::from(data).gc().into()),
        _ if has_views(&data) => {
            let children = data.child_data().iter().cloned().map(with_own_bytes);
            let children = children.collect::<Result<_, _>>()?;
            data.into_builder().child_data(children).build()
        }
        _ => Ok(data),
    }
}

fn has_views(data: &ArrayData) -> bool {
    match data.data_type() {
        DataType::Utf8View | DataType::BinaryView => true,
        DataType::Dictionary(..) => false,
        _ => data.child_data().iter().any(has_views),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::Arc;

    use arrow_array::types::Int32Type;
    use arrow_array::*;
    use arrow_buffer::{NullBuffer, OffsetBuffer};
    use arrow_schema::{Field, UnionFields};

    use super::*;

    const ROWS: i32 = 40;

    fn field(array: &ArrayRef) -> Arc<Field> {
        Field::new("item", array.data_type().clone(), true).into()
    }

    fn leaves() -> Vec<ArrayRef> {
        let text = |row| (row % 5 > 0).then(|| format!("a text too long for a view, {row}"));
        let texts: ArrayRef = Arc::new(StringArray::from_iter((0..ROWS).map(text)));
        let numbers: ArrayRef = Arc::new(Int32Array::from_iter_values(0..ROWS));
        let cast = |array, to: DataType| arrow_cast::cast(array, &to).unwrap();
        vec![
            cast(&texts, DataType::Utf8View),
            cast(&texts, DataType::BinaryView),
            cast(&texts, DataType::LargeBinary),
            cast(&texts, DataType::Dictionary(DataType::Int8.into(), DataType::Utf8.into())),
            cast(&numbers, DataType::Utf8View),
            cast(&numbers, DataType::Boolean),
            cast(&numbers, DataType::Decimal128(12, 1)),
            Arc::new(FixedSizeBinaryArray::new(2, vec![7u8; 2 * ROWS as usize].into(), None)),
            Arc::new(NullArray::new(ROWS as usize)),
            texts,
            numbers,
        ]
    }

    /// Each kind of nested array, with one item of `items` a row.
    fn nestings(items: ArrayRef) -> Vec<ArrayRef> {
        let (item, items) = (|| field(&items), || items.clone());
        let nulls = || Some(NullBuffer::from_iter((0..ROWS).map(|row| row % 7 > 0)));
        let offsets = || OffsetBuffer::from_lengths([1; ROWS as usize]);
        let (backwards, ones) = (|| (0..ROWS).rev().collect(), vec![1; ROWS as usize].into());
        let ends = Int32Array::from_iter_values(1..=ROWS);
        let key = Arc::new(Field::new("key", DataType::Int32, false));
        let pairs = StructArray::from(vec![(key, Arc::new(ends.clone()) as _), (item(), items())]);
        let entries = Field::new("entries", pairs.data_type().clone(), false).into();
        let union = |offsets| {
            let (fields, ids) = (UnionFields::from_iter([(0, item())]), vec![0; ROWS as usize]);
            UnionArray::try_new(fields, ids.into(), offsets, vec![items()]).unwrap()
        };
        vec![
            Arc::new(ListArray::new(item(), offsets(), items(), nulls())),
            Arc::new(ListViewArray::new(item(), backwards(), ones, items(), nulls())),
            Arc::new(FixedSizeListArray::new(item(), 1, items(), nulls())),
            Arc::new(StructArray::new(vec![item()].into(), vec![items()], nulls())),
            Arc::new(MapArray::new(entries, offsets(), pairs, nulls(), false)),
            Arc::new(RunArray::<Int32Type>::try_new(&ends, &items()).unwrap()),
            Arc::new(union(None)),
            Arc::new(union(Some((0..ROWS).collect()))),
        ]
    }

    fn allocations(data: &ArrayData) -> HashSet<*mut u8> {
        let own = data.buffers().iter().chain(data.nulls().map(NullBuffer::buffer));
        let own = own.filter(|buffer| !buffer.is_empty()).map(|buffer| buffer.data_ptr().as_ptr());
        let is_dictionary = matches!(data.data_type(), DataType::Dictionary(..));
        let children = data.child_data().iter().filter(|_| !is_dictionary);
        own.chain(children.flat_map(allocations)).collect()
    }

    /// Arrow's own equality does not cover slices of every type.
    fn printed(array: &ArrayRef) -> Vec<String> {
        let value = |row| arrow_cast::display::array_value_to_string(array, row).unwrap();
        (0..array.len()).map(value).collect()
    }

    #[test]
    fn a_copy_of_any_type_is_equal_and_shares_nothing() {
        let once: Vec<_> = leaves().into_iter().flat_map(nestings).collect();
        let twice = once.clone().into_iter().flat_map(nestings);
        for array in leaves().into_iter().chain(once).chain(twice) {
            for (start, rows) in [(0, ROWS as usize), (11, 9), (3, 0)] {
                let (slice, of) = (array.slice(start, rows), array.data_type());
                let batch = RecordBatch::try_from_iter([("a", slice.clone())]).unwrap();
                let copy = compacted(&batch).unwrap().column(0).clone();
                copy.to_data().validate_full().unwrap();
                assert_eq!(printed(&copy), printed(&slice), "{of}");
                let [ours, theirs] = [&copy, &array].map(|array| allocations(&array.to_data()));
                assert!(ours.is_disjoint(&theirs), "{of}");
            }
        }
    }
}
