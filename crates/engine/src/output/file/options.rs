//! What the user asks of a file, and what follows from its name.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Destination;
use crate::{Error, Existing, Result, Size};

const SMALLEST_PART: Size = Size(4 << 10);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FileFormat {
    Parquet,
    Csv,
    Tsv,
    Jsonl,
    Ipc,
}

/// Name and extensions, in the order of [`FileFormat`]. Parts get the first extension.
static FORMATS: [(FileFormat, &str, &[&str]); 5] = [
    (FileFormat::Parquet, "parquet", &["parquet", "parq", "pq"]),
    (FileFormat::Csv, "csv", &["csv"]),
    (FileFormat::Tsv, "tsv", &["tsv"]),
    (FileFormat::Jsonl, "jsonl", &["jsonl", "ndjson", "json"]),
    (FileFormat::Ipc, "ipc", &["arrow", "arrows", "feather", "ipc"]),
];

/// Some are known only so that they are refused, and not taken for the name of an MDS dataset.
const PACKED_EXTENSIONS: [&str; 9] = ["gz", "gzip", "zst", "zstd", "bz2", "xz", "lz4", "br", "zip"];

impl FileFormat {
    pub fn name(self) -> &'static str {
        FORMATS[self as usize].1
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        FORMATS.iter().map(|format| format.1)
    }

    /// The format that a file's name stands for, compressed or not.
    pub fn of_name(name: &str) -> Option<Self> {
        let (extension, _) = extensions(name);
        FORMATS.iter().find(|format| format.2.contains(&&*extension)).map(|format| format.0)
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Csv | Self::Tsv | Self::Jsonl)
    }

    fn codecs(self) -> &'static [Family] {
        use Family::*;
        match self {
            Self::Parquet => &[Zstd, Snappy, Gzip, Lz4, Brotli, None],
            Self::Ipc => &[None, Zstd, Lz4],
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
fn extensions(name: &str) -> (String, Option<String>) {
    let mut endings = name.split('.').skip(1).map(str::to_ascii_lowercase).collect::<Vec<_>>();
    let packed = endings.pop_if(|last| PACKED_EXTENSIONS.contains(&last.as_str()));
    (endings.pop().unwrap_or_default(), packed)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Family {
    None,
    Zstd,
    Gzip,
    Snappy,
    Lz4,
    Brotli,
}

impl Family {
    fn names(self) -> &'static [&'static str] {
        match self {
            Self::None => &["none", "uncompressed"],
            Self::Zstd => &["zstd", "zst"],
            Self::Gzip => &["gz", "gzip"],
            Self::Snappy => &["snappy"],
            Self::Lz4 => &["lz4"],
            Self::Brotli => &["br", "brotli"],
        }
    }

    /// The lowest, the default and the highest.
    fn levels(self) -> Option<[u32; 3]> {
        match self {
            Self::Zstd => Some([1, 3, 22]),
            Self::Gzip => Some([0, 6, 9]),
            Self::Brotli => Some([0, 4, 11]),
            Self::None | Self::Snappy | Self::Lz4 => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Codec {
    pub family: Family,
    pub chosen_level: Option<u32>,
}

impl Codec {
    fn parse(text: &str, format: FileFormat) -> Result<Self> {
        let (name, level) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b)));
        let is_named = |family: &&Family| family.names().contains(&&*name.to_ascii_lowercase());
        let Some(&family) = format.codecs().iter().find(is_named) else {
            let names: Vec<_> = format.codecs().iter().map(|family| family.names()[0]).collect();
            return Err(Error::usage(format!(
                "{} cannot be written with {name:?} compression; use one of {}",
                format.name(),
                names.join(", ")
            )));
        };
        let check = |level: &str| match family.levels() {
            Some([least, _, most]) => {
                level.parse().ok().filter(|level| (least..=most).contains(level)).ok_or_else(|| {
                    Error::usage(format!("the levels of {name} go from {least} to {most}"))
                })
            }
            None => Err(Error::usage(format!("{name} has no levels; leave out \":{level}\""))),
        };
        Ok(Self { family, chosen_level: level.map(check).transpose()? })
    }

    pub fn level(self) -> u32 {
        self.chosen_level.or(self.family.levels().map(|levels| levels[1])).unwrap_or(0)
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.family.names()[0])
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct FileOptions {
    /// By default, what the destination's name says.
    pub format: Option<FileFormat>,
    pub compression: Option<String>,
    /// Makes the destination a folder of parts.
    pub max_file_size: Option<Size>,
    /// Keeps spreadsheets from running a CSV cell as a formula.
    pub escape_formulas: bool,
    pub existing: Existing,
    pub storage_options: shardmill_store::Options,
}

/// Options that fit each other and the destination.
#[derive(Clone, Copy)]
pub(super) struct Settings {
    pub format: FileFormat,
    /// What the user or the name chose.
    pub chosen_codec: Option<Codec>,
    pub max_file_size: Option<u64>,
    pub escape_formulas: bool,
    pub overwrite: bool,
    /// Arrow's stream format in place of its file format.
    pub ipc_stream: bool,
}

impl Settings {
    pub fn codec(&self) -> Codec {
        self.chosen_codec.unwrap_or(Codec { family: self.format.codecs()[0], chosen_level: None })
    }

    pub fn part_extension(&self) -> String {
        let extension = FORMATS[self.format as usize].2[usize::from(self.ipc_stream)];
        match self.codec().family {
            Family::Gzip if self.format.is_text() => format!("{extension}.gz"),
            Family::Zstd if self.format.is_text() => format!("{extension}.zst"),
            _ => extension.to_owned(),
        }
    }
}

impl FileOptions {
    pub fn check(&self, out: &Destination) -> Result<()> {
        self.settle(out).map(drop)
    }

    pub(super) fn settle(&self, out: &Destination) -> Result<Settings> {
        let (name, piped) = (out.name(), out.location().is_none());
        let named = FileFormat::of_name(name);
        let format = match (self.format, named) {
            (Some(FileFormat::Csv), Some(FileFormat::Tsv)) => FileFormat::Tsv,
            (Some(format), _) | (None, Some(format)) => format,
            (None, None) => {
                return Err(Error::usage(format!("{out} does not tell its format; pass --to")));
            }
        };
        self.check_flags(format, piped)?;
        let (extension, packed) = extensions(name);
        let chosen = self.compression.as_deref().map(|text| Codec::parse(text, format));
        let chosen = chosen.transpose()?;
        let promised = match packed {
            Some(packed) if format.is_text() => Some(Codec::parse(&packed, format)?),
            Some(packed) => {
                return Err(Error::usage(format!(
                    "{} is compressed inside the file; leave .{packed} out of the name",
                    format.name()
                )));
            }
            None => (named == Some(format) && format.is_text() && self.max_file_size.is_none())
                .then_some(Codec { family: Family::None, chosen_level: None }),
        };
        // Readers go by the name.
        if let Some((chosen, _)) = chosen.zip(promised).filter(|(a, b)| a.family != b.family) {
            return Err(Error::usage(format!(
                "the name {out} does not fit {chosen} compression; end it in .gz for gz, in .zst \
                 for zstd, and in neither for none"
            )));
        }
        Ok(Settings {
            format,
            chosen_codec: chosen.or(promised),
            max_file_size: self.max_file_size.map(|size| size.0),
            escape_formulas: self.escape_formulas,
            overwrite: self.existing == Existing::Overwrite,
            ipc_stream: format == FileFormat::Ipc && (piped || extension == "arrows"),
        })
    }

    fn check_flags(&self, format: FileFormat, piped: bool) -> Result<()> {
        let refuse = |message: &str| Err(Error::usage(message));
        match self.max_file_size {
            _ if self.existing == Existing::Resume => {
                refuse("only an MDS dataset can be resumed; leave out --resume")
            }
            _ if self.escape_formulas && !matches!(format, FileFormat::Csv | FileFormat::Tsv) => {
                refuse("only CSV takes --escape-formulas")
            }
            Some(_) if piped => refuse("a pipe cannot hold parts; leave out --max-file-size"),
            Some(size) if size < SMALLEST_PART => {
                refuse(&format!("a part needs at least {SMALLEST_PART}; raise --max-file-size"))
            }
            _ => Ok(()),
        }
    }
}
