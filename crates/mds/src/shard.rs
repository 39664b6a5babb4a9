//! The bytes of a shard, checked before they are believed.

use bytes::Bytes;

use crate::index::{FileEntry, ShardEntry};
use crate::{Column, MdsError, Result, u32_at};

/// An uncompressed shard whose count and offsets are sound.
#[derive(Clone)]
pub struct Shard {
    bytes: Bytes,
    samples: usize,
}

impl Shard {
    /// Checks and expands the stored file of `entry`, comparing up to `hashes` of each file's hashes.
    pub fn open(entry: &ShardEntry, stored: Bytes, hashes: usize) -> Result<Self> {
        check_file(entry.stored(), &stored, hashes)?;
        let (samples, size) = (entry.samples as usize, entry.raw_data.bytes as usize);
        let Some(codec) = entry.codec()? else { return Self::new(stored, samples) };
        let raw = codec.decompress(&stored, size, |start| check_offsets(start, samples, size))?;
        let checked = entry.stored().known_hashes().len();
        check_file(&entry.raw_data, &raw, hashes.saturating_sub(checked))?;
        Self::new(raw.into(), samples)
    }

    pub fn new(bytes: Bytes, samples: usize) -> Result<Self> {
        check_offsets(&bytes, samples, bytes.len())?;
        Ok(Self { bytes, samples })
    }

    pub fn samples(&self) -> usize {
        self.samples
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Where a sample starts; for [`Self::samples`], where the last one ends.
    #[inline]
    pub fn offset(&self, sample: usize) -> usize {
        u32_at(&self.bytes, 1 + sample).unwrap_or(self.bytes.len())
    }

    /// Empty if the bytes are those of a mapped file that has changed since they were checked.
    #[inline]
    pub fn sample(&self, index: usize) -> &[u8] {
        self.bytes.get(self.offset(index)..self.offset(index + 1)).unwrap_or_default()
    }
}

fn check_file(entry: &FileEntry, bytes: &[u8], hashes: usize) -> Result<()> {
    if bytes.len() as u64 != entry.bytes {
        let cause = format!("it has {} bytes, and the index says {}", bytes.len(), entry.bytes);
        return Err(MdsError::new(cause));
    }
    let mut known = entry.known_hashes().into_iter().take(hashes);
    match known.find(|(hash, recorded)| !hash.of(bytes).eq_ignore_ascii_case(recorded)) {
        Some((hash, _)) => Err(MdsError::new(format!("its {} is not the index's", hash.name()))),
        None => Ok(()),
    }
}

/// Checks the count, and as many offsets as `start` holds, of a shard of `size` bytes.
fn check_offsets(start: &[u8], samples: usize, size: usize) -> Result<()> {
    let mut previous = 4 * (samples + 2);
    let count = u32_at(start, 0).filter(|_| previous <= size);
    if count != Some(samples) {
        return Err(MdsError::new(format!("it does not hold the index's {samples} samples")));
    }
    for (sample, offset) in (0..=samples).map_while(|at| u32_at(start, 1 + at)).enumerate() {
        if offset < previous || offset > size {
            return Err(MdsError::new(format!("the offset of sample {sample} is out of place")));
        }
        previous = offset;
    }
    Ok(())
}

/// Passes each cell of a sample to `visit` with its column's index.
#[inline]
pub fn split_sample<'a>(
    columns: &[Column],
    sample: &'a [u8],
    mut visit: impl FnMut(usize, &'a [u8]),
) -> Result<()> {
    let mut split = || {
        let varying = columns.iter().filter(|column| column.size.is_none()).count();
        let (mut sizes, mut rest) = sample.split_at_checked(4 * varying)?;
        for (index, column) in columns.iter().enumerate() {
            let size = column.size.or_else(|| u32_at(sizes.split_off(..4)?, 0))?;
            visit(index, rest.split_off(..size)?);
        }
        rest.is_empty().then_some(())
    };
    split().ok_or_else(|| MdsError::new("the sizes of the sample's values do not add up"))
}
