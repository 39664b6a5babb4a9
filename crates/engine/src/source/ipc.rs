//! Arrow IPC files, whose footer lets batches be fetched and decoded in parallel.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::convert::try_fb_to_schema;
use arrow_ipc::reader::{FileDecoder, read_footer_length};
use arrow_schema::SchemaRef;
use shardmill_store::File;
use shardmill_values::indices_by_name;

use super::conform::unpinned;
use super::sequential::{MAGIC, SequentialReader, blocks};
use super::steps::{self, Boxed};
use super::{Block, InputFile, Reader, Wanted};
use crate::exec::{self, BLOCK_BYTES};
use crate::{Error, Result};

/// Neighbouring batches are fetched together up to this size.
const FETCH_BYTES: u64 = 4 * BLOCK_BYTES as u64;

pub(super) struct Ipc {
    pub streams: SequentialReader,
}

fn damaged(cause: &str) -> Error {
    Error::data(format!("the Arrow file {cause}; copy or write it again"))
}

#[derive(Clone)]
struct IpcMessage {
    entry: arrow_ipc::Block,
    bytes: Range<u64>,
}

struct IpcFooter {
    file: File,
    schema: SchemaRef,
    version: arrow_ipc::MetadataVersion,
    dictionaries: Vec<IpcMessage>,
    batches: Vec<IpcMessage>,
}

impl IpcFooter {
    /// `None` if this is a stream, or compressed.
    fn read(input: &InputFile) -> Result<Option<Self>> {
        let (file, size) = (input.open()?, input.stat.size);
        if file.read_at(0..size.min(MAGIC.len() as u64))? != MAGIC {
            return Ok(None);
        }
        let cut_short = || damaged("has no footer, so it may be cut short");
        let end = size.checked_sub(10).ok_or_else(cut_short)?;
        let length = file.read_at(end..size)?.first_chunk().map(|&tail| read_footer_length(tail));
        let start = length.and_then(|length| end.checked_sub(length.ok()? as u64));
        let bytes = file.read_at(start.ok_or_else(cut_short)?..end)?;
        let unreadable = || damaged("has a damaged footer");
        let footer = arrow_ipc::root_as_footer(&bytes).map_err(|_| unreadable())?;
        let schema = footer.schema().ok_or_else(unreadable)?;
        if !schema.endianness().equals_to_target_endianness() {
            return Err(Error::data("the Arrow file is big-endian, which is not supported"));
        }
        let message = |entry: &arrow_ipc::Block| {
            let length = entry.bodyLength().checked_add(entry.metaDataLength().into())?;
            let start = u64::try_from(entry.offset()).ok()?;
            let bytes = start..start + u64::try_from(length).ok()?;
            (!bytes.is_empty() && bytes.end <= size).then_some(IpcMessage { entry: *entry, bytes })
        };
        let dictionaries = footer.dictionaries().into_iter().flatten().map(message);
        let batches = footer.recordBatches().into_iter().flatten().map(message);
        Ok(Some(Self {
            file,
            schema: try_fb_to_schema(schema)?.into(),
            version: footer.version(),
            dictionaries: dictionaries.collect::<Option<_>>().ok_or_else(unreadable)?,
            batches: batches.collect::<Option<_>>().ok_or_else(unreadable)?,
        }))
    }

    fn split(self, share: Range<u64>, wanted: &Wanted) -> Result<Boxed<Block>> {
        let selected = indices_by_name(wanted.schema.fields());
        let is_read = |name: &str| !wanted.chosen || selected.contains_key(name);
        let columns = self.schema.fields().iter().enumerate().filter(|(_, f)| is_read(f.name()));
        let mut decoder = FileDecoder::new(self.schema.clone(), self.version)
            .with_projection(columns.map(|(index, _)| index).collect());
        for IpcMessage { entry, bytes } in &self.dictionaries {
            decoder.read_dictionary(entry, &self.file.read_at(bytes.clone())?.into())?;
        }
        let mut groups: Vec<(Range<u64>, Vec<IpcMessage>)> = Vec::new();
        let shared =
            |batch: &IpcMessage| batch.bytes.start < share.end && share.start < batch.bytes.end;
        for batch in self.batches.into_iter().filter(shared) {
            match groups.last_mut() {
                Some((bytes, group))
                    if bytes.end <= batch.bytes.start
                        && batch.bytes.end - bytes.start <= FETCH_BYTES =>
                {
                    bytes.end = batch.bytes.end;
                    group.push(batch);
                }
                _ => groups.push((batch.bytes.clone(), vec![batch])),
            }
        }
        let context = Arc::new((self.file, decoder, share));
        Ok(exec::forks(groups.into_iter().map(move |(bytes, group)| {
            let context = context.clone();
            steps::lazy(2 * (bytes.end - bytes.start) as usize, move |_| {
                let (file, decoder, share) = &*context;
                let fetched = Buffer::from(file.read_at(bytes.clone())?);
                let mut parts = Vec::new();
                for message in group {
                    let data = fetched.slice((message.bytes.start - bytes.start) as usize);
                    let batch = decoder.read_record_batch(&message.entry, &data)?;
                    let batch = batch.ok_or_else(|| damaged("lacks a batch that it lists"))?;
                    parts.push(message.shared_blocks(&batch, share)?);
                }
                Ok(steps::items(parts.into_iter().flatten()))
            })
        })))
    }
}

impl IpcMessage {
    /// A share that holds some of the batch's bytes gets as many of its rows.
    fn shared_blocks(
        &self,
        batch: &RecordBatch,
        share: &Range<u64>,
    ) -> Result<impl Iterator<Item = Block> + Send + use<>> {
        let Range { start, end } = self.bytes;
        let [from, to] = [share.start, share.end].map(|byte| byte.clamp(start, end) - start);
        let row =
            |byte| (batch.num_rows() as u128 * u128::from(byte) / u128::from(end - start)) as usize;
        let rows = unpinned(batch.slice(row(from), row(to) - row(from)), (end - start) as usize)?;
        Ok(blocks(rows, to - from))
    }
}

impl Reader for Ipc {
    fn schema(&self, file: &InputFile) -> Result<SchemaRef> {
        IpcFooter::read(file)?.map_or_else(|| self.streams.schema(file), |footer| Ok(footer.schema))
    }

    fn split(&self, file: InputFile, wanted: &Wanted) -> Boxed<Block> {
        let (stream, wanted) = (self.streams.split(file.clone(), wanted), wanted.clone());
        steps::lazy(stream.footprint(), move |_| match IpcFooter::read(&file)? {
            Some(footer) => footer.split(file.share, &wanted),
            None => Ok(stream),
        })
    }
}
