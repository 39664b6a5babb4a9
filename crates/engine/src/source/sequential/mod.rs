//! Formats that are read from the first byte on, and so may be compressed or come through a pipe.

mod arrow_stream;
mod pipe;
mod source;
mod stopwatch;
mod tar;
mod text;
mod webdataset;

use std::sync::Arc;

use arrow_schema::SchemaRef;

pub(crate) use pipe::Pipe;
use source::Source;
pub use stopwatch::cutting_seconds;

use super::schema::{self, Evidence, Findings};
use super::steps::{self, Boxed};
use super::{Block, Format, InputFile, ReadOptions, Reader, Wanted};
use crate::exec::BLOCK_BYTES;
use crate::{Monitor, Result};

pub(super) trait Decoder: Send + Sync {
    /// What the opening `bytes`, once expanded, say about the schema. `u64::MAX` asks about all.
    fn sample(&self, source: Source, bytes: u64) -> Result<Boxed<Evidence>>;

    /// The rows of [`Source::part`].
    fn split(&self, source: Source, wanted: &Wanted, monitor: &dyn Monitor)
    -> Result<Boxed<Block>>;
}

/// `None` if the format needs more than a pass from the start.
pub(super) fn decoder(format: Format, options: &ReadOptions) -> Result<Option<Arc<dyn Decoder>>> {
    Ok(match (format, options.text(format)?) {
        (_, Some(text)) => Some(Arc::new(text::Text::new(text, options)?)),
        (Format::Ipc, _) => Some(Arc::new(arrow_stream::ArrowStream)),
        (Format::WebDataset, _) => Some(Arc::new(webdataset::WebDataset(options.bad_rows))),
        _ => None,
    })
}

/// Reads files with a [`Decoder`].
pub(super) struct FromStart(pub Arc<dyn Decoder>);

/// A block under way, a decompressor's window, and what is fetched ahead.
fn footprint(file: &InputFile, ahead: usize) -> usize {
    let fetched = if file.location.local_path().is_some() { 0 } else { ahead };
    (fetched + 4 * BLOCK_BYTES).min(file.stat.size.saturating_mul(4) as usize)
}

impl Reader for FromStart {
    fn schema(&self, file: &InputFile) -> Result<SchemaRef> {
        let mut findings = Findings::default();
        let sample = self.sample(file, schema::SAMPLE_BYTES)?;
        steps::drain(sample, &(), &mut |evidence| findings.add(evidence))?;
        Ok(findings.held()?.into())
    }

    fn sample(&self, file: &InputFile, bytes: u64) -> Result<Boxed<Evidence>> {
        let ahead = bytes.min(2 * BLOCK_BYTES as u64) as usize;
        Source::of_file(file, ahead)?
            .map_or_else(|| Ok(steps::none()), |source| self.0.sample(source, bytes))
    }

    fn split(&self, file: InputFile, wanted: &Wanted) -> Boxed<Block> {
        let (decoder, wanted) = (self.0.clone(), wanted.clone());
        let ahead = (wanted.resources.reading() / 8).clamp(4 * BLOCK_BYTES, 64 * BLOCK_BYTES);
        steps::lazy(footprint(&file, ahead), move |monitor| {
            Source::of_file(&file, ahead)?
                .map_or_else(|| Ok(steps::none()), |source| decoder.split(source, &wanted, monitor))
        })
    }
}
