//! How to read, as both the command and the Python package say it.

use serde::{Deserialize, Serialize};

use super::Format;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ReadOptions {
    /// By default, what the files' names say.
    pub format: Option<Format>,
    /// Sorts `part.2` before `part.10`.
    pub natural_order: bool,
    /// The columns and types to read in place of the files' own, as a base64 Arrow message.
    pub schema: Option<String>,
    /// A folder that every machine can reach, for the list of files of a pickled dataset.
    #[serde(skip_serializing)]
    pub manifest_dir: Option<String>,
    pub storage_options: shardmill_store::Options,
}
