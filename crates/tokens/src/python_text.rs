//! Values as Python prints them and as its `json.dumps` writes them. Chat templates are written for
//! Jinja in Python, so a model has seen tool calls in that spelling.

use std::fmt::Write;

use minijinja::value::{Kwargs, Value, ValueKind};
use minijinja::{Error, ErrorKind};

fn float(value: f64, out: &mut String) {
    let text = format!("{value:?}");
    match text
        .split_once('e')
        .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)))
    {
        Some((digits, power)) => _ = write!(out, "{digits}e{power:+03}"),
        None => out.push_str(&text),
    }
}

fn is_float(value: &Value) -> bool {
    value.is_number() && !value.is_integer()
}

fn pairs(map: &Value) -> Vec<(Value, Value)> {
    let keys = map.try_iter().into_iter().flatten();
    keys.map(|key| (key.clone(), map.get_item(&key).unwrap_or_default())).collect()
}

/// Python's `str`.
pub fn printed(value: &Value) -> String {
    let mut out = String::new();
    match value.as_str() {
        Some(text) => out.push_str(text),
        None => represent(value, &mut out),
    }
    out
}

/// Python's `repr`.
fn represent(value: &Value, out: &mut String) {
    match value.kind() {
        ValueKind::None => out.push_str("None"),
        ValueKind::Bool => out.push_str(if value.is_true() { "True" } else { "False" }),
        ValueKind::Number if is_float(value) => {
            float(value.clone().try_into().unwrap_or(f64::NAN), out)
        }
        ValueKind::String => {
            let text = value.as_str().unwrap_or_default();
            let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
            out.push(quote);
            for character in text.chars() {
                match character {
                    '\\' | '\n' | '\r' | '\t' => out.extend(character.escape_default()),
                    '\0'..='\x1f' | '\x7f'..='\u{a0}' => {
                        _ = write!(out, "\\x{:02x}", u32::from(character))
                    }
                    _ if character == quote => out.extend(['\\', quote]),
                    _ => out.push(character),
                }
            }
            out.push(quote);
        }
        ValueKind::Seq => {
            out.push('[');
            for (at, item) in value.try_iter().into_iter().flatten().enumerate() {
                out.push_str(if at > 0 { ", " } else { "" });
                represent(&item, out);
            }
            out.push(']');
        }
        ValueKind::Map => {
            out.push('{');
            for (at, (key, item)) in pairs(value).iter().enumerate() {
                out.push_str(if at > 0 { ", " } else { "" });
                represent(key, out);
                out.push_str(": ");
                represent(item, out);
            }
            out.push('}');
        }
        _ => _ = write!(out, "{value}"),
    }
}

struct Dump {
    indent: Option<usize>,
    /// Between items, and after a key.
    separators: (String, String),
    sort_keys: bool,
    ensure_ascii: bool,
    out: String,
}

/// The `tojson` filter of transformers.
pub fn tojson(value: &Value, options: Kwargs) -> Result<String, Error> {
    let flag = |name| options.get::<Option<bool>>(name).map(Option::unwrap_or_default);
    let indent: Option<usize> = options.get("indent")?;
    let separators = match options.get::<Option<Vec<String>>>("separators")?.as_deref() {
        Some([item, key]) => (item.clone(), key.clone()),
        _ => (if indent.is_some() { "," } else { ", " }.into(), ": ".into()),
    };
    let (sort_keys, ensure_ascii) = (flag("sort_keys")?, flag("ensure_ascii")?);
    let mut dump = Dump { indent, separators, sort_keys, ensure_ascii, out: String::new() };
    dump.value(value, 0).map(|()| dump.out)
}

impl Dump {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        let entries: Vec<_> = match value.kind() {
            ValueKind::Map => {
                let mut pairs = pairs(value);
                if self.sort_keys {
                    pairs.sort_by(|a, b| a.0.cmp(&b.0));
                }
                pairs.into_iter().map(|(key, item)| (Some(key), item)).collect()
            }
            ValueKind::Seq | ValueKind::Iterable => {
                value.try_iter()?.map(|item| (None, item)).collect()
            }
            ValueKind::Undefined => return Err(Error::from(ErrorKind::UndefinedError)),
            _ => return self.scalar(value),
        };
        let (open, close) = if value.kind() == ValueKind::Map { ('{', '}') } else { ('[', ']') };
        self.out.push(open);
        for (at, (key, item)) in entries.iter().enumerate() {
            self.out.push_str(if at > 0 { &self.separators.0 } else { "" });
            self.new_line(depth + 1);
            if let Some(key) = key {
                self.scalar(&key.to_string().into())?;
                self.out.push_str(&self.separators.1);
            }
            self.value(item, depth + 1)?;
        }
        if !entries.is_empty() {
            self.new_line(depth);
        }
        self.out.push(close);
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = self.indent {
            self.out.push('\n');
            self.out.extend(std::iter::repeat_n(' ', indent * depth));
        }
    }

    fn scalar(&mut self, value: &Value) -> Result<(), Error> {
        if is_float(value) {
            float(value.clone().try_into()?, &mut self.out);
            return Ok(());
        }
        let json = serde_json::to_string(value);
        let json =
            json.map_err(|error| Error::new(ErrorKind::BadSerialization, error.to_string()))?;
        for character in json.chars() {
            match self.ensure_ascii && !character.is_ascii() {
                true => character
                    .encode_utf16(&mut [0; 2])
                    .iter()
                    .for_each(|it| _ = write!(self.out, "\\u{it:04x}")),
                false => self.out.push(character),
            }
        }
        Ok(())
    }
}
