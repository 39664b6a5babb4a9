//! How the command spells the settings that messages name.

use shardmill::Setting;

pub fn flag(setting: &Setting) -> String {
    match setting {
        Setting::Append => "--append",
        Setting::Bos => "--bos",
        Setting::ChatColumn => "--chat-column",
        Setting::Comment => "--comment",
        Setting::Decimal(None) => "--decimal",
        Setting::Decimal(Some(mark)) => return format!("--decimal \"{mark}\""),
        Setting::Delimiter => "--delimiter",
        Setting::DeltaVersion(None) => "--delta-version",
        Setting::DeltaVersion(Some(version)) => return format!("--delta-version {version}"),
        Setting::DropNulls => "--nulls drop",
        Setting::Encoding(None) => "--encoding",
        Setting::Encoding(Some((column, name))) => {
            return with("--encoding", &format!("{column}={name}"));
        }
        Setting::Eos => "--eos",
        Setting::Escape => "--escape",
        Setting::EscapeFormulas => "--escape-formulas",
        Setting::Executor => "--executor",
        Setting::Field(None) => "--field",
        Setting::Field(Some(key)) => return with("--field", key),
        Setting::FileColumn => "--file-column",
        Setting::Fill(column) => return with("--fill", &format!("{column}=VALUE")),
        Setting::ForbidNulls => "--nulls error",
        Setting::ImageColumn => "--resize",
        Setting::Indexed => "shardmill index",
        Setting::IndexPath => "-o or --index",
        Setting::InferAll => "--infer-all",
        Setting::InputFormat(None) => "--from",
        Setting::InputFormat(Some(name)) => return format!("--from {name}"),
        Setting::JsonColumn(column) => return with("--schema", &format!("{column}=json")),
        Setting::KeepBlankRows => "--keep-blank-rows",
        Setting::KeepNulls => "--nulls keep",
        Setting::MaxFileSize => "--max-file-size",
        Setting::Memory(None) => "--memory",
        Setting::Memory(Some(size)) => return format!("--memory {size}MiB"),
        Setting::NaturalOrder => "--natural-order",
        Setting::NoEos => "--no-eos",
        Setting::NoHeader => "--no-header",
        Setting::NoQuote => "--quote none",
        Setting::NullValue => "--null-value",
        Setting::OutputFormat => "--to",
        Setting::Overwrite => "--overwrite",
        Setting::Pad => "--pad",
        Setting::Part => "--part",
        Setting::Quote => "--quote",
        Setting::Resume => "--resume",
        Setting::Schema => "--schema",
        Setting::ScratchDir => "--scratch-dir",
        Setting::Select => "--select",
        Setting::ShardSize => "--shard-size",
        Setting::SkipBadRows => "--bad-rows skip",
        Setting::SkipLines => "--skip-lines",
        Setting::Template => "--chat-template",
        Setting::TextColumn => "--text-column",
        Setting::TextEncoding => "--text-encoding",
        Setting::Threads => "--threads",
        Setting::Tokenize => "--tokenize",
        Setting::TokenizeChat => "--chat-column",
        Setting::TokenType(name) => return with("--token-type", name),
        Setting::Where(condition) => return with("--where", condition),
        // Only Python has functions to give a version.
        Setting::Version => "version=",
    }
    .into()
}

/// Quotes a value that a shell would not take as it is.
fn with(flag: &str, value: &str) -> String {
    match value.chars().all(|it| it.is_alphanumeric() || "=._-".contains(it)) {
        true => format!("{flag} {value}"),
        false => format!("{flag} '{}'", value.replace('\'', r"'\''")),
    }
}
