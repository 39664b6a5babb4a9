//! What the files beside a `tokenizer.json` say: its special tokens and its chat templates.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use shardmill_message::{Message, Setting, message};

use crate::{Encoder, Result, TokenError};

const MOST_LISTED: usize = 8;

/// What the user asks to have before or after each text.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Marker {
    /// The tokenizer's own, or none.
    Own(bool),
    Id(u32),
    Token(String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Special {
    Bos,
    Eos,
}

impl Special {
    fn key(self) -> &'static str {
        if self == Self::Bos { "bos_token" } else { "eos_token" }
    }

    fn usual_spellings(self) -> &'static [&'static str] {
        match self {
            Self::Bos => &["<s>", "<bos>", "<|begin_of_text|>", "<|startoftext|>", "<|im_start|>"],
            Self::Eos => {
                &["</s>", "<eos>", "<|end_of_text|>", "<|endoftext|>", "<|im_end|>", "<|eot_id|>"]
            }
        }
    }

    fn remedy(self) -> Message {
        match self {
            Self::Bos => message!["name one with ", Setting::Bos, ", or leave that out"],
            Self::Eos => message!["name one with ", Setting::Eos, ", or pass ", Setting::NoEos],
        }
    }
}

/// The keys of `tokenizer_config.json`, `special_tokens_map.json` and `config.json` that matter.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Settings(BTreeMap<String, Value>);

impl Settings {
    /// What is known already is kept.
    pub fn add(&mut self, file: Value) {
        let Value::Object(entries) = file else { return };
        for (key, value) in entries {
            let matters =
                key.ends_with("_token") || key.ends_with("os_token_id") || key == "chat_template";
            // A token is a string, or an object that also says how it is matched.
            let value = value.get("content").cloned().unwrap_or(value);
            if matters && !value.is_null() {
                self.0.entry(key).or_insert(value);
            }
        }
    }

    /// The special tokens by the names that templates know them under.
    pub fn tokens(&self, encoder: &Encoder) -> BTreeMap<String, String> {
        let named = self.0.iter().filter(|(key, _)| key.ends_with("_token"));
        let named =
            named.filter_map(|(key, token)| Some((key.clone(), token.as_str()?.to_owned())));
        let own = |role: Special| {
            Some((role.key().to_owned(), encoder.token_of(self.own(role, encoder)?)?))
        };
        [Special::Bos, Special::Eos].into_iter().filter_map(own).chain(named).collect()
    }

    /// A model may have a template of its own for conversations with tools.
    pub fn chat_template(&self, has_tools: bool) -> Option<&str> {
        let all = self.0.get("chat_template")?;
        let named = |name: &str| {
            let listed = all.as_array().into_iter().flatten().find(|it| it["name"] == name);
            listed.map_or(&all[name], |entry| &entry["template"]).as_str()
        };
        all.as_str()
            .or_else(|| named("tool_use").filter(|_| has_tools))
            .or_else(|| named("default"))
    }

    /// As the settings name it, or else the only special token that is usually spelled so.
    fn own(&self, role: Special, encoder: &Encoder) -> Option<u32> {
        let named = self.0.get(role.key()).and_then(Value::as_str).and_then(|it| encoder.id_of(it));
        let numbered = self.0.get(&format!("{}_id", role.key())).and_then(Value::as_u64);
        let mut usual = role.usual_spellings().iter().filter_map(|it| encoder.specials.get(*it));
        let only = usual.next().copied().filter(|_| usual.next().is_none());
        // GPT-2 has one special token for both ends.
        let for_both =
            encoder.specials.get("<|endoftext|>").filter(|_| encoder.specials.len() == 1);
        let numbered =
            numbered.and_then(|id| id.try_into().ok()).filter(|&id| encoder.token_of(id).is_some());
        named.or(numbered).or(only).or(for_both.copied())
    }

    pub fn id(&self, role: Special, marker: &Marker, encoder: &Encoder) -> Result<Option<u32>> {
        let (found, lack) = match marker {
            Marker::Own(false) => return Ok(None),
            Marker::Own(true) => {
                let end = if role == Special::Bos { "start" } else { "end" };
                (
                    self.own(role, encoder),
                    format!("names no token for the {end} of a text ({})", role.key()),
                )
            }
            Marker::Id(id) => {
                (encoder.token_of(*id).map(|_| *id), format!("has no token of id {id}"))
            }
            Marker::Token(token) => (encoder.id_of(token), format!("has no token {token:?}")),
        };
        found.map(Some).ok_or_else(|| {
            let specials =
                BTreeMap::from_iter(encoder.specials.iter().map(|(token, id)| (id, token)));
            let listed = Vec::from_iter(specials.into_values().take(MOST_LISTED));
            TokenError::new(message![
                "it {lack}, and its special tokens begin with {listed:?}; ",
                role.remedy()
            ])
        })
    }
}
