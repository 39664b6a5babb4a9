//! Byte-level vocabularies that lack a token for some bytes, as SmolLM2's does.
//!
//! The `tokenizers` crate refuses them, so each such byte gets a placeholder token. Hugging Face
//! leaves the byte out of its word before merging, so a text that holds one is encoded again, word
//! by word.

use std::sync::OnceLock;

use serde_json::{Value, json};
use tokenizers::pipeline::{
    EncodeOptions, PipelineToken, PipelineTokenizer, PreTokenizer, Segment, SpecialSegmentIterator,
    normalize_all,
};

use crate::Result;
use crate::encoder::{build, failure};

pub(crate) struct MissingBytes {
    /// That of the first placeholder. All ids of the tokenizer's own are below it.
    pub first_id: u32,
    /// The character that spells each byte in the vocabulary, if the vocabulary has it.
    spellings: Vec<Option<char>>,
    /// The definition of the model alone, which takes a word in that spelling.
    definition: String,
    model: OnceLock<Result<PipelineTokenizer, String>>,
}

/// GPT-2's alphabet: a visible byte stands for itself, and the others follow from U+0100 on.
fn alphabet() -> impl Iterator<Item = (u8, char)> {
    let mut others = '\u{100}'..;
    (0..=u8::MAX).filter_map(move |byte| match byte {
        b'!'..=b'~' | 0xa1..=0xac | 0xae.. => Some((byte, byte.into())),
        _ => Some((byte, others.next()?)),
    })
}

impl MissingBytes {
    /// Adds the placeholders that the definition needs. `splitter` is the JSON of its pre-tokenizer.
    pub fn fill_in(definition: &mut Value, splitter: &str) -> Option<Self> {
        let model = &definition["model"];
        let vocabulary =
            model["vocab"].as_object().filter(|_| splitter.contains("\"ByteLevel\""))?;
        let is_known = |character: &char| vocabulary.contains_key(&character.to_string());
        let is_in_utf8 = |byte: u8| !matches!(byte, 0xc0 | 0xc1 | 0xf5..);
        let missing: Vec<_> =
            alphabet().filter(|(byte, it)| is_in_utf8(*byte) && !is_known(it)).collect();
        if missing.is_empty() || !model["unk_token"].is_null() {
            return None;
        }
        let spellings = alphabet().map(|(_, character)| Some(character).filter(is_known)).collect();
        let added = definition["added_tokens"].as_array().into_iter().flatten().map(|it| &it["id"]);
        let first_id = vocabulary.values().chain(added).filter_map(Value::as_u64).max()? as u32 + 1;
        let alone = json!({"version": "1.0", "added_tokens": [], "model": model}).to_string();
        for (id, (_, character)) in (first_id..).zip(missing) {
            definition["model"]["vocab"][character.to_string()] = id.into();
        }
        Some(Self { first_id, spellings, definition: alone, model: OnceLock::new() })
    }

    pub fn occur_in(&self, ids: &[u32]) -> bool {
        ids.iter().fold(0, |largest, &id| largest.max(id)) >= self.first_id
    }

    pub fn encode_without(
        &self,
        tokenizer: &PipelineTokenizer,
        text: &str,
        options: &EncodeOptions,
        out: &mut Vec<PipelineToken>,
    ) -> Result<()> {
        let load = || build(serde_json::from_str(&self.definition).map_err(|it| it.to_string())?);
        let model = self.model.get_or_init(load).as_ref().map_err(failure)?;
        let (added, as_text) = (tokenizer.get_added_vocabulary(), options.encode_special_tokens);
        let (mut scratch, mut words) = (Default::default(), Vec::new());
        for segment in SpecialSegmentIterator::new(text, added, false, as_text) {
            let normalized = match segment {
                Segment::SpecialToken(id) => {
                    out.push(id.into());
                    continue;
                }
                Segment::Text { text, input_offset } => {
                    normalize_all(tokenizer.get_normalizers(), text, input_offset)
                        .map_err(failure)?
                }
            };
            for segment in SpecialSegmentIterator::new(&normalized, added, true, as_text) {
                match segment {
                    Segment::SpecialToken(id) => out.push(id.into()),
                    Segment::Text { text, .. } => {
                        words.clear();
                        let splitter = tokenizer.get_pre_tokenizer();
                        splitter.pre_tokenize(text, &mut scratch, &mut words).map_err(failure)?;
                        for word in &words {
                            let bytes = text[word.range()].bytes();
                            let spelled = String::from_iter(
                                bytes.filter_map(|it| self.spellings[usize::from(it)]),
                            );
                            model.encode_into(&spelled, options, out).map_err(failure)?;
                        }
                    }
                }
            }
        }
        Ok(())
    }
}
