//! The MDS format of mosaicml-streaming: Arrow to shard bytes and back, and `index.json`.
//!
//! Nothing here does I/O or starts a thread.

mod codec;
mod cutter;
mod decode;
mod encode;
mod encoding;
mod hash;
pub mod index;
mod layout;
pub mod ndarray;
mod plan;
mod shard;

pub use codec::Codec;
pub use cutter::ShardCutter;
pub use decode::{Decoder, natural_field};
pub use encode::{Samples, encode};
pub use encoding::{Encoding, Number, Opaque};
pub use hash::{FileHasher, Hash};
pub use layout::{Column, Layout};
pub use plan::{
    ENCODING_KEY, EncodingOptions, EncodingPlan, NullPolicy, PREFERRED_ENCODING_KEY,
    columns_with_nulls, fixed_shape, is_media,
};
pub use shard::{Shard, split_sample};

use shardmill_message::Message;
use shardmill_values::ValueError;

/// What is wrong, and where within the batch or shard. The caller adds the file.
#[derive(Debug, Clone)]
pub struct MdsError {
    pub row: Option<usize>,
    pub column: Option<String>,
    pub cause: Message,
}

pub type Result<T, E = MdsError> = std::result::Result<T, E>;

impl MdsError {
    pub fn new(cause: impl Into<Message>) -> Self {
        Self { row: None, column: None, cause: cause.into() }
    }

    fn at(self, row: usize) -> Self {
        Self { row: Some(row), ..self }
    }

    fn in_column(self, name: &str) -> Self {
        Self { column: Some(name.into()), ..self }
    }
}

impl From<ValueError> for MdsError {
    fn from(error: ValueError) -> Self {
        Self { row: error.row, column: None, cause: error.cause.into() }
    }
}

impl From<arrow_schema::ArrowError> for MdsError {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::new(error)
    }
}

fn u32_at(bytes: &[u8], index: usize) -> Option<usize> {
    let word = bytes.get(index.checked_mul(4)?..)?.first_chunk()?;
    Some(u32::from_le_bytes(*word) as usize)
}
