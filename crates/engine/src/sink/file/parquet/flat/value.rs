//! The values of a flat column: their order, their bytes and their statistics.

use std::hash::Hash;

use arrow_buffer::ToByteSlice;
use parquet::data_type::ByteArray;
use parquet::file::statistics::{Statistics, ValueStatistics};

pub(super) trait Value: Copy {
    /// Equal only for the same bytes, and ordered as Parquet orders the values.
    type Ordinal: Copy + Ord + Hash;
    /// The type that Parquet stores.
    type Stored;
    const STATISTICS: fn(ValueStatistics<Self::Stored>) -> Statistics;

    fn ordinal(self) -> Self::Ordinal;

    fn from_ordinal(ordinal: Self::Ordinal) -> Self;

    fn stored(self) -> Self::Stored;

    fn bytes(&self) -> &[u8];

    /// Whether a page's bounds may hold it as it is. NaN is no bound, and a long string is cut.
    fn can_be_bound(self) -> bool;
}

/// The least and the greatest.
#[inline]
pub(super) fn bounds<V: Value>(values: impl Iterator<Item = V>) -> Option<[V; 2]> {
    let mut ordinals = values.map(V::ordinal);
    let first = ordinals.next()?;
    let widen = |[min, max]: [V::Ordinal; 2], next| [min.min(next), max.max(next)];
    Some(ordinals.fold([first; 2], widen).map(V::from_ordinal))
}

macro_rules! number {
    ($number:ty, $stored:ty, $statistics:ident, $ordinal:ty, $there:expr, $back:expr) => {
        impl Value for $number {
            type Ordinal = $ordinal;
            type Stored = $stored;
            const STATISTICS: fn(ValueStatistics<$stored>) -> Statistics = Statistics::$statistics;

            fn ordinal(self) -> $ordinal {
                $there(self)
            }

            fn from_ordinal(ordinal: $ordinal) -> Self {
                $back(ordinal)
            }

            fn stored(self) -> $stored {
                self as _
            }

            fn bytes(&self) -> &[u8] {
                self.to_byte_slice()
            }

            fn can_be_bound(self) -> bool {
                self.partial_cmp(&self).is_some()
            }
        }
    };
    (integer $number:ty, $stored:ty, $statistics:ident) => {
        number!($number, $stored, $statistics, $number, |same| same, |same| same);
    };
    // A float's bits sort as a signed integer once those of a negative one are flipped, bar the sign.
    (float $number:ty, $bits:ty, $statistics:ident) => {
        const _: () = {
            fn flip(bits: $bits) -> $bits {
                bits ^ (bits >> (<$bits>::BITS - 1) & <$bits>::MAX)
            }
            number!(
                $number,
                $number,
                $statistics,
                $bits,
                |float: $number| flip(float.to_bits() as _),
                |ordinal| <$number>::from_bits(flip(ordinal) as _)
            );
        };
    };
}

number!(integer i32, i32, Int32);
number!(integer u32, i32, Int32);
number!(integer i64, i64, Int64);
number!(integer u64, i64, Int64);
number!(float f32, i32, Float);
number!(float f64, i64, Double);

/// arrow-rs cuts longer bounds.
const LONGEST_BOUND: usize = 64;

impl Value for &[u8] {
    type Ordinal = Self;
    type Stored = ByteArray;
    const STATISTICS: fn(ValueStatistics<ByteArray>) -> Statistics = Statistics::ByteArray;

    fn ordinal(self) -> Self {
        self
    }

    fn from_ordinal(ordinal: Self) -> Self {
        ordinal
    }

    fn stored(self) -> ByteArray {
        self.to_vec().into()
    }

    fn bytes(&self) -> &[u8] {
        self
    }

    fn can_be_bound(self) -> bool {
        self.len() <= LONGEST_BOUND
    }
}
