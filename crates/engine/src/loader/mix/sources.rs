//! A mix's sources and weights, checked against each other.

use std::sync::Arc;

use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

use super::columns::shared;
use crate::loader::batch_maker::{BatchMaker, MixedColumns};
use crate::loader::chunk_index::ChunkIndex;
use crate::loader::order::Order;
use crate::loader::permutation::Key;
use crate::loader::quota::{Phase, Quota};
use crate::loader::samples::Arrays;
use crate::source::Consumer;
use crate::{Dataset, Error, Monitor, Resources, Result, Setting, message};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MixOptions {
    /// One for each dataset, as are the weights of each phase.
    names: Vec<String>,
    phases: Vec<Phase>,
    name_column: Option<String>,
}

pub struct Mix {
    /// In order, so that the order in which they were given has no bearing on the rows.
    pub(super) names: Vec<String>,
    pub(super) maker: Arc<BatchMaker>,
    pub(super) quota: Quota,
    /// Identifies the names and the weights.
    pub(super) digest: String,
    pub(super) resources: Resources,
}

impl Mix {
    pub fn new(datasets: &[Dataset], options: MixOptions, monitor: &dyn Monitor) -> Result<Self> {
        let MixOptions { names, mut phases, name_column } = options;
        check(&phases, datasets.len(), names.len())?;
        let open = |form| {
            let one = |(name, dataset): (&String, &Dataset)| {
                let index = ChunkIndex::of(dataset, form, monitor)?.ok_or_else(|| {
                    let cause = format!("the row counts of source {name:?} are unknown");
                    Error::usage(message!["{cause}; end it with ", Setting::Indexed])
                })?;
                Ok(Arc::new(index))
            };
            let sources = names.iter().zip(datasets).map(one).collect::<Result<Vec<_>>>()?;
            if let Some(at) = (0..names.len())
                .find(|&at| sources[at].rows == 0 && phases.iter().any(|it| it.weights[at] > 0))
            {
                let name = &names[at];
                return Err(Error::usage(format!(
                    "source {name:?} has no rows; check it, or give it a weight of 0"
                )));
            }
            let with_rows = names.iter().zip(&sources).filter(|(_, source)| source.rows > 0);
            let schema = shared(with_rows.map(|(name, source)| (name, &source.output)));
            Ok((sources, schema))
        };
        let (sources, schema) = match open((Consumer::Loader, Arrays::Encoded))? {
            (sources, Ok(schema)) => (sources, schema),
            // One source's arrays or nested JSON may be another's typed column.
            (_, Err(_)) => open((Consumer::Arrow, Arrays::Typed))
                .and_then(|(all, schema)| Ok((all, schema?)))?,
        };
        if let Some(name) = name_column.as_ref().filter(|name| schema.fields().find(name).is_some())
        {
            return Err(Error::usage(format!(
                "the sources have a column {name:?}; pass another name_column"
            )));
        }
        let mut sorted = Vec::from_iter(0..names.len());
        sorted.sort_by_key(|&at| &names[at]);
        let (names, sources) = sorted
            .iter()
            .map(|&at| (names[at].clone(), sources[at].clone()))
            .unzip::<_, _, Vec<_>, _>();
        for phase in &mut phases {
            phase.weights = sorted.iter().map(|&at| phase.weights[at]).collect();
        }
        let weights = Vec::from_iter(phases.iter().map(|phase| (phase.start, &phase.weights)));
        let digest = format!("{:016x}", xxh3_64(&serde_json::to_vec(&(&names, weights))?));
        let columns = MixedColumns { schema, names: names.clone(), name_column };
        let maker = BatchMaker::new(sources, Some(columns), monitor)?.into();
        Ok(Self { names, maker, quota: Quota(phases), digest, resources: *datasets[0].resources() })
    }

    pub(super) fn sources(&self) -> &[Arc<ChunkIndex>] {
        &self.maker.sources
    }

    /// A source's order in one of its own epochs. It depends on no other source.
    pub(super) fn order(
        &self,
        source: usize,
        epoch: u64,
        (shuffle, seed, lanes): (bool, u64, usize),
    ) -> Order {
        let key = shuffle
            .then(|| Key::of_epoch(seed, epoch).with(xxh3_64(self.names[source].as_bytes())));
        Order::new(&self.sources()[source].sizes(), key, lanes)
    }
}

fn check(phases: &[Phase], datasets: usize, names: usize) -> Result<()> {
    let is_sound = |phase: &Phase| {
        let total = phase.weights.iter().copied().map(u128::from).sum::<u128>();
        phase.weights.len() == datasets && (1..=1 << 63).contains(&total)
    };
    if datasets != names || !phases.iter().all(is_sound) {
        return Err(Error::usage("some weight of each phase must be above 0"));
    }
    if phases.first().is_none_or(|first| first.start > 0)
        || !phases.is_sorted_by(|a, b| a.start < b.start)
    {
        return Err(Error::usage(
            "the first phase must start at row 0, and each other after the one before",
        ));
    }
    Ok(())
}
