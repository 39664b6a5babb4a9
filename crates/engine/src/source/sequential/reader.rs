//! What a sequential format implements, and the file reader that is made of it.

use std::sync::Arc;

use arrow_schema::SchemaRef;

use super::ByteStream;
use crate::exec::BLOCK_BYTES;
use crate::source::schema::{self, Evidence, SchemaResolver};
use crate::source::steps::{self, Boxed};
use crate::source::{Block, InputFile, Reader, Wanted};
use crate::{Monitor, Result};

pub(in crate::source) trait SequentialFormat: Send + Sync {
    /// What the opening `bytes`, once expanded, say about the schema. `u64::MAX` asks about all.
    fn sample(&self, stream: ByteStream, bytes: u64) -> Result<Boxed<Evidence>>;

    /// The rows of [`ByteStream::part`].
    fn split(
        &self,
        stream: ByteStream,
        wanted: &Wanted,
        monitor: &dyn Monitor,
    ) -> Result<Boxed<Block>>;
}

/// Reads files with a [`SequentialFormat`].
pub(in crate::source) struct SequentialReader(pub Arc<dyn SequentialFormat>);

/// A block under way, a decompressor's window, and what is fetched ahead.
fn footprint(file: &InputFile, ahead: usize) -> usize {
    let fetched = if file.location.local_path().is_some() { 0 } else { ahead };
    (fetched + 4 * BLOCK_BYTES).min(file.stat.size.saturating_mul(4) as usize)
}

impl Reader for SequentialReader {
    fn schema(&self, file: &InputFile) -> Result<SchemaRef> {
        let mut resolver = SchemaResolver::default();
        let sample = self.sample(file, schema::SAMPLE_BYTES)?;
        steps::drain(sample, &(), &mut |evidence| resolver.add(evidence))?;
        Ok(resolver.held()?.into())
    }

    fn sample(&self, file: &InputFile, bytes: u64) -> Result<Boxed<Evidence>> {
        let ahead = bytes.min(2 * BLOCK_BYTES as u64) as usize;
        ByteStream::of_file(file, ahead)?
            .map_or_else(|| Ok(steps::none()), |stream| self.0.sample(stream, bytes))
    }

    fn split(&self, file: InputFile, wanted: &Wanted) -> Boxed<Block> {
        let (decoder, wanted) = (self.0.clone(), wanted.clone());
        let ahead = (wanted.resources.reading() / 8).clamp(4 * BLOCK_BYTES, 64 * BLOCK_BYTES);
        steps::lazy(footprint(&file, ahead), move |monitor| {
            ByteStream::of_file(&file, ahead)?
                .map_or_else(|| Ok(steps::none()), |stream| decoder.split(stream, &wanted, monitor))
        })
    }
}
