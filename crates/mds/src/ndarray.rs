//! The header that an `ndarray` value carries for whatever its encoding leaves open.

use crate::{MdsError, Number, Result};

/// Writes the axis count and the lengths, in the narrowest integers that hold them.
pub fn write_shape(shape: &[usize], out: &mut Vec<u8>) {
    let longest = shape.iter().copied().max().unwrap_or(0) as u64;
    let power = [8, 16, 32].iter().take_while(|&&bits| longest >> bits > 0).count();
    out.push((shape.len() as u8) << 2 | power as u8);
    for &axis in shape {
        out.extend_from_slice(&(axis as u64).to_le_bytes()[..1 << power]);
    }
}

/// Returns a value's type and elements, and leaves its shape in `shape`.
pub fn split<'a>(
    number: Option<Number>,
    fixed_shape: Option<&[usize]>,
    mut cell: &'a [u8],
    shape: &mut Vec<usize>,
) -> Result<(Number, &'a [u8])> {
    let mut parse = || {
        let number = number.or_else(|| Number::coded(*cell.split_off_first()?))?;
        shape.clear();
        shape.extend_from_slice(fixed_shape.unwrap_or_default());
        if fixed_shape.is_none() {
            let head = *cell.split_off_first()?;
            for _ in 0..head >> 2 {
                let axis = cell.split_off(..1 << (head & 3))?;
                shape.push(axis.iter().rev().fold(0, |n, &byte| n << 8 | usize::from(byte)));
            }
        }
        let size = shape.iter().try_fold(number.width(), |size, &axis| size.checked_mul(axis))?;
        (size == cell.len()).then_some((number, cell))
    };
    parse().ok_or_else(|| MdsError::new("the bytes are not an ndarray of the shape they declare"))
}
