//! The streams of one dataset: their shards, and samples by their numbers.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shardmill_mds::{Encoding, Opaque};

use crate::loader::chunk::Extent;
use crate::loader::chunk_index::ChunkIndex;
use crate::loader::random_access::{CachePlace, RandomAccess};
use crate::loader::raw_samples::RawSamples;
use crate::loader::samples::Arrays;
use crate::source::Consumer;
use crate::{Dataset, Error, Monitor, Result, Size};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StreamOptions {
    cache_dir: Option<PathBuf>,
    cache_limit: Option<Size>,
    /// For each stream, whether its shards are loaded whole and compared with all their hashes.
    validates: Vec<bool>,
}

/// Holds no thread and no position, so it can be shared and inherited over `fork`.
pub struct Streams {
    pub(super) sources: Vec<Arc<ChunkIndex>>,
    /// The number of each stream's first sample.
    pub(super) starts: Vec<u64>,
    pub(super) cache: CachePlace,
    pub(super) validates: Vec<bool>,
    access: Vec<RandomAccess>,
}

/// What a stream's index tells.
#[derive(Default, Serialize)]
pub struct StreamFacts {
    /// The samples of each shard that has any.
    shards: Vec<u64>,
    digest: String,
    /// The most that a shard takes in the cache.
    most_cached: u64,
    /// The hashes that all shards have, and the columns that some store as pickles.
    hashes: BTreeSet<String>,
    pickled: BTreeSet<String>,
}

impl Streams {
    pub fn new(
        datasets: &[Dataset],
        options: StreamOptions,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let StreamOptions { cache_dir, cache_limit, validates } = options;
        let (mut sources, mut starts, mut access, mut start) = (vec![], vec![], vec![], 0);
        for (dataset, &validates) in datasets.iter().zip(&validates) {
            let index = ChunkIndex::of(dataset, (Consumer::Loader, Arrays::Raw), monitor)?;
            let mut index = index.ok_or_else(|| Error::usage("a stream must be an MDS dataset"))?;
            let mut extent = Extent::Nothing;
            if validates {
                (index.hashes, extent) = (usize::MAX, Extent::Whole);
            }
            let index = Arc::new(index);
            starts.push(start);
            start += index.rows;
            access.push(RandomAccess::new(index.clone(), (cache_dir.clone(), cache_limit), extent));
            sources.push(index);
        }
        Ok(Self { sources, starts, cache: (cache_dir, cache_limit), validates, access })
    }

    pub fn facts(&self) -> Result<Vec<StreamFacts>> {
        let facts = |index: &Arc<ChunkIndex>| {
            let (digest, most_cached) = (format!("{:08x}", index.digest as u32), index.most_cached);
            let mut facts = StreamFacts { digest, most_cached, ..Default::default() };
            let Some(shards) = &index.scan.files.shards else { return Ok(facts) };
            for file in index.chunks.iter().map(|chunk| chunk.file) {
                let (raw, zip) = shards.files(file)?;
                let own = zip.unwrap_or(raw).hashes.into_keys();
                facts.hashes = own
                    .filter(|hash| facts.shards.is_empty() || facts.hashes.contains(hash))
                    .collect();
                facts.shards.push(shards.samples(file));
                let columns = shards.columns(file).iter();
                let pickled = columns.filter(|it| it.encoding == Encoding::Opaque(Opaque::Pickle));
                facts.pickled.extend(pickled.map(|column| column.name.clone()));
            }
            Ok(facts)
        };
        self.sources.iter().map(facts).collect()
    }

    pub fn sample(&self, number: u64, monitor: &dyn Monitor) -> Result<RawSamples> {
        let stream = self.starts.partition_point(|&start| start <= number) - 1;
        self.access[stream].with_rows(&[number - self.starts[stream]], monitor, |rows| {
            RawSamples::of(rows, vec![number], monitor)
        })
    }
}
