//! The rows that a job reads, which depend on its sink and on what its earlier runs have read.

use super::claim::Claim;
use super::options::JobOptions;
use super::output::read_claim;
use super::sink::Sink;
use crate::plan::Dataset;
use crate::source::Scan;
use crate::{Format, Monitor, Result, message};

pub(super) fn for_sink<S: Sink>(sink: &S, dataset: &Dataset) -> Dataset {
    sink.as_written().map_or(dataset.clone(), |how| dataset.as_written(how))
}

/// `identity` gives the identity that the job would have over a dataset.
pub(super) fn for_job<S: Sink>(
    sink: &S,
    dataset: &Dataset,
    options: JobOptions,
    identity: impl Fn(&Dataset) -> Result<Option<String>>,
    monitor: &dyn Monitor,
) -> Result<Dataset> {
    let Some(scan) = dataset.scan().filter(|scan| scan.is_whole()) else {
        return Ok(for_sink(sink, dataset));
    };
    let without = sink.destination().map(|output| scan.files.without(output, monitor));
    let mut dataset = match without.transpose()?.flatten() {
        Some(files) => dataset.with_scan(scan.with_files(files)),
        None => dataset.clone(),
    };
    let skips = scan.files.skips_json();
    let needs_claim = options.resumes() && (skips || scan.files.format == Format::Delta);
    let held = needs_claim.then(|| read_claim(sink.folder(), monitor)).transpose()?;
    let Some(held) = held.and_then(|held| held.sound()) else {
        return Ok(for_sink(sink, &dataset));
    };
    if let Some(earlier) = at_claimed_versions(&dataset, scan, &held, monitor)?
        && identity(&earlier)? == held.identity
    {
        let versions = Vec::from_iter(held.table_versions.iter().map(u64::to_string)).join(", ");
        monitor.warn(message![
            "the Delta table has changed since this job began, which goes on with version {versions}"
        ]);
        dataset = earlier;
    }
    // A claim without columns is the first release's. That skipped the rows which did not fit a
    // struct, so its records count rows rightly only if they are skipped again.
    Ok(if skips && held.columns.is_none() { dataset } else { for_sink(sink, &dataset) })
}

/// The dataset at the claim's versions of its Delta tables. `None` if it is at those already, or if
/// the tables have no such versions.
fn at_claimed_versions(
    dataset: &Dataset,
    scan: &Scan,
    held: &Claim,
    monitor: &dyn Monitor,
) -> Result<Option<Dataset>> {
    match scan.files.at_versions(&held.table_versions, monitor) {
        Err(error) if error.kind() == crate::ErrorKind::NotFound => Ok(None),
        files => Ok(files?.map(|files| dataset.with_scan(scan.with_files(files)))),
    }
}
