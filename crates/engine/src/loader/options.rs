//! The loader's arguments.

use std::path::PathBuf;

use serde::Deserialize;

use crate::{Error, Result, Size};

const MOST_LANES: usize = 1024;
const LARGEST_BATCH: u64 = 1 << 31;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LoaderOptions {
    pub(super) batch_size: u64,
    pub(super) shuffle: bool,
    pub(super) seed: u64,
    pub(super) drop_last: bool,
    pub(super) steps: Option<u64>,
    pub(super) lanes: usize,
    pub(super) cache_dir: Option<PathBuf>,
    pub(super) cache_limit: Option<Size>,
}

impl LoaderOptions {
    pub(super) fn check(&self) -> Result<()> {
        if !(1..=LARGEST_BATCH).contains(&self.batch_size) {
            return Err(Error::usage(format!("batch_size must be from 1 to {LARGEST_BATCH}")));
        }
        check_lanes(self.lanes)
    }

    /// `least` is what a machine reads from at a time.
    pub(super) fn check_cache_limit(&self, least: u64) -> Result<()> {
        let Some(limit) = self.cache_limit.filter(|limit| limit.0 < least) else { return Ok(()) };
        let (unit, name) = if least > 16 << 20 { (1 << 20, "MiB") } else { (1 << 10, "KiB") };
        Err(Error::usage(format!(
            "a cache_limit of {limit} is below the {} that this machine reads from at a time; pass \
             cache_limit=\"{}{name}\" or more, or fewer lanes",
            Size(least),
            least.div_ceil(unit)
        )))
    }
}

pub(super) fn check_lanes(lanes: usize) -> Result<()> {
    let fits = (1..=MOST_LANES).contains(&lanes).then_some(());
    fits.ok_or_else(|| Error::usage(format!("lanes must be from 1 to {MOST_LANES}")))
}
