//! Arrow IPC streams.

use std::io::{BufRead, Read};

use arrow_array::RecordBatch;
use arrow_ipc::reader::{StreamReader, read_footer_length};
use arrow_schema::ArrowError;

use super::byte_stream::not_this_format;
use super::compression::is_ours;
use super::{ByteStream, SequentialFormat};
use crate::exec::Step;
use crate::source::schema::Evidence;
use crate::source::steps::{self, Boxed};
use crate::source::{Block, Wanted, take_block};
use crate::{Error, Monitor, Result};

/// Counts what it has handed out, which tells where each batch lies.
type CountedBytes = std::io::Take<Box<dyn BufRead + Send>>;

/// Starts an IPC file, and no stream.
pub(crate) const MAGIC: &[u8] = b"ARROW1";
const LARGEST_FOOTER: u64 = 256 << 20;
const MOST_PADDING: usize = 64;

pub(super) struct ArrowStream;

/// The blocks of a batch that may be much larger than one.
pub(crate) fn blocks(batch: RecordBatch, input_bytes: u64) -> impl Iterator<Item = Block> + Send {
    let (rows, mut rest) = (batch.num_rows().max(1) as f64, Some(batch));
    std::iter::from_fn(move || take_block(&mut rest)).map(move |part| {
        let bytes = input_bytes as f64 * part.num_rows() as f64 / rows;
        Block::new(part, bytes as u64)
    })
}

fn failure(error: ArrowError) -> Error {
    match error {
        ArrowError::IoError(_, cause) if is_ours(&cause) => cause.into(),
        _ => {
            not_this_format(&format!("it is no Arrow stream, or is damaged or cut short ({error})"))
        }
    }
}

/// Also tells whether the stream is the inside of an IPC file, and so is followed by a footer.
fn open(mut bytes: CountedBytes) -> Result<(StreamReader<CountedBytes>, bool)> {
    let in_file = bytes.fill_buf()?.starts_with(MAGIC);
    if in_file {
        bytes.consume(MAGIC.len());
        while bytes.fill_buf()?.first() == Some(&0) {
            bytes.consume(1);
        }
    }
    // Polars leaves out the frame around a file's first message.
    let unframed = in_file && bytes.fill_buf()?.first() != Some(&0xff);
    let stream = StreamReader::try_new(bytes, None).map_err(|error| match error {
        ArrowError::IoError(_, cause) if is_ours(&cause) => cause.into(),
        _ if unframed => Error::data(
            "this Arrow file can be read only from its footer, as those of Polars; name it as an \
             uncompressed file, or write it as a stream",
        ),
        other => failure(other),
    });
    Ok((stream?, in_file))
}

/// Only its footer may follow a file's batches. Anything else means that some would be lost.
fn check_footer(bytes: &mut CountedBytes) -> Result<()> {
    let mut rest = Vec::new();
    bytes.take(LARGEST_FOOTER).read_to_end(&mut rest)?;
    let padding = rest
        .split_last_chunk()
        .and_then(|(footer, tail)| footer.len().checked_sub(read_footer_length(*tail).ok()?));
    padding.filter(|&bytes| bytes <= MOST_PADDING).map(drop).ok_or_else(|| {
        Error::data(
            "the Arrow file does not end with its footer, so it is cut short or joined to \
             another; copy it again, or name each file",
        )
    })
}

impl SequentialFormat for ArrowStream {
    fn sample(&self, stream: ByteStream, _: u64) -> Result<Boxed<Evidence>> {
        Ok(steps::one(Evidence::Schema(open(stream.bytes.take(u64::MAX))?.0.schema())))
    }

    fn split(&self, stream: ByteStream, _: &Wanted, _: &dyn Monitor) -> Result<Boxed<Block>> {
        let ByteStream { bytes, part, mut meter, .. } = stream;
        let (mut stream, in_file) = open(bytes.take(u64::MAX))?;
        let mut ready = None;
        Ok(steps::from_fn(0, move |monitor| {
            loop {
                if let Some(block) = ready.as_mut().and_then(Iterator::next) {
                    return Ok(Step::ready(block));
                }
                monitor.check()?;
                let start = u64::MAX - stream.get_ref().limit();
                if start >= part.end || part.is_empty() {
                    return Ok(Step::Done);
                }
                match stream.next().transpose().map_err(failure)? {
                    Some(batch) => {
                        ready = (start >= part.start).then(|| blocks(batch, meter.advance()));
                    }
                    None if in_file => return check_footer(stream.get_mut()).map(|()| Step::Done),
                    None if stream.get_mut().fill_buf()?.is_empty() => return Ok(Step::Done),
                    // Streams that were joined end to end.
                    None => {
                        let nothing =
                            (Box::new(std::io::empty()) as Box<dyn BufRead + Send>).take(0);
                        stream = open(std::mem::replace(stream.get_mut(), nothing))?.0;
                    }
                }
            }
        }))
    }
}
