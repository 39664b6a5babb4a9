//! Points from a flag that other tools have to the one that does its work here.

use clap::Command;
use clap::error::{ContextKind, ContextValue, Error, ErrorKind};

/// Each flag, and the guesses at its name. Slips of the finger are left to clap.
const GUESSES: &[(&str, &[&str])] = &[
    ("where", &["filter", "query", "predicate", "condition"]),
    ("distinct", &["dedup", "dedupe", "deduplicate", "unique", "drop-duplicates"]),
    ("tokenize", &["tokenizer", "tokeniser", "tokenise", "model"]),
    ("pack", &["seq-len", "seq-length", "max-length", "concat-tokens", "block-size"]),
    ("select", &["columns", "column", "cols", "fields"]),
    ("with", &["with-columns", "add-column", "map"]),
    ("text-column", &["text-key", "text-field"]),
    ("chat-column", &["chat", "messages"]),
    ("to", &["format", "output-format"]),
    ("from", &["format", "input-format"]),
    ("output", &["out", "dest", "out-root", "output-dir"]),
    ("overwrite", &["force", "exist-ok"]),
    ("resume", &["continue"]),
    ("threads", &["workers", "num-workers", "jobs", "num-proc", "cpus"]),
    ("shard-size", &["size-limit", "max-shard-size"]),
    ("compression", &["codec"]),
    ("limit", &["max-rows", "head", "take"]),
    ("skip", &["offset"]),
    ("bad-rows", &["skip-errors", "ignore-errors", "on-bad-lines"]),
    ("delimiter", &["sep", "separator"]),
    ("scratch-dir", &["tmp-dir", "temp-dir", "tmpdir"]),
    ("anonymous", &["no-sign-request", "anon"]),
];

/// `command` is the subcommand that was run. clap's own tip goes by spelling, and would offer
/// `--fill` for `--filter`.
pub fn with_tip(mut error: Error, command: &Command) -> Error {
    let (ErrorKind::UnknownArgument, Some(ContextValue::String(typed))) =
        (error.kind(), error.get(ContextKind::InvalidArg))
    else {
        return error;
    };
    let guess = typed.trim_start_matches('-').replace('_', "-");
    let exists = |flag: &str| command.get_arguments().any(|it| it.get_long() == Some(flag));
    let meant = GUESSES.iter().filter(|(flag, guesses)| guesses.contains(&&*guess) && exists(flag));
    let meant = Vec::from_iter(meant.map(|(flag, _)| format!("--{flag}")));
    if !meant.is_empty() {
        error.insert(ContextKind::SuggestedArg, ContextValue::Strings(meant));
        // Both of these rest on clap's own tip.
        error.remove(ContextKind::Suggested);
        error.remove(ContextKind::Usage);
    }
    error
}
