//! Conversations to token ids, with a mask that is 1 on what the assistant says.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, UInt8Array};
use minijinja::Value;
use serde_json::Value as Json;
use shardmill_message::{Setting, message};

use crate::encoder::lists;
use crate::{Encoder, Ids, Result, Template, TokenError, TokenType};

const ASSISTANT: &str = "assistant";

/// Builds the two columns, a conversation at a time.
pub struct Chat<'a> {
    encoder: &'a Encoder,
    template: &'a Template,
    pub ids: Ids,
    mask: Vec<u8>,
    /// Whether some conversation had nothing to learn from.
    pub has_empty_mask: bool,
}

fn unclear(cause: &str) -> TokenError {
    TokenError::new(message![
        "the loss mask cannot be told, because the chat template {cause}; pass ",
        Setting::Template,
        " with {{% generation %}} and {{% endgeneration %}} around the assistant's text"
    ])
}

impl<'a> Chat<'a> {
    pub fn new(encoder: &'a Encoder, template: &'a Template) -> Self {
        Self { encoder, template, ids: Ids::default(), mask: Vec::new(), has_empty_mask: false }
    }

    pub fn push(&mut self, conversation: &Json, tools: &Json, token_type: TokenType) -> Result<()> {
        let has_roles =
            |all: &&Vec<Json>| !all.is_empty() && all.iter().all(|it| it["role"].is_string());
        let messages = conversation.as_array().filter(has_roles).ok_or_else(|| {
            let found = shardmill_values::excerpt(conversation.to_string().as_bytes());
            TokenError::new(format!(
                "a conversation is a list of messages, each with \"role\" and \"content\", not {found}; \
                 bring it to that form, or filter it out"
            ))
        })?;
        let values = Vec::from_iter(messages.iter().map(Value::from_serialize));
        let tools = Value::from_serialize(tools);
        let text = self.template.render(&values, &tools, false)?;
        let (text, spans) = match self.template.marked_spans(&text) {
            Some(marked) => marked?,
            None => {
                let turns = (0..messages.len()).filter(|&at| messages[at]["role"] == ASSISTANT);
                let spans = turns.map(|at| self.turn(&text, &values[..=at], &tools));
                let spans = spans.collect::<Result<_>>()?;
                (text, spans)
            }
        };
        self.encoder.encode(&text, true, &mut self.ids)?;
        let (row, start) = (self.ids.current_row(), self.mask.len());
        self.mask.resize(start + row.len(), 0);
        for span in spans.into_iter().filter(|span| !span.is_empty()) {
            let (first, _) = self.tokens_before(&text, span.start, row)?;
            let (whole, is_cut) = self.tokens_before(&text, span.end, row)?;
            let end = (whole + usize::from(is_cut)).clamp(first, row.len());
            self.mask[start + first..start + end].fill(1);
        }
        self.has_empty_mask |= !self.mask[start..].contains(&1);
        self.ids.end_row(token_type)
    }

    /// Where `text` has the last of the messages: from the end of the prompt for it, to the end of
    /// a conversation that stops there.
    fn turn(&self, text: &str, messages: &[Value], tools: &Value) -> Result<Range<usize>> {
        let (before, last) = messages.split_at(messages.len() - 1);
        if before.is_empty() {
            return Err(unclear("has no prompt for a conversation that the assistant opens"));
        }
        let prompt = self.template.render(before, tools, true)?;
        let through = self.template.render(messages, tools, false)?;
        // Some templates close a whole conversation with one more token.
        let unclosed =
            through.strip_suffix(&self.template.eos_token).filter(|_| !text.starts_with(&through));
        let through = unclosed.unwrap_or(&through);
        if !text.starts_with(through) || !through.starts_with(&prompt) {
            if text.starts_with(through.trim_end()) && through.starts_with(prompt.trim_end()) {
                return Err(TokenError::new(
                    "the chat template ends with spaces or blank lines, which it adds to every \
                     conversation and prompt; remove them from its end",
                ));
            }
            return Err(unclear("writes a turn differently once more follows it"));
        }
        let own = &through[prompt.len()..];
        let content =
            last[0].get_attr("content").ok().and_then(|it| Some(it.as_str()?.trim().to_owned()));
        let head = content.and_then(|content| own.rfind(&content).filter(|_| !content.is_empty()));
        if head.is_some_and(|head| own[..head].to_lowercase().contains(ASSISTANT))
            && prompt == self.template.render(before, tools, false)?
        {
            return Err(unclear("ignores add_generation_prompt"));
        }
        // The model stops at its end of turn, so it never writes the line break after that.
        let is_ended = self.encoder.specials.keys().any(|token| own.trim_end().ends_with(token));
        Ok(prompt.len()..prompt.len() + if is_ended { own.trim_end() } else { own }.len())
    }

    /// How many of the text's `ids` lie wholly before a byte, and whether the next one spans it.
    fn tokens_before(&self, text: &str, byte: usize, ids: &[u32]) -> Result<(usize, bool)> {
        let mut own = Ids::default();
        self.encoder.encode(&text[..byte], true, &mut own)?;
        let shared = own.all().iter().zip(ids).take_while(|(a, b)| a == b).count();
        Ok((shared, shared < own.all().len()))
    }

    /// The ids and the mask.
    pub fn finish(self, token_type: TokenType) -> [ArrayRef; 2] {
        [
            self.ids.finish(token_type),
            lists(Arc::new(UInt8Array::from(self.mask)), &self.ids.lengths),
        ]
    }
}
