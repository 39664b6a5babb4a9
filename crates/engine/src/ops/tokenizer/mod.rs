//! A tokenizer's files, which are fetched once and then travel with the plan.

mod fetch;

pub use fetch::read_template;

use std::sync::{Arc, Mutex, OnceLock};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use shardmill_store::Options;
use shardmill_tokens::{Encoder, Settings, TokenError};
use xxhash_rust::xxh3::xxh3_128;

use crate::{Error, Monitor, Result, message};

#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Files", into = "Files")]
pub struct Tokenizer(Arc<(Files, OnceLock<Arc<Encoder>>)>);

#[derive(Clone, Serialize, Deserialize)]
struct Files {
    /// For messages.
    name: String,
    /// The text of `tokenizer.json`.
    definition: String,
    settings: Settings,
}

impl From<Files> for Tokenizer {
    fn from(files: Files) -> Self {
        Self(Arc::new((files, OnceLock::new())))
    }
}

impl From<Tokenizer> for Files {
    fn from(tokenizer: Tokenizer) -> Self {
        tokenizer.0.0.clone()
    }
}

/// The encoder that was loaded last, by its definition's digest. A cluster's worker is given the
/// same one for task after task.
static LATEST: Mutex<Option<(u128, Arc<Encoder>)>> = Mutex::new(None);

impl Tokenizer {
    /// `source` is a `tokenizer.json`, a folder that holds one, or the name of a model on the Hub.
    pub fn fetch(source: &str, options: &Options, monitor: &dyn Monitor) -> Result<Self> {
        let (definition, settings) = fetch::fetch(source, options, monitor)?;
        Ok(Self::new(source, definition, settings))
    }

    /// Of the `settings`, the first that has a key counts.
    pub fn new(name: &str, definition: String, settings: Vec<Value>) -> Self {
        let mut files = Files { name: name.into(), definition, settings: Settings::default() };
        settings.into_iter().for_each(|file| files.settings.add(file));
        files.into()
    }

    pub(super) fn name(&self) -> &str {
        &self.0.0.name
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.0.0.settings
    }

    fn digest(&self) -> u128 {
        xxh3_128(self.0.0.definition.as_bytes())
    }

    /// Equal for the same files, wherever they came from. It cannot be loaded.
    pub(super) fn identity(&self) -> Self {
        let (definition, settings) = (format!("{:032x}", self.digest()), self.settings().clone());
        Files { name: String::new(), definition, settings }.into()
    }

    pub(super) fn misuse(&self, error: TokenError) -> Error {
        Error::usage(message!["the tokenizer ", self.name(), ": ", error.cause])
    }

    pub(super) fn encoder(&self) -> Result<Arc<Encoder>> {
        let (files, loaded) = &*self.0;
        if let Some(encoder) = loaded.get() {
            return Ok(encoder.clone());
        }
        // The lock is only ever tried, because a forked child may have inherited it held.
        let (digest, latest) = (self.digest(), LATEST.try_lock().ok().and_then(|it| it.clone()));
        let encoder = match latest {
            Some((known, encoder)) if known == digest => encoder,
            _ => Encoder::load(&files.definition).map_err(|error| self.misuse(error))?.into(),
        };
        if let Ok(mut latest) = LATEST.try_lock() {
            *latest = Some((digest, encoder.clone()));
        }
        Ok(loaded.get_or_init(|| encoder).clone())
    }
}
