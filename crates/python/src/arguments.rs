//! How Python spells the settings that messages name.

use serde_json::json;
use shardmill::{Error, Setting};

pub fn argument(setting: &Setting) -> String {
    match setting {
        Setting::Append => "append=True",
        Setting::Bos => "bos=",
        Setting::ChatColumn => "column=",
        Setting::Comment => "comment=",
        Setting::Decimal(None) => "decimal=",
        Setting::Decimal(Some(mark)) => return format!("decimal=\"{mark}\""),
        Setting::Delimiter => "delimiter=",
        Setting::DeltaVersion(None) => "version= of read_delta",
        Setting::DeltaVersion(Some(version)) => return format!("version={version} of read_delta"),
        Setting::DropNulls => "nulls=\"drop\"",
        Setting::Encoding(None) => "encoding",
        Setting::Encoding(Some((column, name))) => {
            return format!("encodings={{{}: \"{name}\"}}", json!(column));
        }
        Setting::Eos => "eos=",
        Setting::Escape => "escape=",
        Setting::EscapeFormulas => "escape_formulas=True",
        Setting::Executor => "executor=",
        Setting::Field(None) => "field= of read_jsonl",
        Setting::Field(Some(key)) => return format!("field={} of read_jsonl", json!(key)),
        Setting::FileColumn => "file_column=",
        Setting::Fill(column) => return format!("fill={{{}: VALUE}}", json!(column)),
        Setting::ForbidNulls => "nulls=\"error\"",
        Setting::ImageColumn => "column=",
        Setting::Indexed => "indexed()",
        Setting::IndexPath => "path= of indexed()",
        Setting::InferAll => "infer_all=True",
        Setting::InputFormat(None) => "format=",
        Setting::InputFormat(Some(name)) => return format!("format=\"{name}\""),
        Setting::JsonColumn(column) => return format!("schema={{{}: \"json\"}}", json!(column)),
        Setting::KeepBlankRows => "keep_blank_rows=True",
        Setting::KeepNulls => "nulls=\"keep\"",
        Setting::MaxFileSize => "max_file_size=",
        Setting::Memory(None) => "memory=",
        Setting::Memory(Some(size)) => return format!("memory=\"{size}MiB\""),
        Setting::NaturalOrder => "natural_order=True",
        Setting::NoEos => "eos=False",
        Setting::NoHeader => "header=False",
        Setting::NoQuote => "quote=None",
        Setting::NullValue => "null_values=",
        // Each of Python's writers names its format, so no message asks for one.
        Setting::OutputFormat => "--to",
        Setting::Overwrite => "overwrite=True",
        Setting::Pad => "pad=",
        Setting::Part => "part=",
        Setting::Quote => "quote=",
        Setting::Resume => "resume=True",
        Setting::Schema => "schema=",
        Setting::ScratchDir => "scratch_dir=",
        Setting::Select => "columns=",
        Setting::ShardSize => "shard_size=",
        Setting::SkipBadRows => "bad_rows=\"skip\"",
        Setting::SkipLines => "skip_lines=",
        Setting::Template => "template=",
        Setting::TextColumn => "column=",
        Setting::TextEncoding => "text_encoding=",
        Setting::Threads => "threads=",
        Setting::Tokenize => "tokenize()",
        Setting::TokenizeChat => "tokenize_chat()",
        Setting::TokenType(name) => return format!("dtype=\"{name}\""),
        Setting::Version => "version=",
        Setting::Where(condition) => return format!("filter({})", json!(condition)),
    }
    .into()
}

/// Words an error for a writer that has its own way to overwrite, such as `exist_ok=True`.
pub fn with_overwrite(error: Error, overwrite: &str) -> Error {
    let spell = |setting: &Setting| match setting {
        Setting::Overwrite => overwrite.to_owned(),
        other => argument(other),
    };
    error.map_message(|message| message.worded(spell).into())
}
