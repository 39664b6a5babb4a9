//! The input formats, and how files' names give them away.

use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::parquet::Parquet;
use super::{ReadOptions, Reader};
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "&'static str")]
#[non_exhaustive]
pub enum Format {
    Parquet,
    Mds,
}

/// Name and extensions, in the order of [`Format`].
static FORMATS: [(Format, &str, &[&str]); 2] =
    [(Format::Parquet, "parquet", &["parquet", "parq", "pq"]), (Format::Mds, "mds", &[])];

impl Format {
    pub fn name(self) -> &'static str {
        FORMATS[self as usize].1
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        FORMATS.iter().map(|format| format.1)
    }

    pub(super) fn of_file(name: &str) -> Option<Self> {
        let (_, extension) = name.rsplit_once('.')?;
        let claims =
            |known: &[&str]| known.iter().any(|known| known.eq_ignore_ascii_case(extension));
        FORMATS.iter().find(|format| claims(format.2)).map(|format| format.0)
    }

    /// `None` for MDS, whose reader comes from its index.
    pub(super) fn reader(self, _options: &ReadOptions) -> Option<Arc<dyn Reader>> {
        match self {
            Self::Parquet => Some(Arc::new(Parquet::default())),
            Self::Mds => None,
        }
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = FORMATS.iter().find(|format| format.1.eq_ignore_ascii_case(text));
        found.map(|format| format.0).ok_or_else(|| {
            let names = Self::names().collect::<Vec<_>>().join(", ");
            Error::usage(format!("{text:?} is not an input format; use one of {names}"))
        })
    }
}

impl TryFrom<String> for Format {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Format> for &'static str {
    fn from(format: Format) -> Self {
        format.name()
    }
}
