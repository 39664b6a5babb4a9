//! How to read, as both the command and the Python package say it.

use serde::{Deserialize, Serialize};
use shardmill_text::{self as text, Encoding};

use super::Format;
use crate::exec::BLOCK_BYTES;
use crate::{Error, Result, Setting, message};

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
    /// Whether columns that `schema` leaves out are read as well.
    pub partial_schema: bool,
    /// Some columns, each with its type as messages spell it.
    pub types: Vec<(String, String)>,
    /// Takes the schema from all the data, not from a sample.
    pub infer_all: bool,
    pub bad_rows: BadRows,
    /// The name of a column that gives each row's file.
    pub file_column: Option<String>,
    pub text_encoding: Option<String>,
    /// Lines to pass over at the top of each text file. Any number turns off the search for a title.
    pub skip_lines: Option<u64>,
    pub csv: CsvOptions,
    pub storage_options: shardmill_store::Options,
    // The first release had none of the fields below, and refuses those that it does not know.
    /// For JSON: the key under which the rows lie.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// By default, the newest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delta_version: Option<u64>,
    /// The URL of the job's output, which a listing leaves out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// For images: the classes that the listing has found empty, and that no file tells of.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub empty_classes: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BadRows {
    #[default]
    Error,
    Skip,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct CsvOptions {
    pub delimiter: Option<String>,
    /// A character, or `none`.
    pub quote: Option<String>,
    pub escape: Option<String>,
    pub comment: Option<String>,
    pub no_header: bool,
    pub names: Option<Vec<String>>,
    pub null_values: Vec<String>,
    pub decimal: Option<String>,
    pub keep_blank_rows: bool,
}

fn character(setting: Setting, given: Option<&str>) -> Result<Option<u8>> {
    let Some(given) = given else { return Ok(None) };
    let cause = format!("{given:?} is not one ASCII character, which ");
    match given.as_bytes() {
        b"tab" | b"\\t" => Ok(Some(b'\t')),
        &[byte] if !matches!(byte, b'\n' | b'\r') => Ok(Some(byte)),
        _ => Err(Error::usage(message![cause, setting, " needs"])),
    }
}

impl CsvOptions {
    fn checked(&self, usual_delimiter: u8) -> Result<text::CsvOptions> {
        let delimiter = character(Setting::Delimiter, self.delimiter.as_deref())?;
        let quote = Some(self.quote.as_deref().unwrap_or("\"")).filter(|quote| *quote != "none");
        let quote = character(Setting::Quote, quote)?;
        let escape =
            character(Setting::Escape, self.escape.as_deref())?.filter(|&e| Some(e) != quote);
        let comment = character(Setting::Comment, self.comment.as_deref())?;
        let marks = [delimiter.or(Some(usual_delimiter)), quote, escape, comment];
        if (1..marks.len()).any(|at| marks[at].is_some() && marks[..at].contains(&marks[at])) {
            return Err(Error::usage("the delimiter, quote, escape and comment must all differ"));
        }
        let decimal_comma = match self.decimal.as_deref() {
            None => None,
            Some(mark @ ("." | ",")) => Some(mark == ","),
            Some(other) => {
                let remedy = message!["give ", Setting::Decimal(Some('.')), " or \",\""];
                return Err(Error::usage(message!["{other:?} is no decimal mark; ", remedy]));
            }
        };
        Ok(text::CsvOptions {
            delimiter,
            usual_delimiter,
            quote,
            escape,
            comment,
            header: !self.no_header,
            names: self.names.clone(),
            null_values: self.null_values.clone(),
            decimal_comma,
            keep_blank_rows: self.keep_blank_rows,
        })
    }
}

impl ReadOptions {
    pub(super) fn names_all_columns(&self) -> bool {
        self.schema.is_some() && !self.partial_schema
    }

    /// `None` if the format is not text. An option that the format would ignore is refused.
    pub(super) fn text(&self, format: Format) -> Result<Option<text::Options>> {
        let unsuited = |options: &str| {
            let cause = format!("the input is {}, which takes no {options}", format.name());
            Err(Error::usage(message!["{cause}; check ", Setting::InputFormat(None)]))
        };
        let format = match format {
            _ if self.delta_version.is_some() && format != Format::Delta => {
                return unsuited("version of a Delta table");
            }
            _ if self.field.is_some() && format != Format::Jsonl => return unsuited("JSON field"),
            Format::Csv => text::Format::Csv(self.csv.checked(b',')?),
            Format::Tsv => text::Format::Csv(self.csv.checked(b'\t')?),
            _ if self.csv != CsvOptions::default() => return unsuited("CSV options"),
            Format::Jsonl => text::Format::Json,
            Format::Text => text::Format::Lines,
            _ if self.text_encoding.is_some() || self.skip_lines.is_some() => {
                return unsuited("options for text");
            }
            _ => return Ok(None),
        };
        let encoding = self.text_encoding.as_deref().map(|label| {
            Encoding::named(label).ok_or_else(|| {
                Error::usage(format!(
                    "{label:?} is no known text encoding; use a name such as utf-8, utf-16, \
                     windows-1251 or shift_jis"
                ))
            })
        });
        let (encoding, skip_lines, field) =
            (encoding.transpose()?, self.skip_lines, self.field.clone());
        Ok(Some(text::Options { format, encoding, skip_lines, field, chunk_bytes: BLOCK_BYTES }))
    }
}
