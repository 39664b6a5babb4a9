//! How far an unfinished job has come.

use std::collections::BTreeSet;

use shardmill_store::Location;

use super::claim::{Attempt, Claim, RECORDS};
use super::inventory::each_file;
use super::output::read_claim;
use crate::exec::wait;
use crate::{Monitor, Result};

pub fn held_claim(folder: &Location, monitor: &dyn Monitor) -> Result<Option<Claim>> {
    Ok(read_claim(folder, monitor)?.sound())
}

/// The job that has claimed a folder, and is running or was stopped.
pub enum Unfinished {
    Whole,
    Parts { missing: Vec<usize>, count: usize },
}

pub fn unfinished(folder: &Location, monitor: &dyn Monitor) -> Result<Option<Unfinished>> {
    let Some(claim) = held_claim(folder, monitor)? else { return Ok(None) };
    let Some(count) = claim.parts else { return Ok(Some(Unfinished::Whole)) };
    Ok(Some(Unfinished::Parts { missing: without_receipt(folder, &claim, monitor)?, count }))
}

pub(super) fn without_receipt(
    folder: &Location,
    claim: &Claim,
    monitor: &dyn Monitor,
) -> Result<Vec<usize>> {
    let mut missing = BTreeSet::from_iter(0..claim.parts.unwrap_or(0));
    let visit = |name: &str, _| {
        let attempt = Attempt::of_receipt(&format!("{RECORDS}{name}"));
        attempt.filter(|attempt| claim.is_shared(attempt)).map(|it| missing.remove(&it.task));
    };
    wait(monitor, each_file(&folder.join(RECORDS), visit))??;
    Ok(missing.into_iter().collect())
}
