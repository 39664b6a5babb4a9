//! Cuts a dataset's rows into runs, encodes those in parallel, and appends the pieces in order.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use futures::{FutureExt, TryFutureExt};

use super::encoder::{Encoder, Piece};
use super::runs::{Run, RunCutter};
use super::writer::{Files, Writer};
use crate::exec::{InFlight, Permit, Pool};
use crate::plan::{Dataset, Request, Stream};
use crate::source::{Position, Totals};
use crate::{Error, ErrorKind, Message, Monitor, Result};

/// Encoding is the slow side, so reading fills whatever it is given. Each thread gets this much for
/// reading, plus half a run, so that all threads can read while a run fills. More gains nothing.
const LOCAL_READING_PER_THREAD: usize = 24 << 20;
const RUNS_PER_THREAD: usize = 4;

/// The run keeps its rows only if the piece could turn out too large for a part.
type Encoded<Entry> = (Piece<Entry>, Run, Permit);

/// A pass whose reading has begun.
pub(super) struct Encoding<E: Encoder> {
    encoder: Arc<E>,
    stream: Stream<RecordBatch>,
    pool: Pool,
    queue: InFlight<Encoded<E::Entry>>,
    max_file_size: Option<u64>,
    run_bytes: usize,
    /// For the decoded rows of the runs that are being filled and encoded.
    allowance: usize,
}

impl<E: Encoder> Encoding<E> {
    pub fn start(
        encoder: E,
        (schema, max_file_size): (SchemaRef, Option<u64>),
        dataset: &Dataset,
        from: Position,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        // Parts are made of whole pieces, so small pieces fill them better.
        let part_share = max_file_size.map_or(usize::MAX, |size| (size / 4) as usize);
        let run_bytes = encoder.run_bytes().min(part_share);
        // A run is held both decoded and encoded.
        let (mut bytes, writing) = dataset.resources().divide(2 * run_bytes, Message::default())?;
        let usual = Request::reading(dataset.resources());
        let pool = usual.pool.clone();
        if dataset.scan().is_none_or(|scan| !scan.files.manifest.is_remote()) {
            bytes = bytes.min((LOCAL_READING_PER_THREAD + run_bytes / 2) * pool.threads());
        }
        let request = Request { bytes, from, views: E::TAKES_VIEWS, schema: Some(schema), ..usual };
        let (stream, queue) = (dataset.stream(request, monitor, Ok)?, InFlight::default());
        Ok(Self {
            encoder: encoder.into(),
            stream,
            pool,
            queue,
            max_file_size,
            run_bytes,
            allowance: writing / 2,
        })
    }

    pub fn write(mut self, files: &mut dyn Files, monitor: &dyn Monitor) -> Result<Totals> {
        let written = files.rows();
        Writer::write(self.encoder.clone(), files, self.max_file_size, monitor, |writer| {
            let mut cutter = RunCutter::new(self.run_bytes, self.stream.rows());
            while !writer.is_abandoned()
                && let Some(batch) = self.next_batch(writer, monitor)?
            {
                if batch.num_columns() == 0 && batch.num_rows() > 0 {
                    return Err(Error::data("the rows have no columns; there is nothing to write"));
                }
                let stream = &self.stream;
                for run in cutter.push(batch, stream.rows_to_drop(), |row| stream.position(row)) {
                    self.launch(run, written);
                    self.append(writer, self.allowance, monitor)?;
                }
                self.append(writer, self.allowance.saturating_sub(cutter.filling.weight), monitor)?;
            }
            cutter.take().into_iter().for_each(|run| self.launch(run, written));
            self.append(writer, 0, monitor).map(|()| self.stream.totals())
        })
    }

    /// If the user's code fails, the parts that its earlier rows fill are kept for a resumed run.
    fn next_batch(
        &mut self,
        writer: &mut Writer<E>,
        monitor: &dyn Monitor,
    ) -> Result<Option<RecordBatch>> {
        self.stream.next(monitor).inspect_err(|error| {
            if error.kind() == ErrorKind::Raised && self.max_file_size.is_some() {
                self.append(writer, 0, monitor).ok();
            }
        })
    }

    /// Starts to encode a run's rows from number `written` on. A part that ended inside the run
    /// ended between halves of it, so halving finds the same pieces again.
    fn launch(&mut self, run: Run, written: u64) {
        if run.first_row >= written {
            let encoded = self.encode(run);
            self.queue.push(encoded);
        } else if run.end_row() > written {
            run.halves().into_iter().for_each(|half| self.launch(half, written));
        }
    }

    fn encode(&self, run: Run) -> futures::future::BoxFuture<'static, Result<Encoded<E::Entry>>> {
        let permit = self.queue.permit(run.weight.max(1));
        let kept = if self.max_file_size.is_some() { run.clone() } else { Run::default() };
        self.encoder.clone().encode(run, &self.pool).map_ok(|piece| (piece, kept, permit)).boxed()
    }

    /// Appends the pieces that are ready, and waits for more until the rest weigh at most `bytes`.
    fn append(
        &mut self,
        writer: &mut Writer<E>,
        bytes: usize,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        let most_runs = RUNS_PER_THREAD * self.pool.threads();
        while let Some((piece, run, _permit)) = self.queue.pop(most_runs, bytes, monitor)? {
            if run.rows > 1 && !writer.fits_a_file(&piece)? {
                for half in run.halves().into_iter().rev() {
                    let encoded = self.encode(half);
                    self.queue.push_front(encoded);
                }
            } else {
                writer.append(piece, run.position, monitor)?;
            }
        }
        Ok(())
    }
}
