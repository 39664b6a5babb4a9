//! An `index.json` in a store, read in pieces so that its size does not matter.

use std::io::{self, Read};

use bytes::{Buf, Bytes};
use shardmill_mds::index::{self, FILE_NAME, ReadError, ShardEntry, Stamp};
use shardmill_store::{Location, Stat};

use super::lfs;
use crate::exec::wait;
use crate::{Error, Monitor, Result, message};

const PIECE_BYTES: u64 = 4 << 20;

#[derive(Clone)]
pub(crate) struct IndexFile {
    location: Location,
    stat: Stat,
    text: Option<Bytes>,
}

impl IndexFile {
    pub fn new(location: Location, stat: Stat) -> Self {
        Self { location, stat, text: None }
    }

    pub fn find(folder: &Location, monitor: &dyn Monitor) -> Result<Option<Self>> {
        let location = folder.join(FILE_NAME);
        Ok(wait(monitor, location.stat())??.map(|stat| Self::new(location, stat)))
    }

    /// Fetches a small index now, so that many can be fetched at once.
    pub async fn prefetched(mut self) -> Result<Self> {
        if self.stat.size <= PIECE_BYTES / 8 {
            self.text = Some(self.location.read_range(self.stat, 0..self.stat.size).await?);
        }
        Ok(self)
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    pub fn stat(&self) -> Stat {
        self.stat
    }

    pub fn pieces<'a>(
        &'a self,
        monitor: &'a dyn Monitor,
    ) -> impl Iterator<Item = Result<Bytes>> + 'a {
        (0..self.stat.size).step_by(PIECE_BYTES as usize).map(move |start| {
            let range = start..self.stat.size.min(start + PIECE_BYTES);
            match &self.text {
                Some(text) => Ok(text.clone()),
                None => Ok(wait(monitor, self.location.read_range(self.stat, range))??),
            }
        })
    }

    fn is_lfs_pointer(&self, monitor: &dyn Monitor) -> bool {
        self.pieces(monitor).next().is_some_and(|it| it.is_ok_and(|it| lfs::is_pointer(&it)))
    }

    /// Visits the entries in order. Text that is no index is an error of kind `Data`.
    pub fn read(
        &self,
        monitor: &dyn Monitor,
        visit: impl FnMut(ShardEntry) -> Result<()>,
    ) -> Result<Option<Stamp>> {
        let text = Joined { pieces: self.pieces(monitor), current: Bytes::new() };
        index::read(text, visit).map_err(|error| match error {
            ReadError::Visitor(error) => error,
            ReadError::Io(error) => error.into(),
            ReadError::Newer(version) => Error::usage(format!(
                "{} has format version {version}, from a later shardmill; upgrade to read it",
                self.location
            )),
            ReadError::Invalid(_) if self.is_lfs_pointer(monitor) => {
                Error::data(lfs::MESSAGE).at(&self.location)
            }
            ReadError::Invalid(error) => Error::data(message![
                &self.location,
                ": it is not a sound MDS index (",
                error.cause,
                "); copy it again, or remove it and write the dataset anew"
            ]),
        })
    }
}

struct Joined<I> {
    pieces: I,
    current: Bytes,
}

impl<I: Iterator<Item = Result<Bytes>>> Read for Joined<I> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.current.is_empty() {
            self.current =
                self.pieces.next().transpose().map_err(io::Error::other)?.unwrap_or_default();
        }
        (&mut self.current).reader().read(out)
    }
}
