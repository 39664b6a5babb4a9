//! Reads a pipe. Its first bytes are kept, so that inferring the schema does not consume them.

use std::io::{self, BufRead, Cursor, Read};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use arrow_array::RecordBatch;

use super::byte_stream::FromFn;
use super::{ByteStream, MAGIC, decoder};
use crate::exec::{self, BLOCK_BYTES, Step, lock, waiting};
use crate::source::path_columns::PathColumns;
use crate::source::schema::{SAMPLE_BYTES, SchemaResolver};
use crate::source::steps::{self, Boxed};
use crate::source::{AsWritten, BadRows, Block, Format, ReadOptions, Wanted, conform};
use crate::{Error, Monitor, Resources, Result, Setting, message};

const STANDARD_INPUT: &str = "-";

#[derive(Clone)]
pub struct Pipe {
    path: String,
    options: ReadOptions,
    resources: Resources,
    as_written: Option<AsWritten>,
    opened: Arc<AtomicBool>,
}

fn is_pipe(path: &str) -> bool {
    #[cfg(unix)]
    {
        use std::os::unix::fs::FileTypeExt;
        if std::fs::metadata(path).is_ok_and(|found| found.file_type().is_fifo()) {
            return true;
        }
    }
    path == STANDARD_INPUT
}

impl Pipe {
    pub(crate) fn bad_rows(&self) -> BadRows {
        self.options.bad_rows
    }

    /// `None` if the inputs are files.
    pub(crate) fn of(
        inputs: &[String],
        options: &ReadOptions,
        resources: Resources,
    ) -> Result<Option<Self>> {
        let path = match inputs {
            [path] if is_pipe(path) => path.clone(),
            _ if inputs.iter().any(|path| path == STANDARD_INPUT) => {
                return Err(Error::usage("standard input must be the only input"));
            }
            _ => return Ok(None),
        };
        if options.infer_all {
            let cause = message!["a pipe cannot be read twice, as ", Setting::InferAll, " needs"];
            let remedy = message!["save it to a file, or declare types with ", Setting::Schema];
            return Err(Error::usage(message![cause, "; ", remedy]));
        }
        let mut options = options.clone();
        options.format = options.format.or(Format::of_file(&path));
        Ok(Some(Self { path, options, resources, as_written: None, opened: Arc::default() }))
    }

    /// The same pipe for this consumer, unless reading has begun.
    pub(crate) fn as_written(&self, how: AsWritten) -> Option<Self> {
        let how = how.after(self.as_written.as_ref());
        (!self.opened.load(SeqCst)).then(|| Self { as_written: Some(how), ..self.clone() })
    }

    pub(crate) fn open(&self) -> Result<Boxed<Block>> {
        let name = if self.path == STANDARD_INPUT { "standard input" } else { &self.path };
        if self.opened.swap(true, SeqCst) {
            return Err(Error::usage(format!("{name} can be read only once; save it to a file")));
        }
        let (pipe, footprint) = (self.clone(), SAMPLE_BYTES as usize + 4 * BLOCK_BYTES);
        let split = steps::lazy(footprint, move |monitor| read(pipe, monitor));
        Ok(steps::with_file_name(split, Arc::new(name.to_owned())))
    }
}

fn guess(start: &[u8]) -> Result<Format> {
    let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start();
    let from = Setting::InputFormat(None);
    match text {
        [b'{' | b'[', ..] => Ok(Format::Jsonl),
        _ if start.starts_with(&[0xff; 4]) || start.starts_with(MAGIC) => Ok(Format::Ipc),
        _ => Err(Error::usage(message!["a pipe has no name to tell its format; pass ", from])),
    }
}

fn read(pipe: Pipe, monitor: &dyn Monitor) -> Result<Boxed<Block>> {
    let Pipe { path, ref options, resources, as_written, .. } = pipe;
    let mut pipe: Box<dyn Read + Send> = match path.as_str() {
        STANDARD_INPUT => Box::new(io::stdin()),
        _ => Box::new(waiting(|| std::fs::File::open(&path))?),
    };
    let pipe = FromFn(move |out: &mut [u8]| waiting(|| pipe.read(out)));
    let (pipe, kept) = (Arc::new(Mutex::new(pipe)), Arc::new(Mutex::new(Vec::new())));
    let mut opening = ByteStream::of_stream(FromFn({
        let (pipe, kept) = (pipe.clone(), kept.clone());
        move |out: &mut [u8]| lock(&pipe).read(out).inspect(|&n| lock(&kept).extend(&out[..n]))
    }))?;
    let format = options.format.map_or_else(|| guess(opening.bytes.fill_buf()?), Ok)?;
    let decoder = decoder(format, options)?.ok_or_else(|| {
        Error::usage(format!("{} cannot be read from a pipe; name a file", format.name()))
    })?;

    let mut resolver = SchemaResolver::new(options)?;
    if resolver.needs_evidence() {
        steps::drain(decoder.sample(opening, SAMPLE_BYTES)?, monitor, &mut |e| resolver.add(e))?;
    }
    let (added, schema) = PathColumns::default().settle(&resolver, options)?;
    let schema =
        as_written.map_or(Ok(schema.clone()), |how| how.schema(&schema, format, options))?;
    let mut first = Block::new(RecordBatch::new_empty(schema.clone()), 0);
    let notes = resolver.notes(|name| added.adds(name));
    first.tally.warnings = notes.into_iter().map(|(_, note)| note).collect();

    let chosen = options.names_all_columns();
    let wanted = Wanted { chosen, resources, ..Wanted::exactly(schema) };
    let kept = Cursor::new(std::mem::take(&mut *lock(&kept)));
    let stream =
        ByteStream::of_stream(kept.chain(FromFn(move |out: &mut [u8]| lock(&pipe).read(out))))?;
    let rows = decoder.split(stream, &added.left_to_reader(&wanted), monitor)?;
    let mut rows = exec::mapped(rows, move |block| {
        conform(added.append(block, &wanted, &path, None)?, &wanted)
    });
    // The first block carries the schema, even if there are no rows.
    let mut first = Some(first);
    Ok(steps::from_fn(0, move |monitor| {
        first.take().map_or_else(|| rows.step(monitor), |block| Ok(Step::ready(block)))
    }))
}
