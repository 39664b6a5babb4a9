//! The loader's arguments.

use std::path::PathBuf;

use serde::Deserialize;

use crate::{Error, Result, Size};

const MOST_LANES: usize = 1024;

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

pub(super) fn check_lanes(lanes: usize) -> Result<()> {
    let fits = (1..=MOST_LANES).contains(&lanes).then_some(());
    fits.ok_or_else(|| Error::usage(format!("lanes must be from 1 to {MOST_LANES}")))
}
