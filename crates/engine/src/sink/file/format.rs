//! The formats of a file, and the names that stand for them.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::codec::{Codec, Family};
use crate::source::{AsWritten, Consumer};
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FileFormat {
    Parquet,
    Csv,
    Tsv,
    Jsonl,
    Ipc,
    WebDataset,
}

/// Name and extensions, in the order of [`FileFormat`].
static FORMATS: [(FileFormat, &str, &[&str]); 6] = [
    (FileFormat::Parquet, "parquet", &["parquet", "parq", "pq"]),
    (FileFormat::Csv, "csv", &["csv"]),
    (FileFormat::Tsv, "tsv", &["tsv"]),
    (FileFormat::Jsonl, "jsonl", &["jsonl", "ndjson", "json"]),
    (FileFormat::Ipc, "ipc", &["arrow", "arrows", "feather", "ipc"]),
    (FileFormat::WebDataset, "webdataset", &["tar"]),
];

/// Some are known only so that they are refused, and not taken for the name of an MDS dataset.
const PACKED_EXTENSIONS: [&str; 9] = ["gz", "gzip", "zst", "zstd", "bz2", "xz", "lz4", "br", "zip"];

impl FileFormat {
    /// How it takes nested JSON, unless it stores structs.
    pub(crate) fn as_written(self) -> Option<AsWritten> {
        match self {
            Self::Parquet | Self::Ipc => None,
            Self::Jsonl | Self::WebDataset => Some(Consumer::Values.into()),
            Self::Csv | Self::Tsv => Some(Consumer::Csv.into()),
        }
    }

    pub(super) fn name(self) -> &'static str {
        FORMATS[self as usize].1
    }

    /// The usual one comes first.
    pub(super) fn extensions(self) -> &'static [&'static str] {
        FORMATS[self as usize].2
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        FORMATS.iter().map(|format| format.1)
    }

    /// The format that a file's name stands for, compressed or not.
    pub fn of_name(name: &str) -> Option<Self> {
        let (extension, _) = extensions(name);
        FORMATS.iter().find(|format| format.2.contains(&&*extension)).map(|format| format.0)
    }

    pub(super) fn is_text(self) -> bool {
        matches!(self, Self::Csv | Self::Tsv | Self::Jsonl)
    }

    pub(super) fn codec(self, text: &str) -> Result<Codec> {
        Codec::parse(text, self.name(), self.codecs())
    }

    /// The default comes first.
    pub(super) fn codecs(self) -> &'static [Family] {
        use Family::*;
        match self {
            Self::Parquet => &[Zstd, Snappy, Gzip, Lz4, Brotli, None],
            Self::Ipc => &[None, Zstd, Lz4],
            Self::WebDataset => &[None],
            Self::Csv | Self::Tsv | Self::Jsonl => &[None, Zstd, Gzip],
        }
    }
}

impl FromStr for FileFormat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = FORMATS.iter().find(|format| format.1.eq_ignore_ascii_case(text));
        found.map(|format| format.0).ok_or_else(|| Error::usage(format!("no format {text:?}")))
    }
}

/// The extension that tells the format, and the one after it that tells the compression.
pub(super) fn extensions(name: &str) -> (String, Option<String>) {
    let mut endings = name.split('.').skip(1).map(str::to_ascii_lowercase).collect::<Vec<_>>();
    let packed = endings.pop_if(|last| PACKED_EXTENSIONS.contains(&last.as_str()));
    (endings.pop().unwrap_or_default(), packed)
}
