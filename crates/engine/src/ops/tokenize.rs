//! `tokenize`: a column of text becomes a column of token ids.

use std::collections::BTreeSet;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};
use shardmill_tokens::{Ids, Marker, Special, TOKENS, TokenError, TokenType};
use shardmill_values::{array_weight, is_as_written, is_json, plain_type, type_name};

use super::operator::{Context, Kernel, Needed, Operator, Properties, RowError};
use super::tokenizer::Tokenizer;
use super::with_columns::replaced;
use crate::source::column_indices;
use crate::{Error, Message, Result, Setting, message};

#[derive(Clone, Serialize, Deserialize)]
pub struct Tokenize {
    pub tokenizer: Tokenizer,
    pub column: String,
    pub bos: Marker,
    pub eos: Marker,
    pub dtype: TokenType,
    /// Whether the spelling of a special token in a text stands for that token.
    pub parse_special: bool,
}

fn name_text_column() -> Message {
    let chat = message![", or use ", Setting::TokenizeChat, " for conversations"];
    message!["name the column of text with ", Setting::TextColumn, chat]
}

pub(super) fn source_column<'a>(
    batch: &'a RecordBatch,
    name: &str,
    remedy: fn() -> Message,
) -> Result<(&'a Field, &'a ArrayRef)> {
    let at = column_indices(batch.schema_ref(), &[name.into()])
        .map_err(|it| it.with_remedy(remedy()))?[0];
    Ok((batch.schema_ref().field(at), batch.column(at)))
}

/// Puts the `new` columns in the place of the one called `name`. Others of their names go too.
pub(super) fn with_tokens(
    batch: &RecordBatch,
    name: &str,
    new: Vec<(&str, ArrayRef)>,
    warnings: &mut Vec<Message>,
) -> Result<RecordBatch> {
    let mut batch = batch.clone();
    for (taken, _) in new.iter().filter(|(taken, _)| *taken != name) {
        if let Ok(at) = batch.schema_ref().index_of(taken) {
            batch.remove_column(at);
            warnings.push(message!["the input's own column {taken:?} is replaced by the new one"]);
        }
    }
    let column = |(name, array): (&str, ArrayRef)| {
        (Field::new(name, array.data_type().clone(), true), array)
    };
    replaced(&batch, name, new.into_iter().map(column).collect())
}

pub(super) fn in_row(column: &str, row: usize, error: TokenError) -> RowError {
    RowError(Error::data(message!["column {column:?}: ", error.cause]), Some(row))
}

pub(super) fn null_value(column: &str) -> TokenError {
    let is_plain = column.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    let name =
        if is_plain { column.into() } else { format!("\"{}\"", column.replace('"', "\"\"")) };
    let filter = Setting::Where(format!("{name} is not null"));
    TokenError::new(message!["a null cannot be tokenized; leave such rows out with ", filter])
}

pub(super) fn warn_of_lost_bytes(ids: &Ids, warnings: &mut Vec<Message>) {
    let warning = "the tokenizer has no token for some characters of the text; they are left out, \
                   as Hugging Face leaves them out";
    warnings.extend(ids.has_lost_bytes.then(|| warning.into()));
}

impl Tokenize {
    fn markers(&self) -> Result<[Option<u32>; 2]> {
        let (tokenizer, encoder) = (&self.tokenizer, self.tokenizer.encoder()?);
        let id = |role, marker| {
            tokenizer.settings().id(role, marker, &encoder).map_err(|it| tokenizer.misuse(it))
        };
        Ok([id(Special::Bos, &self.bos)?, id(Special::Eos, &self.eos)?])
    }

    fn apply(
        &self,
        batch: RecordBatch,
        warnings: &mut Vec<Message>,
    ) -> Result<RecordBatch, RowError> {
        let name = &self.column;
        let (field, array) = source_column(&batch, name, name_text_column)?;
        let (own, typed) = (plain_type(array.data_type()), crate::source::as_written::typed(field));
        if !own.is_string() && !own.is_null()
            || is_as_written(field) && !typed.data_type().is_null()
        {
            let cause = format!("column {name:?} holds {}, not text", type_name(typed.data_type()));
            return Err(Error::usage(message!["{cause}; ", name_text_column()]).into());
        }
        let (encoder, [bos, eos]) = (self.tokenizer.encoder()?, self.markers()?);
        let (texts, mut ids) =
            (arrow_cast::cast(array, &DataType::Utf8View)?, Ids::for_text_of(array_weight(array)));
        // MDS stores text as JSON where some of it is null.
        let is_quoted = is_json(field);
        for (row, text) in texts.as_string_view().iter().enumerate() {
            let mut add = || {
                let text = text.ok_or_else(|| null_value(name))?;
                let unquoted = is_quoted.then(|| serde_json::from_str::<Option<String>>(text));
                let unquoted = unquoted.transpose().map_err(|_| {
                    TokenError::new("a JSON value is no text; filter such rows out")
                })?;
                let unquoted =
                    unquoted.map(|text| text.ok_or_else(|| null_value(name))).transpose()?;
                ids.extend(bos);
                encoder.encode(
                    unquoted.as_deref().unwrap_or(text),
                    self.parse_special,
                    &mut ids,
                )?;
                ids.extend(eos);
                ids.end_row(self.dtype)
            };
            add().map_err(|error| in_row(name, row, error))?;
        }
        warn_of_lost_bytes(&ids, warnings);
        let spelled = "some texts spell a special token, and this tokenizer's vocabulary gives them \
                       its id even as ordinary text; filter them out if that matters";
        warnings.extend(ids.has_spelled_special.then(|| spelled.into()));
        Ok(with_tokens(&batch, name, vec![(TOKENS, ids.finish(self.dtype))], warnings)?)
    }
}

impl Operator for Tokenize {
    fn properties(&self) -> Properties {
        Properties { makes_tokens: true, ..Properties::row_for_row() }
    }

    fn describe(&self) -> (&'static str, String) {
        let markers = ["bos", "eos"].into_iter().zip(self.markers().unwrap_or_default());
        let markers =
            String::from_iter(markers.filter_map(|(name, id)| Some(format!(", {name}={}", id?))));
        ("tokenize", format!("{}, column={}{markers}", self.tokenizer.name(), self.column))
    }

    fn check(&self) -> Result<()> {
        self.markers().map(drop)
    }

    fn note_nulls(&self, columns: &mut BTreeSet<String>) {
        columns.retain(|name| *name != self.column && name != TOKENS);
    }

    fn schema(&self, input: SchemaRef) -> Result<SchemaRef> {
        Ok(self.apply(RecordBatch::new_empty(input), &mut Vec::new()).map_err(|it| it.0)?.schema())
    }

    fn needs(&self, mut wanted: Needed, _: &Schema) -> Needed {
        wanted.as_mut()?.remove(TOKENS);
        wanted.as_mut()?.insert(self.column.clone());
        wanted
    }

    fn kernel(&self, _: &Context) -> Kernel {
        let tokenize = self.clone();
        Kernel::Map(Box::new(move |batch, warnings| tokenize.apply(batch, warnings)))
    }
}
