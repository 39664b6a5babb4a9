//! The input formats, and their file extensions.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "&'static str")]
#[non_exhaustive]
pub enum Format {
    Parquet,
    Mds,
    Jsonl,
    Csv,
    Tsv,
    Ipc,
    Text,
    Binary,
    WebDataset,
    Delta,
    Images,
}

/// Name and extensions, in the order of [`Format`].
static FORMATS: [(Format, &str, &[&str]); 11] = [
    (Format::Parquet, "parquet", &["parquet", "parq", "pq"]),
    (Format::Mds, "mds", &[]),
    (Format::Jsonl, "jsonl", &["jsonl", "json", "ndjson", "jsonlines"]),
    (Format::Csv, "csv", &["csv"]),
    (Format::Tsv, "tsv", &["tsv", "tab"]),
    (Format::Ipc, "ipc", &["arrow", "arrows", "feather", "ipc"]),
    (Format::Text, "text", &["txt"]),
    (Format::Binary, "binary", &[]),
    (Format::WebDataset, "webdataset", &["tar", "tgz", "tbz2", "txz", "tzst"]),
    (Format::Delta, "delta", &[]),
    (Format::Images, "images", &[]),
];

const COMPRESSED: [&str; 6] = ["gz", "gzip", "zst", "zstd", "bz2", "xz"];

/// Compressions that Hadoop and others use, and that are not read.
const UNREAD: [&str; 11] =
    ["snappy", "sz", "lz4", "lzo", "lzo_deflate", "deflate", "br", "lzma", "z", "7z", "rar"];

/// The compression that a file's last extension names, if it is one that is not read.
pub(super) fn unread_compression(path: &str) -> Option<&'static str> {
    let (_, last) = path.rsplit_once('.')?;
    UNREAD.into_iter().find(|known| known.eq_ignore_ascii_case(last))
}

pub(super) fn unread_compression_message(name: &str) -> String {
    format!("it is compressed with {name}; expand it, or use gzip, zstd, bzip2 or xz")
}

/// A file's name without its folder and its compression, cut at the last dot.
pub(super) fn stem_and_extension(path: &str) -> (&str, &str) {
    let name = path.rsplit_once('/').map_or(path, |(_, name)| name);
    match name.rsplit_once('.') {
        Some((inner, last)) if COMPRESSED.iter().any(|known| known.eq_ignore_ascii_case(last)) => {
            inner.rsplit_once('.').unwrap_or((inner, ""))
        }
        parts => parts.unwrap_or((name, "")),
    }
}

impl Format {
    pub fn name(self) -> &'static str {
        FORMATS[self as usize].1
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        FORMATS.iter().map(|format| format.1)
    }

    fn of_extension(extension: &str) -> Option<Self> {
        let claims =
            |known: &[&str]| known.iter().any(|known| known.eq_ignore_ascii_case(extension));
        FORMATS.iter().find(|format| claims(format.2)).map(|format| format.0)
    }

    pub(super) fn of_file(name: &str) -> Option<Self> {
        let path = if name.starts_with("http") { name.split('?').next()? } else { name };
        Self::of_extension(stem_and_extension(path).1)
    }

    /// Whether a file's metadata gives its number of rows.
    pub(crate) fn has_row_counts(self) -> bool {
        matches!(self, Self::Parquet | Self::Delta | Self::Mds | Self::Binary | Self::Images)
    }
}

impl FromStr for Format {
    type Err = Error;

    /// An extension names its format too.
    fn from_str(text: &str) -> Result<Self> {
        let found = FORMATS.iter().find(|format| format.1.eq_ignore_ascii_case(text));
        found.map(|format| format.0).or_else(|| Self::of_extension(text)).ok_or_else(|| {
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
