//! Streams entries into an `index.json`, which appears only when all are in.

use shardmill_mds::index::{FILE_NAME, IndexWriter, ShardEntry, Stamp};
use shardmill_store::{Condition, Location, Upload};
use xxhash_rust::xxh3::Xxh3Default;

use crate::exec::wait;
use crate::job::{Report, StoredFile};
use crate::source::index_file::IndexFile;
use crate::{Monitor, Result};

const PIECE_BYTES: usize = 1 << 20;

pub(super) struct IndexUpload {
    upload: Upload,
    writer: IndexWriter,
    piece: Vec<u8>,
    digest: Xxh3Default,
    pub report: Report,
}

/// A whole index that readers cannot see yet.
pub(super) struct SealedIndex {
    upload: Upload,
    pub digest: u128,
}

impl IndexUpload {
    pub fn new(folder: &Location, old: Option<&IndexFile>) -> Self {
        let condition = old.map_or(Condition::Absent, |old| Condition::Unchanged(old.stat()));
        let (writer, piece, digest, report) = Default::default();
        Self { upload: folder.join(FILE_NAME).upload(condition), writer, piece, digest, report }
    }

    pub fn push(&mut self, entry: &ShardEntry, monitor: &dyn Monitor) -> Result<()> {
        self.writer.entry(entry, &mut self.piece)?;
        self.report.add_file(entry.rows(), entry.file().1);
        if self.piece.len() >= PIECE_BYTES { self.flush(monitor) } else { Ok(()) }
    }

    fn flush(&mut self, monitor: &dyn Monitor) -> Result<()> {
        self.digest.update(&self.piece);
        Ok(wait(monitor, self.upload.write(std::mem::take(&mut self.piece).into()))??)
    }

    pub fn seal(mut self, stamp: &Stamp, monitor: &dyn Monitor) -> Result<SealedIndex> {
        std::mem::take(&mut self.writer).finish(stamp, &mut self.piece)?;
        self.flush(monitor)?;
        Ok(SealedIndex { upload: self.upload, digest: self.digest.digest128() })
    }
}

impl SealedIndex {
    /// Must not be interrupted: an index that landed unseen could outlive its shards.
    pub async fn publish(self) -> Result<()> {
        self.upload.finish().await?;
        Ok(())
    }
}

pub(super) fn digest(index: &IndexFile, monitor: &dyn Monitor) -> Result<u128> {
    let mut digest = Xxh3Default::new();
    index.pieces(monitor).try_for_each(|piece| piece.map(|piece| digest.update(&piece)))?;
    Ok(digest.digest128())
}

pub(super) fn copy(
    index: &IndexFile,
    to: Location,
    condition: Condition,
    monitor: &dyn Monitor,
) -> Result<IndexFile> {
    let mut upload = to.upload(condition);
    for piece in index.pieces(monitor) {
        wait(monitor, upload.write(piece?))??;
    }
    Ok(IndexFile::new(to, wait(monitor, upload.finish())??))
}
