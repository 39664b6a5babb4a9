//! Formats that are read from the first byte on, and so may be compressed or come through a pipe.

mod arrow_stream;
mod byte_stream;
mod compression;
mod pipe;
mod read_ahead;
mod reader;
mod tar;
pub(crate) mod tar_columns;
mod text;
mod text_cutting;
mod text_parser;
mod webdataset;

use std::sync::Arc;

pub(super) use arrow_stream::{MAGIC, blocks};
use byte_stream::ByteStream;
pub(crate) use pipe::Pipe;
pub(super) use reader::{SequentialFormat, SequentialReader};

use super::{Format, ReadOptions};
use crate::Result;

/// `None` if the format needs more than a pass from the start.
pub(super) fn decoder(
    format: Format,
    options: &ReadOptions,
) -> Result<Option<Arc<dyn SequentialFormat>>> {
    Ok(match (format, options.text(format)?) {
        (_, Some(text)) => Some(Arc::new(text::Text::new(text, options)?)),
        (Format::Ipc, _) => Some(Arc::new(arrow_stream::ArrowStream)),
        (Format::WebDataset, _) => Some(Arc::new(webdataset::WebDataset(options.bad_rows))),
        _ => None,
    })
}
