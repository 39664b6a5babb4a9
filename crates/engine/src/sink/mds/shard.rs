//! One shard's way from samples to the bytes that are stored.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures::future::try_join_all;
use shardmill_mds::index::ShardEntry;
use shardmill_mds::{Layout, Samples};

use crate::Result;
use crate::exec::Pool;

/// The samples of a shard, still in the blocks that they were encoded in.
#[derive(Default)]
pub(super) struct OpenShard {
    runs: Vec<(Arc<Samples>, Range<usize>)>,
    pub weight: usize,
}

impl OpenShard {
    pub fn push(&mut self, samples: &Arc<Samples>, run: Range<usize>) {
        if !run.is_empty() {
            self.weight += samples.bytes(run.clone()).len() + 12 * run.len();
            self.runs.push((samples.clone(), run));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn sizes(&self) -> impl Iterator<Item = usize> {
        self.runs.iter().flat_map(|(samples, run)| samples.sizes(run.clone()))
    }

    pub fn into_bytes(self) -> impl Iterator<Item = Bytes> {
        self.runs.into_iter().map(|(samples, run)| samples.bytes(run))
    }

    /// Hashes and compresses on the pool. Uncompressed samples are never copied.
    pub async fn pack(
        self,
        name: String,
        layout: Arc<Layout>,
        pool: Pool,
    ) -> Result<(ShardEntry, Vec<Bytes>)> {
        let count = self.runs.iter().map(|(_, run)| run.len()).sum();
        let shared = layout.clone();
        let (raw, parts) = pool
            .run(move || {
                let mut parts = vec![Bytes::from(shared.header(self.sizes(), count))];
                parts.extend(self.into_bytes());
                Ok((shared.describe(name, &parts), parts))
            })
            .await?;
        let Some(codec) = layout.codec() else {
            return Ok((layout.entry(count as u64, raw, None), parts));
        };

        let (size, mut parts) = (raw.bytes as usize, VecDeque::from(parts));
        let pieces = codec.pieces(size).into_iter().map(|piece| {
            let taken = take_front(&mut parts, piece.len());
            pool.run(move || Ok(codec.compress_piece(&{ taken }.concat())?))
        });
        let pieces = try_join_all(pieces.collect::<Vec<_>>()).await?;
        let finish = move || {
            let closing = codec.closing(&Vec::from_iter(pieces.iter().map(Bytes::len)));
            let parts = [vec![codec.opening(size)], pieces, vec![closing]].concat();
            let zip = layout.describe(layout.stored_name(&raw.basename), &parts);
            Ok((layout.entry(count as u64, raw, Some(zip)), parts))
        };
        pool.run(finish).await
    }
}

fn take_front(parts: &mut VecDeque<Bytes>, mut bytes: usize) -> Vec<Bytes> {
    let mut taken = Vec::new();
    while let Some(part) = parts.front_mut().filter(|_| bytes > 0) {
        let length = part.len().min(bytes);
        taken.push(part.split_to(length));
        bytes -= length;
        parts.pop_front_if(|part| !part.has_remaining());
    }
    taken
}
