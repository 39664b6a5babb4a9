//! Arrow IPC, as a file or as a stream.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_ipc::convert::IpcSchemaEncoder;
use arrow_ipc::writer::{
    DictionaryTracker, EncodedData, IpcDataGenerator, IpcWriteOptions, write_message,
};
use arrow_ipc::{Block, CompressionType, FooterBuilder, MetadataVersion};
use arrow_schema::{DataType, Schema, SchemaRef};
use bytes::Bytes;
use futures::FutureExt;

use super::codec::Family;
use super::encoder::{Encoder, Frame, PendingPiece, Piece, Portable, damaged};
use super::options::Settings;
use super::runs::Run;
use super::types::cast;
use crate::Result;
use crate::exec::Pool;
use crate::retype::{retyped, retyped_schema};

const MAGIC: &[u8] = b"ARROW1";
const CONTINUATION: [u8; 4] = [0xff; 4];
const ALIGNMENT: usize = 64;

pub(super) struct IpcEncoder {
    schema: SchemaRef,
    options: IpcWriteOptions,
    stream: bool,
}

/// The sizes of a message's two halves.
pub(super) struct MessageSizes {
    metadata: usize,
    body: usize,
}

/// A file takes one dictionary for all its batches, which nobody knows before the last.
fn without_dictionary(data_type: DataType) -> DataType {
    match data_type {
        DataType::Dictionary(_, values) => *values,
        other => other,
    }
}

fn without_view(data_type: DataType) -> DataType {
    match without_dictionary(data_type) {
        DataType::Utf8View => DataType::LargeUtf8,
        DataType::BinaryView => DataType::LargeBinary,
        DataType::ListView(item) | DataType::LargeListView(item) => DataType::LargeList(item),
        other => other,
    }
}

impl IpcEncoder {
    pub fn new(schema: &Schema, settings: &Settings) -> Result<Self> {
        let (codec, options) = (settings.codec(), IpcWriteOptions::default());
        let options = match codec.family {
            Family::Zstd => options
                .try_with_compression(Some(CompressionType::ZSTD))?
                .try_with_compression_level(Some(codec.level() as i32))?,
            Family::Lz4 => options.try_with_compression(Some(CompressionType::LZ4_FRAME))?,
            _ => options,
        };
        let schema = retyped_schema(schema, without_dictionary).into();
        Ok(Self { schema, options, stream: settings.ipc_stream })
    }

    fn piece(&self, run: Run) -> Result<Piece<MessageSizes>> {
        let mut columns = Vec::new();
        for (index, field) in self.schema.fields().iter().enumerate() {
            // A view would be written with all the buffers that it shares with other rows.
            let compact = retyped(field, without_view);
            let arrays = run.batches.iter().map(|b| cast(b.column(index), &compact, run.first_row));
            let arrays = arrays.collect::<Result<Vec<_>>>()?;
            let arrays: Vec<_> = arrays.iter().map(AsRef::as_ref).collect();
            columns.push(cast(&arrow_select::concat::concat(&arrays)?, field, run.first_row)?);
        }
        let (_, EncodedData { ipc_message, arrow_data }) = IpcDataGenerator::default().encode(
            &RecordBatch::try_new(self.schema.clone(), columns)?,
            &mut DictionaryTracker::new(true),
            &self.options,
            &mut Default::default(),
        )?;
        let metadata = self.framed(ipc_message)?;
        let message = MessageSizes { metadata: metadata.len(), body: arrow_data.len() };
        Ok(Piece::new(run.rows, message, vec![metadata.into(), arrow_data.into()]))
    }

    /// A message's metadata with its length and padding. The body comes padded, and is not copied.
    fn framed(&self, ipc_message: Vec<u8>) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        write_message(
            &mut out,
            EncodedData { ipc_message, arrow_data: Vec::new() },
            &self.options,
        )?;
        Ok(out)
    }
}

impl Frame for IpcEncoder {
    type Entry = MessageSizes;

    fn header(&self) -> Result<Bytes> {
        let schema = IpcDataGenerator::default().schema_to_bytes_with_dictionary_tracker(
            &self.schema,
            &mut DictionaryTracker::new(true),
            &self.options,
        );
        let mut out = Vec::new();
        if !self.stream {
            out.extend_from_slice(MAGIC);
            out.resize(ALIGNMENT, 0);
        }
        out.extend(self.framed(schema.ipc_message)?);
        Ok(out.into())
    }

    fn footer(&self, entries: Vec<(u64, MessageSizes)>, _end: u64) -> Result<Bytes> {
        let end_of_stream = [CONTINUATION, [0; 4]].concat();
        if self.stream {
            return Ok(end_of_stream.into());
        }
        let block = |(offset, message): &(u64, MessageSizes)| {
            Block::new(*offset as i64, message.metadata as i32, message.body as i64)
        };
        let mut buffer = flatbuffers::FlatBufferBuilder::new();
        let dictionaries = buffer.create_vector::<Block>(&[]);
        let batches = buffer.create_vector(&entries.iter().map(block).collect::<Vec<_>>());
        let schema = IpcSchemaEncoder::new().schema_to_fb_offset(&mut buffer, &self.schema);
        let mut footer = FooterBuilder::new(&mut buffer);
        footer.add_version(MetadataVersion::V5);
        footer.add_schema(schema);
        footer.add_dictionaries(dictionaries);
        footer.add_recordBatches(batches);
        let root = footer.finish();
        buffer.finish(root, None);
        let footer = buffer.finished_data();
        Ok([&end_of_stream, footer, &(footer.len() as u32).to_le_bytes(), MAGIC].concat().into())
    }

    fn entry_size(&self, _: &MessageSizes) -> Result<u64> {
        Ok(size_of::<Block>() as u64 + 8)
    }
}

impl Portable for IpcEncoder {
    fn save(&self, message: MessageSizes, _: u64) -> Result<Bytes> {
        Ok(Bytes::from_owner((message.body as u64).to_le_bytes()))
    }

    fn load(&self, saved: Bytes, size: u64) -> Result<MessageSizes> {
        let body = u64::from_le_bytes(saved[..].try_into().map_err(|_| damaged())?);
        let metadata = size.checked_sub(body).ok_or_else(damaged)?;
        Ok(MessageSizes { metadata: metadata as usize, body: body as usize })
    }
}

impl Encoder for IpcEncoder {
    const TAKES_VIEWS: bool = false;

    fn run_bytes(&self) -> usize {
        4 << 20
    }

    fn encode(self: Arc<Self>, run: Run, pool: &Pool) -> PendingPiece<MessageSizes> {
        pool.run(move || self.piece(run)).boxed()
    }
}
