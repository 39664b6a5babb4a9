//! What the user asks of a file, and what follows from its name.

use serde::{Deserialize, Serialize};

use super::codec::{Codec, Family};
use super::format::{FileFormat, extensions};
use super::outlet::Destination;
use crate::job::JobOptions;
use crate::{Error, Result, Setting, Size, message};

const SMALLEST_PART: Size = Size(4 << 10);
const USUAL_TAR: Size = Size(1 << 30);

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
}

/// Options that fit each other and the destination.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Settings {
    pub format: FileFormat,
    /// What the user or the name chose.
    pub chosen_codec: Option<Codec>,
    pub max_file_size: Option<u64>,
    pub escape_formulas: bool,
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
    pub(in crate::sink) fn settle(&self, out: &Destination, job: &JobOptions) -> Result<Settings> {
        let (name, piped) = (out.name(), out.location().is_none());
        let named = FileFormat::of_name(name);
        let format = match (self.format, named) {
            (Some(FileFormat::Csv), Some(FileFormat::Tsv)) => FileFormat::Tsv,
            (Some(format), _) | (None, Some(format)) => format,
            (None, None) => {
                return Err(Error::usage(message![
                    "{out} does not tell its format; pass ",
                    Setting::OutputFormat
                ]));
            }
        };
        if format == FileFormat::WebDataset
            && named.is_none()
            && !piped
            && self.max_file_size.is_none()
        {
            return Self { max_file_size: Some(USUAL_TAR), ..self.clone() }.settle(out, job);
        }
        self.check_flags(format, piped, job)?;
        let (extension, packed) = extensions(name);
        let chosen = self.compression.as_deref().map(|text| format.codec(text));
        let chosen = chosen.transpose()?;
        let promised = match packed {
            Some(packed) if format.is_text() => Some(format.codec(&packed)?),
            Some(packed) if format == FileFormat::WebDataset => {
                return Err(Error::usage(format!(
                    "tar is written plain; leave .{packed} out of the name"
                )));
            }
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
            ipc_stream: format == FileFormat::Ipc && (piped || extension == "arrows"),
        })
    }

    fn check_flags(&self, format: FileFormat, piped: bool, job: &JobOptions) -> Result<()> {
        use Setting::*;
        Err(Error::usage(match self.max_file_size {
            _ if job.append => message!["only an MDS dataset can be added to; leave out ", Append],
            None if job.resumes() => message![
                "one file is written in one go; leave out ",
                if job.part.is_some() { Part } else { Resume },
                ", or pass ",
                MaxFileSize,
                " for a folder of parts"
            ],
            _ if self.escape_formulas && !matches!(format, FileFormat::Csv | FileFormat::Tsv) => {
                message!["only CSV takes ", EscapeFormulas]
            }
            Some(_) if piped => message!["a pipe cannot hold parts; leave out ", MaxFileSize],
            Some(size) if size < SMALLEST_PART => {
                message!["a part needs at least {SMALLEST_PART}; raise ", MaxFileSize]
            }
            _ => return Ok(()),
        }))
    }
}
