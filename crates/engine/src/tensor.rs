//! Arrow columns as tensors, for the loader and for `iter_batches` alike. Numbers are not copied.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::{BooleanBuffer, Buffer};
use arrow_schema::{DataType, Field};
use serde::Deserialize;
use shardmill_mds::{Number, fixed_shape};
use shardmill_values::{ListRows, list_item, plain_type};

/// What decides the form that a column takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// The column's type, as `iter_batches` has it. Only lists of a fixed size are axes, null
    /// numbers are masked, dictionaries are decoded, and permuted tensors are transposed.
    ByType,
    /// The batch's values, as a trainer wants it. Lists of any kind are an axis if they have equal
    /// lengths. Null numbers, dictionaries and permuted tensors give no tensor.
    ByValues,
}

pub struct Tensor {
    /// `None` for booleans, of a byte each.
    pub number: Option<Number>,
    /// The axes in the order in which they are stored.
    pub shape: Vec<usize>,
    /// Which stored axis each axis of the tensor is, if they are meant in another order.
    pub permutation: Option<Vec<usize>>,
    pub bytes: Buffer,
    /// A byte for each number, which is 1 for a null.
    pub mask: Option<Buffer>,
}

pub enum Tensors {
    /// The first axis counts the rows.
    Stacked(Tensor),
    /// Row `i` is `numbers[offsets[i]..offsets[i + 1]]`, unless it is among `null_rows`.
    Slices { numbers: Tensor, offsets: Vec<usize>, null_rows: Vec<usize> },
    /// Each row is null or a tensor of its own.
    Rows(Vec<Option<Tensor>>),
}

impl Tensor {
    pub fn new(number: Option<Number>, shape: Vec<usize>, bytes: Buffer) -> Self {
        Self { number, shape, permutation: None, bytes, mask: None }
    }

    /// Gives the axes after the first `outer` ones the form that the column declares.
    fn reshaped(mut self, outer: usize, declared: Option<&Declared>) -> Self {
        if let Some(Declared { shape, permutation }) = declared {
            self.shape.splice(outer.., shape.iter().copied());
            self.permutation = permutation
                .as_ref()
                .map(|axes| (0..outer).chain(axes.iter().map(|axis| outer + axis)).collect());
        }
        self
    }
}

impl Tensors {
    /// `None` if the column does not hold numbers in a form that fits tensors.
    pub fn of(field: &Field, array: &ArrayRef, layout: Layout) -> Option<Self> {
        match layout {
            Layout::ByType => by_type(field, array),
            Layout::ByValues => by_values(field, array),
        }
    }
}

/// The parameters of Arrow's `fixed_shape_tensor` type.
#[derive(Deserialize)]
struct Declared {
    shape: Vec<usize>,
    permutation: Option<Vec<usize>>,
}

impl Declared {
    /// `None` unless the parameters fit the column, since numpy reads memory by them.
    fn of(field: &Field) -> Option<Self> {
        let DataType::FixedSizeList(item, size) = field.data_type() else { return None };
        (field.extension_type_name()? == "arrow.fixed_shape_tensor").then_some(())?;
        let Self { shape, permutation } =
            serde_json::from_str(field.extension_type_metadata()?).ok()?;
        let count = shape.iter().try_fold(1usize, |count, &axis| count.checked_mul(axis))?;
        let is_permutation = |axes: &Vec<usize>| {
            axes.len() == shape.len() && (0..shape.len()).all(|axis| axes.contains(&axis))
        };
        let fits = count == *size as usize
            && is_number(item.data_type())
            && permutation.as_ref().is_none_or(is_permutation);
        fits.then(|| Self { shape, permutation: permutation.filter(|axes| !axes.is_sorted()) })
    }
}

fn by_type(field: &Field, array: &ArrayRef) -> Option<Tensors> {
    let layout = Layout::ByType;
    let item = plain_item(plain_type(array.data_type()));
    let mut innermost = item.unwrap_or(plain_type(array.data_type()));
    while let DataType::FixedSizeList(..) = innermost {
        innermost = plain_item(innermost)?;
    }
    is_number(innermost).then_some(())?;
    if let Some(encoded) = array.as_any_dictionary_opt() {
        let decoded = arrow_select::take::take(encoded.values(), encoded.keys(), None).ok()?;
        return by_type(field, &decoded);
    }
    let declared = Declared::of(field);
    match dense(array, layout) {
        // A declared tensor is stacked only if it is whole. Otherwise all its rows have a mask.
        Some(whole) if declared.is_some() && (whole.mask.is_some() || array.is_empty()) => {
            let mut rows = rows(array, layout, declared.as_ref())?;
            for row in rows.iter_mut().flatten() {
                row.mask.get_or_insert_with(|| vec![0u8; row.shape.iter().product()].into());
            }
            Some(Tensors::Rows(rows))
        }
        Some(whole) => Some(Tensors::Stacked(whole.reshaped(1, declared.as_ref()))),
        None if !item.is_some_and(is_number) => None,
        None => slices(array, layout)
            .or_else(|| rows(array, layout, declared.as_ref()).map(Tensors::Rows)),
    }
}

fn by_values(field: &Field, array: &ArrayRef) -> Option<Tensors> {
    let layout = Layout::ByValues;
    if Declared::of(field).is_some_and(|declared| declared.permutation.is_some()) {
        return None;
    }
    let declared = fixed_shape(field).map(|(_, shape)| Declared { shape, permutation: None });
    dense(array, layout)
        .map(|whole| Tensors::Stacked(whole.reshaped(1, declared.as_ref())))
        .or_else(|| slices(array, layout))
        .or_else(|| rows(array, layout, declared.as_ref()).map(Tensors::Rows))
}

fn is_number(data_type: &DataType) -> bool {
    *data_type == DataType::Boolean || Number::of(data_type).is_some()
}

/// The item type of a list that is no view, unless one of Arrow's extensions gives it a meaning.
fn plain_item(data_type: &DataType) -> Option<&DataType> {
    use DataType::*;
    let (List(item) | LargeList(item) | FixedSizeList(item, _)) = data_type else { return None };
    let extended = item.extension_type_name().is_some_and(|name| name.starts_with("arrow."));
    (!extended).then(|| item.data_type())
}

fn list_rows(array: &ArrayRef) -> Option<ListRows> {
    list_item(array.data_type()).and_then(|_| ListRows::of(array))
}

/// The whole array as one tensor, if no list in it is null and each depth of lists is an axis.
fn dense(array: &ArrayRef, layout: Layout) -> Option<Tensor> {
    let (mut array, mut shape) = (array.clone(), vec![array.len()]);
    while let Some(lists) = list_rows(&array).filter(|_| array.null_count() == 0) {
        let first = match array.data_type() {
            DataType::FixedSizeList(_, size) => 0..*size as usize,
            _ if layout == Layout::ByType => return None,
            _ => {
                let first = if array.is_empty() { 0..0 } else { lists.range(0) };
                let start = |row| first.start + row * first.len();
                let in_step = |row| lists.range(row) == (start(row)..start(row + 1));
                (0..array.len()).all(in_step).then_some(first)?
            }
        };
        shape.push(first.len());
        array = lists.values.slice(first.start, array.len() * first.len());
    }
    let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
    (nulls.is_none() || layout == Layout::ByType).then_some(())?;
    let (number, bytes) = match array.as_boolean_opt() {
        Some(flags) => (None, unpacked(flags.values())),
        None => (Some(Number::of(array.data_type())?), array.to_data().buffers()[0].clone()),
    };
    let mask = nulls.map(|nulls| unpacked(&!nulls.inner()));
    Some(Tensor { mask, ..Tensor::new(number, shape, bytes) })
}

/// A byte of 0 or 1 for each bit, made eight at a time.
fn unpacked(bits: &BooleanBuffer) -> Buffer {
    // The product has the byte in every position, and the mask keeps bit `i` of position `i`.
    // Adding 0x7f carries any such bit into the top of its position.
    let spread = |byte: &u8| {
        let kept = (u64::from(*byte) * 0x0101_0101_0101_0101) & 0x8040_2010_0804_0201;
        (((kept + 0x7f7f_7f7f_7f7f_7f7f) >> 7) & 0x0101_0101_0101_0101).to_le()
    };
    let words = Vec::from_iter(bits.sliced()[..bits.len().div_ceil(8)].iter().map(spread));
    Buffer::from_vec(words).slice_with_length(0, bits.len())
}

/// Lists of numbers whose lengths may differ, as ranges of the numbers of all rows.
fn slices(array: &ArrayRef, layout: Layout) -> Option<Tensors> {
    let (DataType::List(item) | DataType::LargeList(item)) = array.data_type() else { return None };
    let lists = list_rows(array).filter(|_| is_number(item.data_type()))?;
    let span = lists.span(0..array.len());
    let numbers = dense(&lists.values.slice(span.start, span.len()), layout)?;
    let starts = (0..array.len()).map(|row| lists.range(row).start - span.start);
    let offsets = starts.chain([span.len()]).collect();
    let null_rows = array.nulls().map(|nulls| (!nulls.inner()).set_indices().collect());
    Some(Tensors::Slices { numbers, offsets, null_rows: null_rows.unwrap_or_default() })
}

/// A tensor for each list that is not null, if every one of them is dense.
fn rows(
    array: &ArrayRef,
    layout: Layout,
    declared: Option<&Declared>,
) -> Option<Vec<Option<Tensor>>> {
    let lists = list_rows(array)?;
    let row = |row| match lists.range(row) {
        _ if array.is_null(row) => Some(None),
        range => dense(&lists.values.slice(range.start, range.len()), layout)
            .map(|tensor| Some(tensor.reshaped(0, declared))),
    };
    (0..array.len()).map(row).collect()
}
