//! The queue that keeps parallel encoding in order.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::FutureExt;

use super::encoder::{Encoder, Encoding};
use super::runs::Run;
use super::writer::Writer;
use crate::exec::{Pool, wait};
use crate::{Monitor, Result};

struct Flight<Entry> {
    piece: Encoding<Entry>,
    weight: usize,
    /// Kept if the piece could turn out too large for a part.
    run: Option<Run>,
}

pub(super) struct Flights<'a, E: Encoder> {
    encoder: Arc<E>,
    pool: Pool,
    writer: &'a mut Writer<E>,
    queue: VecDeque<Flight<E::Entry>>,
}

impl<'a, E: Encoder> Flights<'a, E> {
    pub fn new(encoder: Arc<E>, pool: Pool, writer: &'a mut Writer<E>) -> Self {
        Self { encoder, pool, writer, queue: VecDeque::new() }
    }

    pub fn is_abandoned(&self) -> bool {
        self.writer.is_abandoned()
    }

    fn start(&self, run: Run) -> Flight<E::Entry> {
        let (weight, kept) = (run.weight, self.writer.makes_parts().then(|| run.clone()));
        Flight { piece: self.encoder.clone().encode(run, &self.pool), weight, run: kept }
    }

    pub fn launch(&mut self, run: Run) {
        self.queue.push_back(self.start(run));
    }

    /// Writes the pieces that are ready, and waits for more until the rest weigh at most `weight`.
    pub fn land(&mut self, weight: usize, monitor: &dyn Monitor) -> Result<()> {
        loop {
            let flying: usize = self.queue.iter().map(|flight| flight.weight.max(1)).sum();
            let crowded = flying > weight || self.queue.len() > 4 * self.pool.threads();
            let Some(oldest) = self.queue.front_mut() else { return Ok(()) };
            let piece = match (&mut oldest.piece).now_or_never() {
                Some(piece) => piece?,
                None if crowded => wait(monitor, &mut oldest.piece)??,
                None => return Ok(()),
            };
            match self.queue.pop_front().and_then(|flight| flight.run) {
                Some(run) if run.rows > 1 && !self.writer.fits_a_part(&piece)? => {
                    for half in run.halves().into_iter().rev() {
                        self.queue.push_front(self.start(half));
                    }
                }
                _ => self.writer.append(piece, monitor)?,
            }
        }
    }
}
