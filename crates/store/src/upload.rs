//! Writes a file of unknown size.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::error::{Attempt, Fault};
use crate::place::Place;
use crate::{Condition, ErrorKind, Location, Result, Stat, StoreError, local, remote};

/// Nothing is visible before `finish`. Dropping an upload aborts it.
pub struct Upload {
    target: Target,
    mirror: Option<Target>,
    /// After a failed write the file has a hole, so it must never be finished.
    failure: Option<StoreError>,
}

impl Upload {
    pub(crate) fn new(location: &Location, condition: Condition) -> Self {
        let mirror = location.mirror().map(|mirror| Target::new(mirror, Condition::Any));
        Self { target: Target::new(location, condition), mirror, failure: None }
    }

    /// Waits while the store is behind. After an error, every later call fails too.
    pub async fn write(&mut self, bytes: Bytes) -> Result<()> {
        for target in [&mut self.target].into_iter().chain(&mut self.mirror) {
            if self.failure.is_none() {
                let written = target.write(bytes.clone()).await;
                self.failure = target.location.here(written).err();
            }
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub async fn finish(mut self) -> Result<Stat> {
        let finished = self.publish().await;
        if finished.is_err() {
            self.abort().await;
        }
        finished
    }

    /// Unlike a drop, returns only once the temporary file or the uploaded parts are gone.
    pub async fn abort(self) {
        for target in self.mirror.into_iter().chain([self.target]) {
            match target.writer {
                Writer::Local(writer) => writer.abort().await,
                Writer::Remote(writer) => writer.abort().await,
            }
        }
    }

    /// `finish` for a caller who may stop waiting, and must then still be able to `abort`.
    pub async fn publish(&mut self) -> Result<Stat> {
        self.failure.take().map_or(Ok(()), Err)?;
        let stat = self.target.finish().await?;
        if let Some(mirror) = &mut self.mirror {
            mirror.finish().await?;
        }
        Ok(stat)
    }
}

enum Writer {
    Local(local::Writer),
    Remote(Box<remote::Writer>),
}

/// Gathers writes into parts of the size that its writer wants.
struct Target {
    location: Location,
    writer: Writer,
    gathered: VecDeque<Bytes>,
    size: usize,
    /// A write was given up half way, and took its bytes with it.
    torn: bool,
}

impl Target {
    fn new(location: &Location, condition: Condition) -> Self {
        let writer = match location.place() {
            Place::Local(path) => Writer::Local(local::Writer::new(path, condition)),
            Place::Remote(remote) => {
                Writer::Remote(Box::new(remote::Writer::new(remote, condition)))
            }
        };
        Self { location: location.clone(), writer, gathered: VecDeque::new(), size: 0, torn: false }
    }

    async fn write(&mut self, bytes: Bytes) -> Attempt<()> {
        self.check_whole()?;
        self.torn = true;
        self.size += bytes.len();
        self.gathered.push_back(bytes);
        loop {
            match &mut self.writer {
                Writer::Local(writer) if self.size >= local::Writer::BATCH => {
                    self.size = 0;
                    writer.write(self.gathered.drain(..).collect()).await?;
                }
                // Something always stays behind, so that a file of one part is a plain put.
                Writer::Remote(writer) if self.size > writer.part_size() => {
                    self.size -= writer.part_size();
                    writer.write(take(&mut self.gathered, writer.part_size())).await?;
                }
                _ => break,
            }
        }
        self.torn = false;
        Ok(())
    }

    fn check_whole(&self) -> Attempt<()> {
        let cause = "an earlier write was interrupted; write the file again";
        if self.torn { Err(Fault::new(ErrorKind::Failed, cause)) } else { Ok(()) }
    }

    async fn finish(&mut self) -> Result<Stat> {
        self.location.here(self.check_whole())?;
        let rest = self.gathered.drain(..).collect();
        self.location.here(match &mut self.writer {
            Writer::Local(writer) => writer.finish(rest).await,
            Writer::Remote(writer) => writer.finish(rest).await,
        })
    }
}

/// The first `size` bytes of `queue`, which holds more than that.
fn take(queue: &mut VecDeque<Bytes>, mut size: usize) -> Vec<Bytes> {
    let mut taken = Vec::new();
    while let Some(mut bytes) = queue.pop_front() {
        if bytes.len() > size {
            taken.push(bytes.split_to(size));
            queue.push_front(bytes);
            break;
        }
        size -= bytes.len();
        taken.push(bytes);
    }
    taken
}
