//! How a job travels to other machines: as text that only the same release reads.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use shardmill_store::{Location, Options};

use crate::{Error, Result};

const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// A place as another machine can find it. Only the options that the user passed travel: each
/// machine takes the rest from its own environment.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::output) struct Address {
    url: String,
    options: Options,
}

impl Address {
    pub fn of(location: &Location, options: &Options) -> Self {
        Self { url: location.url(), options: options.clone() }
    }

    pub fn open(&self) -> Result<Location> {
        Ok(Location::parse(&self.url, &self.options)?)
    }
}

/// The text in which a job travels.
pub fn describe(job: &impl Serialize) -> Result<String> {
    Ok(format!("{RELEASE} {}", serde_json::to_string(job)?))
}

pub fn from_description<T: DeserializeOwned>(text: &str) -> Result<T> {
    match text.split_once(' ').unwrap_or_default() {
        (RELEASE, job) => Ok(serde_json::from_str(job)?),
        (other, _) => Err(Error::usage(format!(
            "the driver runs shardmill {other} and this worker {RELEASE}; install one version on all"
        ))),
    }
}
