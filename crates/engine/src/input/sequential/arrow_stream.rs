//! Arrow IPC streams.

use std::io::{BufRead, Read};

use arrow_ipc::reader::StreamReader;
use arrow_schema::ArrowError;

use super::source::is_ours;
use super::{Decoder, Source};
use crate::flow::Step;
use crate::input::ipc::{MAGIC, blocks};
use crate::input::schema::Evidence;
use crate::input::steps::{self, Boxed};
use crate::input::{Block, Wanted};
use crate::{Error, Monitor, Result};

/// Counts what it has handed out, which tells where each batch lies.
type Bytes = std::io::Take<Box<dyn BufRead + Send>>;

pub(super) struct ArrowStream;

fn failure(error: ArrowError) -> Error {
    match error {
        ArrowError::IoError(_, cause) if is_ours(&cause) => cause.into(),
        _ => Error::data(format!(
            "it is no Arrow stream, or is damaged or cut short ({error}); check --from, or write it again"
        )),
    }
}

/// Also tells whether the stream is the inside of an IPC file, and so is followed by a footer.
fn open(mut bytes: Bytes) -> Result<(StreamReader<Bytes>, bool)> {
    let in_file = bytes.fill_buf()?.starts_with(MAGIC);
    if in_file {
        bytes.consume(MAGIC.len());
        while bytes.fill_buf()?.first() == Some(&0) {
            bytes.consume(1);
        }
    }
    Ok((StreamReader::try_new(bytes, None).map_err(failure)?, in_file))
}

impl Decoder for ArrowStream {
    fn sample(&self, source: Source, _: u64) -> Result<Boxed<Evidence>> {
        Ok(steps::one(Evidence::Schema(open(source.bytes.take(u64::MAX))?.0.schema())))
    }

    fn split(&self, source: Source, _: &Wanted, _: &dyn Monitor) -> Result<Boxed<Block>> {
        let Source { bytes, part, mut meter, .. } = source;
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
                    None if in_file || stream.get_mut().fill_buf()?.is_empty() => {
                        return Ok(Step::Done);
                    }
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
