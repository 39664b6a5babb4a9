//! Where one shard ends and the next begins.

use crate::{Layout, MdsError, Result};

/// Offsets are 32 bits wide.
const LARGEST_SHARD: u64 = u32::MAX as u64;
const OFFSET: u64 = 4;

/// Cuts a run of samples by the rule of `streaming.MDSWriter`, but never makes an empty shard.
#[derive(Debug, Clone)]
pub struct ShardCutter {
    limit: u64,
    empty: u64,
    size: u64,
}

impl ShardCutter {
    pub fn new(layout: &Layout) -> Self {
        // A count, the closing offset and the configuration.
        let empty = 4 + OFFSET + layout.config().len() as u64;
        let limit = layout.size_limit().unwrap_or(LARGEST_SHARD).min(LARGEST_SHARD);
        Self { limit, empty, size: empty }
    }

    /// Adds a sample and tells whether a new shard starts with it.
    #[inline]
    pub fn push(&mut self, sample_size: usize) -> Result<bool> {
        let added = sample_size as u64 + OFFSET;
        if self.size + added <= self.limit {
            self.size += added;
            return Ok(false);
        }
        if self.empty + added > LARGEST_SHARD {
            return Err(MdsError::new(format!(
                "the sample takes {sample_size} bytes, and an MDS shard holds under 4 GiB; split \
                 the sample, or store a reference to it"
            )));
        }
        let cut = self.size > self.empty;
        self.size = self.empty + added;
        Ok(cut)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Column;

    fn cutter(limit: Option<u64>) -> ShardCutter {
        let columns = vec![Column::new("a", "bytes").unwrap()];
        ShardCutter::new(&Layout::new(columns, None, Vec::new(), limit).unwrap())
    }

    #[test]
    fn a_new_shard_starts_before_an_offset_wraps() {
        let mut cutter = cutter(None);
        let cuts: Vec<_> = (0..7).map(|_| cutter.push(1 << 30).unwrap()).collect();
        assert_eq!(cuts, [false, false, false, true, false, false, true]);
        assert!(
            cutter.push(1 << 32).unwrap_err().cause.worded(|_| String::new()).contains("4 GiB")
        );
    }

    #[test]
    fn shards_are_never_empty_and_as_full_as_the_limit_allows() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let limit = random.u64(1..3000);
            let mut cutter = cutter(Some(limit));
            let (mut size, mut count) = (cutter.empty, 0);
            for _ in 0..100 {
                let sample = random.usize(..1000);
                if cutter.push(sample).unwrap() {
                    assert!(count > 0 && size + sample as u64 + 4 > limit, "seed {seed}");
                    (size, count) = (cutter.empty, 0);
                }
                (size, count) = (size + sample as u64 + 4, count + 1);
                assert!(size <= limit || count == 1, "seed {seed}");
            }
        }
    }
}
