//! `tokenize_chat`: a column of conversations becomes token ids and a loss mask.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::{Arc, OnceLock};

use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{Field, Schema, SchemaRef};
use chrono::NaiveDate;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use shardmill_tokens::{Chat, LOSS_MASK, TOKENS, Template, TokenError, TokenType};
use shardmill_values::json::{Dialect, json_renderer};
use shardmill_values::{excerpt, list_item, plain_type, type_name};

use super::operator::{Context, Kernel, Needed, Operator, Properties, RowError};
use super::tokenize::{in_row, null_value, source_column, warn_of_lost_bytes, with_tokens};
use super::tokenizer::Tokenizer;
use crate::source::column_indices;
use crate::{Error, Message, Result, Setting, message};

#[derive(Clone, Serialize, Deserialize)]
pub struct TokenizeChat {
    pub tokenizer: Tokenizer,
    pub column: String,
    /// The column of each conversation's tools.
    pub tools: Option<String>,
    template: String,
    dtype: TokenType,
    /// The day that the template is told, if it asks for it. All tasks get the same.
    today: Option<String>,
    #[serde(skip)]
    compiled: Arc<OnceLock<Template>>,
}

/// Gives each row's value. A string is taken for JSON text.
fn json_rows(
    field: &Field,
    array: &ArrayRef,
) -> Result<impl FnMut(usize) -> Result<Value, TokenError>> {
    let own = plain_type(array.data_type());
    if list_item(own).is_none() && !own.is_string() && !own.is_null() {
        let (name, found) = (field.name(), type_name(own));
        return Err(Error::usage(format!(
            "column {name:?} holds {found}; name one of lists, or of their JSON"
        )));
    }
    let (mut render, mut text) = (json_renderer(field, array, Dialect::Compact)?, Vec::new());
    let is_typed = !own.is_string();
    Ok(move |row| {
        text.clear();
        render(row, &mut text).map_err(TokenError::new)?;
        Ok(match serde_json::from_slice(&text).map_err(TokenError::new)? {
            Value::String(inner) => serde_json::from_str(&inner).unwrap_or(Value::String(inner)),
            // A struct gives each message the keys of all others, and templates ask which it has.
            Value::Array(mut items) if is_typed => {
                let objects = items.iter_mut().filter_map(Value::as_object_mut);
                objects.for_each(|it| it.retain(|key, value| key == "content" || !value.is_null()));
                items.into()
            }
            other => other,
        })
    })
}

fn holds_null(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(holds_null),
        Value::Object(members) => members.values().any(holds_null),
        other => other.is_null(),
    }
}

impl TokenizeChat {
    /// Without a `template`, it takes the tokenizer's own.
    pub fn new(
        tokenizer: Tokenizer,
        (column, tools): (String, Option<String>),
        template: Option<String>,
        dtype: TokenType,
    ) -> Result<Self> {
        let own = || tokenizer.settings().chat_template(tools.is_some()).map(String::from);
        let template = template.or_else(own).ok_or_else(|| {
            let remedy = message!["name a chat model's folder, or pass one as ", Setting::Template];
            tokenizer.misuse(TokenError::new(message!["it has no chat template; ", remedy]))
        })?;
        if !template.contains("messages") {
            let cause =
                format!("the chat template {:?} reads no messages", excerpt(template.as_bytes()));
            return Err(Error::usage(message![
                "{cause}; pass one that does as ",
                Setting::Template
            ]));
        }
        let today = template
            .contains("strftime_now")
            .then(|| chrono::Local::now().date_naive().to_string());
        Ok(Self { tokenizer, column, tools, template, dtype, today, compiled: Arc::default() })
    }

    fn compiled(&self) -> Result<&Template> {
        if let Some(template) = self.compiled.get() {
            return Ok(template);
        }
        let today =
            self.today.as_ref().and_then(|day| day.parse::<NaiveDate>().ok()).unwrap_or_default();
        let now = move |format: &str| {
            let mut text = String::new();
            write!(text, "{}", today.and_time(Default::default()).format(format))
                .map_or(format.into(), |()| text)
        };
        let tokens = self.tokenizer.settings().tokens(&*self.tokenizer.encoder()?);
        let template =
            Template::new(&self.template, tokens, now).map_err(|it| Error::usage(it.cause))?;
        Ok(self.compiled.get_or_init(|| template))
    }

    fn apply(
        &self,
        batch: RecordBatch,
        warnings: &mut Vec<Message>,
    ) -> Result<RecordBatch, RowError> {
        let remedy = || message!["name the column of conversations with ", Setting::ChatColumn];
        let (name, (field, array)) = (&self.column, source_column(&batch, &self.column, remedy)?);
        let (mut conversations, encoder) = (json_rows(field, array)?, self.tokenizer.encoder()?);
        let tools = column_indices(batch.schema_ref(), self.tools.as_slice())?.pop();
        let mut tools = tools
            .map(|at| json_rows(batch.schema_ref().field(at), batch.column(at)))
            .transpose()?;
        let mut chat = Chat::new(&encoder, self.compiled()?);
        let is_struct = list_item(plain_type(array.data_type())).is_some();
        let (mut has_tools, mut has_merged_keys) = (false, false);
        for row in 0..batch.num_rows() {
            let mut add = || {
                let messages = Some(conversations(row)?)
                    .filter(|it| !it.is_null())
                    .ok_or_else(|| null_value(name))?;
                let tools = tools.as_mut().map(|tools| tools(row)).transpose()?.unwrap_or_default();
                let calls = messages.as_array().into_iter().flatten().map(|it| &it["tool_calls"]);
                let mut used =
                    calls.chain([&tools]).filter_map(Value::as_array).flatten().peekable();
                has_tools |= used.peek().is_some();
                has_merged_keys |= is_struct && used.any(holds_null);
                chat.push(&messages, &tools, self.dtype)
            };
            add().map_err(|error| in_row(name, row, error))?;
        }
        warn_of_lost_bytes(&chat.ids, warnings);
        let no_turn = "some conversations have no message of the role \"assistant\", so their loss mask is all 0";
        warnings.extend(chat.has_empty_mask.then(|| no_turn.into()));
        let unused =
            "the chat template has no place for tools or their calls, so they are left out";
        warnings.extend((has_tools && !self.template.contains("tool")).then(|| unused.into()));
        let merged = "tools or their calls hold nulls, which a struct may have added for the keys of \
                      other rows, and they are tokenized; read the conversations as JSON text";
        warnings.extend(has_merged_keys.then(|| merged.into()));
        let [tokens, mask] = chat.finish(self.dtype);
        Ok(with_tokens(&batch, name, vec![(TOKENS, tokens), (LOSS_MASK, mask)], warnings)?)
    }
}

impl Operator for TokenizeChat {
    fn properties(&self) -> Properties {
        Properties { makes_tokens: true, ..Properties::row_for_row() }
    }

    fn describe(&self) -> (&'static str, String) {
        ("tokenize_chat", format!("{}, column={}", self.tokenizer.name(), self.column))
    }

    fn check(&self) -> Result<()> {
        self.compiled().map(drop)
    }

    fn note_nulls(&self, columns: &mut BTreeSet<String>) {
        columns.retain(|name| ![&self.column, TOKENS, LOSS_MASK].contains(&name.as_str()));
    }

    fn schema(&self, input: SchemaRef) -> Result<SchemaRef> {
        Ok(self.apply(RecordBatch::new_empty(input), &mut Vec::new()).map_err(|it| it.0)?.schema())
    }

    fn needs(&self, mut wanted: Needed, _: &Schema) -> Needed {
        wanted.as_mut()?.extend(self.tools.iter().chain([&self.column]).cloned());
        wanted
    }

    fn kernel(&self, _: &Context) -> Kernel {
        let chat = self.clone();
        Kernel::Map(Box::new(move |batch, warnings| chat.apply(batch, warnings)))
    }
}
