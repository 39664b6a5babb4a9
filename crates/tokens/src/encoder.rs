//! A `tokenizer.json`, ready to encode.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, ListArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::Field;
use serde_json::Value;
use tokenizers::pipeline::{EncodeOptions, Override, PipelineToken, PipelineTokenizer};

use crate::missing_bytes::MissingBytes;
use crate::{Result, TokenError, TokenType};

/// The library holds several bytes for each byte of a text, so a longer one is encoded in pieces.
const PIECE_BYTES: usize = 1 << 20;
/// How much text on each side of a cut is tried with and without it, and how many cuts are tried.
const CONTEXT_BYTES: usize = 512;
const MOST_TRIED_CUTS: usize = 16;

pub struct Encoder {
    tokenizer: PipelineTokenizer,
    missing_bytes: Option<MissingBytes>,
    /// The ids of the tokens that are marked as special.
    pub(crate) specials: HashMap<String, u32>,
    /// Whether what stands far from a word has no bearing on its tokens.
    has_words: bool,
    /// The spellings of the special tokens that the model finds in ordinary text, as Unigram's does.
    spelled_specials: Option<regex::Regex>,
}

pub(crate) fn failure(error: impl std::fmt::Display) -> TokenError {
    TokenError::new(format!("the tokenizer fails on this text ({error})"))
}

pub(crate) fn build(mut definition: Value) -> Result<PipelineTokenizer, String> {
    tokenizers::canonicalize_value(&mut definition).map_err(|error| error.to_string())?;
    tokenizers::from_json(&definition.to_string()).map_err(|error| error.to_string())
}

impl Encoder {
    pub fn load(json: &str) -> Result<Self> {
        let unusable = |cause: &dyn std::fmt::Display| {
            let remedy = "name a tokenizer.json as the tokenizers library saves it";
            TokenError::new(format!("it is no usable tokenizer ({cause}); {remedy}"))
        };
        let mut definition: Value = serde_json::from_str(json).map_err(|error| unusable(&error))?;
        if !definition["model"].is_object() {
            return Err(unusable(&"it has no model"));
        }
        // Nothing is added or cut off, and the same text always gives the same ids.
        for key in ["truncation", "padding", "post_processor"] {
            definition[key] = Value::Null;
        }
        definition["model"].get_mut("dropout").map(Value::take);
        let added = definition["added_tokens"].as_array().cloned().unwrap_or_default();
        let entry =
            |it: &Value| Some((it["content"].as_str()?.to_owned(), it["id"].as_u64()? as u32));
        let specials: HashMap<_, _> =
            added.iter().filter(|token| token["special"] == true).filter_map(entry).collect();
        let splitter = definition["pre_tokenizer"].to_string();
        let has_words = splitter != "null" && !splitter.contains("FixedLength");
        let spellings = Vec::from_iter(specials.keys().map(|token| regex::escape(token))).join("|");
        let spelled_specials = definition["model"]["vocab"]
            .is_array()
            .then(|| regex::Regex::new(&spellings).ok().filter(|_| !specials.is_empty()))
            .flatten();
        let missing_bytes = MissingBytes::fill_in(&mut definition, &splitter);
        let tokenizer = build(definition).map_err(|cause| unusable(&cause))?;
        let known = tokenizer.get_added_vocabulary();
        let has_moved = |(token, id): &(String, u32)| known.token_to_id(token) != Some(*id);
        if missing_bytes.is_some()
            && let Some((token, _)) = added.iter().filter_map(entry).find(has_moved)
        {
            return Err(unusable(&format!(
                "some bytes have no token, and {token:?} is not in its vocabulary"
            )));
        }
        Ok(Self { tokenizer, missing_bytes, specials, has_words, spelled_specials })
    }

    /// The id of a token as it is spelled in the vocabulary, or in a text.
    pub(crate) fn id_of(&self, token: &str) -> Option<u32> {
        self.tokenizer.get_added_vocabulary().token_to_id(token).or_else(|| {
            let mut ids = Ids::default();
            self.encode(token, true, &mut ids).ok()?;
            let is_same = |id| {
                self.token_of(id).as_deref() == Some(token)
                    || self.tokenizer.decode(&[id], false).is_ok_and(|text| text == token)
            };
            ids.all().iter().copied().next_back().filter(|&id| is_same(id))
        })
    }

    pub(crate) fn token_of(&self, id: u32) -> Option<String> {
        let is_own = self.missing_bytes.as_ref().is_none_or(|missing| id < missing.first_id);
        self.tokenizer.decode_tokens(&[id], false).pop().filter(|_| is_own)
    }

    /// Adds the ids of `text` to the current row.
    pub fn encode(&self, text: &str, parse_special: bool, ids: &mut Ids) -> Result<()> {
        let options = EncodeOptions {
            add_special_tokens: false,
            encode_special_tokens: !parse_special,
            padding: Override::Off,
            truncation: Override::Off,
        };
        let (mut rest, first) = (text, ids.tokens.len());
        while !rest.is_empty() {
            let (piece, after) = rest.split_at(self.piece_end(rest, &options));
            let start = ids.tokens.len();
            self.tokenizer.encode_into(piece, &options, &mut ids.tokens).map_err(failure)?;
            if let Some(missing) =
                self.missing_bytes.as_ref().filter(|it| it.occur_in(&ids.all()[start..]))
            {
                ids.tokens.truncate(start);
                missing.encode_without(&self.tokenizer, piece, &options, &mut ids.tokens)?;
                ids.has_lost_bytes = true;
            }
            rest = after;
        }
        if let Some(spellings) = self.spelled_specials.as_ref().filter(|_| !parse_special) {
            let mut spelled = spellings.find_iter(text).map(|found| self.specials[found.as_str()]);
            ids.has_spelled_special |=
                spelled.next().is_some_and(|id| ids.all()[first..].contains(&id));
        }
        Ok(())
    }

    /// The first place past a mebibyte, at the edge of a word, where a cut changes no id around it.
    fn piece_end(&self, text: &str, options: &EncodeOptions) -> usize {
        let ids = |parts: &[&str]| {
            let mut ids = Vec::new();
            let encode = |part: &&str| self.tokenizer.encode_into(part, options, &mut ids);
            parts.iter().try_for_each(encode).ok().map(|()| ids)
        };
        let bytes = text.as_bytes();
        let ends_word =
            |&at: &usize| bytes[at].is_ascii_whitespace() && !bytes[at - 1].is_ascii_whitespace();
        let is_harmless = |&at: &usize| {
            let start = text.floor_char_boundary(at - CONTEXT_BYTES);
            let end = text.floor_char_boundary(at + CONTEXT_BYTES);
            ids(&[&text[start..end]]) == ids(&[&text[start..at], &text[at..end]])
        };
        let places = PIECE_BYTES..if self.has_words { text.len() } else { 0 };
        places.filter(ends_word).take(MOST_TRIED_CUTS).find(is_harmless).unwrap_or(text.len())
    }
}

/// Rows of ids, of which the last is being added to.
#[derive(Default)]
pub struct Ids {
    tokens: Vec<PipelineToken>,
    pub(crate) lengths: Vec<usize>,
    row_start: usize,
    /// Whether a text held a byte for which the tokenizer has no token.
    pub has_lost_bytes: bool,
    /// Whether ordinary text got the id of a special token.
    pub has_spelled_special: bool,
}

impl Ids {
    pub fn for_text_of(bytes: usize) -> Self {
        Self { tokens: Vec::with_capacity(bytes / 2), ..Self::default() }
    }

    pub(crate) fn all(&self) -> &[u32] {
        PipelineToken::cast_slice(&self.tokens)
    }

    pub(crate) fn current_row(&self) -> &[u32] {
        &self.all()[self.row_start..]
    }

    pub fn extend(&mut self, id: Option<u32>) {
        self.tokens.extend(id.map(PipelineToken::from));
    }

    pub fn end_row(&mut self, token_type: TokenType) -> Result<()> {
        token_type.check(self.current_row().iter().fold(0, |largest, &id| largest.max(id)))?;
        if self.tokens.len() > i32::MAX as usize {
            return Err(TokenError::new("it gives more than two billion tokens; divide the text"));
        }
        self.lengths.push(self.tokens.len() - self.row_start);
        self.row_start = self.tokens.len();
        Ok(())
    }

    pub fn finish(&self, token_type: TokenType) -> ArrayRef {
        lists(token_type.array(self.all()), &self.lengths)
    }
}

pub(crate) fn lists(values: ArrayRef, lengths: &[usize]) -> ArrayRef {
    let item = Field::new_list_field(values.data_type().clone(), true);
    let offsets = OffsetBuffer::from_lengths(lengths.iter().copied());
    Arc::new(ListArray::new(item.into(), offsets, values, None))
}
