//! A chat template, rendered as transformers renders it.

use std::collections::BTreeMap;
use std::ops::Range;

use minijinja::{Environment, Error, ErrorKind, Value, context};
use shardmill_message::{Setting, message};

use crate::python_text::{printed, tojson};
use crate::{Result, TokenError};

const NAME: &str = "template";
/// Unicode sets these two aside for a program's own use, and no text holds them.
const OPENING: char = '\u{fdd0}';
const CLOSING: char = '\u{fdd1}';
/// The steps of one rendering, which end a template that loops for ever.
const MOST_STEPS: u64 = 100_000_000;

pub struct Template {
    environment: Environment<'static>,
    /// Whether it marks the assistant's text with `{% generation %}`.
    has_marks: bool,
    pub(crate) eos_token: String,
}

impl Template {
    /// `now` formats the time for `strftime_now`.
    pub fn new(
        source: &str,
        tokens: BTreeMap<String, String>,
        now: impl Fn(&str) -> String + Send + Sync + 'static,
    ) -> Result<Self> {
        let tag = regex::Regex::new(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")
            .map_err(TokenError::new)?;
        let as_filter = |found: &regex::Captures| {
            let word = if found.get(2).is_some() { "endfilter" } else { "filter generation" };
            format!("{}{word}{}", &found[1], &found[3])
        };
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment.set_fuel(Some(MOST_STEPS));
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.set_formatter(|out, _, value| Ok(out.write_str(&printed(value))?));
        environment.add_filter("string", |value: &Value| printed(value));
        environment.add_filter("tojson", tojson);
        environment.add_filter("generation", |text: &str| format!("{OPENING}{text}{CLOSING}"));
        environment.add_function("strftime_now", move |format: &str| now(format));
        environment.add_function("raise_exception", |cause: String| {
            Err::<(), _>(Error::new(ErrorKind::InvalidOperation, cause))
        });
        let eos_token = tokens.get("eos_token").cloned().unwrap_or_default();
        tokens.into_iter().for_each(|(name, token)| environment.add_global(name, token));
        let plain = tag.replace_all(source, as_filter).replace("\r\n", "\n").replace('\r', "\n");
        environment.add_template_owned(NAME, plain).map_err(|error| {
            TokenError::new(message![
                "the chat template cannot be read ({error}); pass another as ",
                Setting::Template
            ])
        })?;
        Ok(Self { environment, has_marks: tag.is_match(source), eos_token })
    }

    pub(crate) fn render(
        &self,
        messages: &[Value],
        tools: &Value,
        is_prompt: bool,
    ) -> Result<String> {
        let messages = Value::from(messages.to_vec());
        let names =
            context! { messages, tools, documents => (), add_generation_prompt => is_prompt };
        self.environment.get_template(NAME).and_then(|template| template.render(names)).map_err(|error| {
            TokenError::new(format!("the chat template fails on this conversation ({error}); mend it or filter it out, or use a template that expects such messages"))
        })
    }

    /// The text without its marks, and what they enclosed. `None` if the template has none.
    pub(crate) fn marked_spans(&self, text: &str) -> Option<Result<(String, Vec<Range<usize>>)>> {
        let (mut plain, mut spans, mut start) = (String::new(), Vec::new(), None);
        for part in text.split_inclusive([OPENING, CLOSING]).filter(|_| self.has_marks) {
            plain.push_str(part.trim_end_matches([OPENING, CLOSING]));
            match (part.chars().next_back(), start) {
                (Some(OPENING), None) => start = Some(plain.len()),
                (Some(CLOSING), Some(from)) => {
                    spans.extend(start.take().map(|_| from..plain.len()))
                }
                (Some(OPENING | CLOSING), _) => {
                    return Some(Err(TokenError::new(
                        "it holds U+FDD0 or U+FDD1, which are no characters; remove them",
                    )));
                }
                _ => {}
            }
        }
        self.has_marks.then_some(Ok((plain, spans)))
    }
}
