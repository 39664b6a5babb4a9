//! Where a manifest came from, so that another process can list the same files.

use serde::{Deserialize, Serialize};
use shardmill_store::{Location, Options};

use crate::Result;

/// A manifest, or a list of inputs, travels in the handle itself up to this size.
pub(super) const INLINE_BYTES: usize = 1024;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Provenance {
    /// The inputs as absolute URLs, unless they are too many to carry.
    pub inputs: Option<Vec<String>>,
    /// A folder that every machine can reach.
    pub manifest_dir: Option<String>,
}

impl Provenance {
    pub fn new(inputs: &[String], manifest_dir: Option<&str>, options: &Options) -> Result<Self> {
        let absolute = |url: &str| Location::parse(url, options).map(|location| location.url());
        let fit = |urls: &[String]| urls.iter().map(String::len).sum::<usize>() <= INLINE_BYTES;
        let urls = || inputs.iter().map(|input| absolute(input).ok()).collect::<Option<Vec<_>>>();
        let inputs = fit(inputs).then(urls).flatten().filter(|urls| fit(urls));
        Ok(Self { inputs, manifest_dir: manifest_dir.map(absolute).transpose()? })
    }
}
