//! What the user asks of a file, and what follows from its name.

use serde::{Deserialize, Serialize};

pub(super) use super::codec::{Codec, Family};
use super::format::extensions;
use super::{Destination, FileFormat};
use crate::{Error, Existing, Result, Size};

const SMALLEST_PART: Size = Size(4 << 10);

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
        let extension = self.format.extensions()[usize::from(self.ipc_stream)];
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
