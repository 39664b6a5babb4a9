//! Merging and verifying stored MDS datasets.

use pyo3::prelude::*;
use shardmill::sink::mds;
use shardmill::store::{Location, Options};
use shardmill::{Error, message};

use crate::errors::options;
use crate::watch;

/// How many bad shards an error names.
const MOST_NAMED: usize = 20;

#[pyfunction]
pub fn merge_index(
    py: Python,
    parts: Option<Vec<String>>,
    out: &str,
    mirror: Option<&str>,
    storage_options: Options,
) -> PyResult<()> {
    watch::run(py, None, |monitor| {
        let mut out = Location::parse(out, &storage_options)?;
        let locate = |part: &String| {
            out.rebase(part).map_or_else(|| Location::parse(part, &storage_options), Ok)
        };
        let parts = parts
            .map(|parts| parts.iter().map(locate).collect::<Result<Vec<_>, _>>())
            .transpose()?;
        if let Some(local) = mirror {
            out = Location::mirrored(&Location::parse(local, &Options::new())?, &out);
        }
        mds::merge_index(parts.as_deref(), &out, monitor).map(drop)
    })
}

/// Returns a sound dataset's counts as JSON.
#[pyfunction]
pub fn verify(py: Python, path: &str, storage: Options, resources: &str) -> PyResult<String> {
    let resources = options(resources)?;
    watch::run(py, None, |monitor| {
        let dataset = Location::parse(path, &storage)?;
        let verification = mds::verify(path, storage, resources, monitor)?;
        let Some(failure) = verification.failure(&dataset) else {
            return Ok(serde_json::to_string(&verification)?);
        };
        let more = (verification.problems.len() > MOST_NAMED)
            .then(|| "shardmill verify names the rest".into());
        let lines = verification.problems.into_iter().take(MOST_NAMED).chain(more);
        Err(Error::data(
            lines.fold(failure.message().clone(), |all, line| message![all, "\n", line]),
        ))
    })
}
