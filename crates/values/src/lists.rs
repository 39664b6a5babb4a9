//! One view of Arrow's list layouts.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::ScalarBuffer;
use arrow_schema::{DataType, FieldRef};

/// The item field of any kind of list.
pub fn list_item(data_type: &DataType) -> Option<&FieldRef> {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => Some(item),
        FixedSizeList(item, _) => Some(item),
        _ => None,
    }
}

/// Where each row of a list or map array lies in its child array.
#[derive(Clone)]
pub struct ListRows {
    pub values: ArrayRef,
    bounds: Bounds,
}

#[derive(Clone)]
enum Bounds {
    Small(ScalarBuffer<i32>),
    Large(ScalarBuffer<i64>),
    SmallView(ScalarBuffer<i32>, ScalarBuffer<i32>),
    LargeView(ScalarBuffer<i64>, ScalarBuffer<i64>),
    Fixed(usize),
}

impl ListRows {
    pub fn of(array: &dyn Array) -> Option<Self> {
        let (values, bounds) = match array.data_type() {
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                (list.values().clone(), Bounds::Small(list.offsets().inner().clone()))
            }
            DataType::LargeList(_) => {
                let list = array.as_list::<i64>();
                (list.values().clone(), Bounds::Large(list.offsets().inner().clone()))
            }
            DataType::ListView(_) => {
                let list = array.as_list_view::<i32>();
                let bounds = Bounds::SmallView(list.offsets().clone(), list.sizes().clone());
                (list.values().clone(), bounds)
            }
            DataType::LargeListView(_) => {
                let list = array.as_list_view::<i64>();
                let bounds = Bounds::LargeView(list.offsets().clone(), list.sizes().clone());
                (list.values().clone(), bounds)
            }
            DataType::FixedSizeList(_, size) => {
                (array.as_fixed_size_list().values().clone(), Bounds::Fixed(*size as usize))
            }
            DataType::Map(..) => {
                let map = array.as_map();
                let entries: ArrayRef = std::sync::Arc::new(map.entries().clone());
                (entries, Bounds::Small(map.offsets().inner().clone()))
            }
            _ => return None,
        };
        Some(Self { values, bounds })
    }

    #[inline]
    pub fn range(&self, row: usize) -> Range<usize> {
        match &self.bounds {
            Bounds::Small(ends) => ends[row] as usize..ends[row + 1] as usize,
            Bounds::Large(ends) => ends[row] as usize..ends[row + 1] as usize,
            Bounds::SmallView(at, len) => at[row] as usize..(at[row] + len[row]) as usize,
            Bounds::LargeView(at, len) => at[row] as usize..(at[row] + len[row]) as usize,
            Bounds::Fixed(size) => row * size..(row + 1) * size,
        }
    }

    /// Whether consecutive rows are neighbours in the child array.
    pub fn is_contiguous(&self) -> bool {
        !matches!(self.bounds, Bounds::SmallView(..) | Bounds::LargeView(..))
    }

    /// The part of the child array that `rows` use.
    pub fn span(&self, rows: Range<usize>) -> Range<usize> {
        if rows.is_empty() {
            0..0
        } else if self.is_contiguous() {
            self.range(rows.start).start..self.range(rows.end - 1).end
        } else {
            0..self.values.len()
        }
    }
}
