//! The folders that the environment gives a user's caches.

use std::env::{home_dir, var_os};
use std::path::PathBuf;

/// The path in a variable that is set. No shell has expanded a `~` that comes from a settings file.
pub fn path_variable(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(var_os(name).filter(|value| !value.is_empty())?);
    let below_home = path.strip_prefix("~").ok().and_then(|rest| Some(home_dir()?.join(rest)));
    below_home.or(Some(path))
}

pub fn caches() -> Option<PathBuf> {
    path_variable("XDG_CACHE_HOME").or_else(|| Some(home_dir()?.join(".cache")))
}

pub fn hugging_face() -> Option<PathBuf> {
    path_variable("HF_HOME").or_else(|| Some(caches()?.join("huggingface")))
}
