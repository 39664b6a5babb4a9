//! Hands out a location's options by any of their spellings, and refuses those that nobody takes.

use std::collections::BTreeMap;

use url::Url;

use crate::Options;
use crate::error::{Attempt, Fault};

/// Values can be secrets, so errors quote names only.
pub(crate) struct Settings(BTreeMap<String, String>);

impl Settings {
    /// Names ignore case, so that those of environment variables work too. Empty means unset.
    pub(crate) fn new(options: &Options) -> Self {
        let mut values = BTreeMap::new();
        for (name, value) in options.iter().filter(|(_, value)| !value.trim().is_empty()) {
            values.insert(
                name.trim().to_ascii_lowercase().replace('-', "_"),
                value.trim().to_owned(),
            );
        }
        Self(values)
    }

    /// The first of `names` that is set.
    pub(crate) fn take(&mut self, names: &[&str]) -> Option<String> {
        let values: Vec<_> = names.iter().filter_map(|name| self.0.remove(*name)).collect();
        values.into_iter().next()
    }

    pub(crate) fn flag(&mut self, names: &[&str]) -> Attempt<Option<bool>> {
        let Some(value) = self.take(names) else { return Ok(None) };
        let wrong =
            || Fault::invalid(format!("the storage option {} must be true or false", names[0]));
        truth(&value).map(Some).ok_or_else(wrong)
    }

    pub(crate) fn anonymous(&mut self) -> Attempt<bool> {
        let names = [
            "anonymous",
            "anon",
            "skip_signature",
            "aws_skip_signature",
            "azure_skip_signature",
            "google_skip_signature",
        ];
        Ok(self.flag(&names)?.unwrap_or(false))
    }

    /// Everything not yet taken, each name read by `key`. `usual` lists names to suggest.
    pub(crate) fn rest<K>(
        self,
        usual: &str,
        key: impl Fn(&str) -> Option<K>,
    ) -> Attempt<Vec<(K, String)>> {
        let read = |(name, value): (String, String)| match key(&name) {
            Some(key) => Ok((key, value)),
            None => Err(Fault::invalid(format!(
                "\"{name}\" is not an option of this store; the usual ones are {usual}"
            ))),
        };
        self.0.into_iter().map(read).collect()
    }

    pub(crate) fn finish(self, usual: &str) -> Attempt<()> {
        self.rest(usual, |_| None::<()>).map(drop)
    }
}

/// The first of the environment variables `names` that is set and not empty.
pub(crate) fn env(names: &[&str]) -> Option<String> {
    let values = names.iter().filter_map(|name| std::env::var(name).ok());
    values.map(|value| value.trim().to_owned()).find(|value| !value.is_empty())
}

pub(crate) fn env_flag(name: &str) -> bool {
    env(&[name]).and_then(|value| truth(&value)).unwrap_or(false)
}

/// The environment variables that start with `prefix` and that `key` knows in lower case.
pub(crate) fn env_keys<K>(prefix: &str, key: impl Fn(&str) -> Option<K>) -> Vec<(K, String)> {
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let read = |name: String| Some((key(&name.to_ascii_lowercase())?, env(&[&name])?));
    names.filter(|name| name.starts_with(prefix)).filter_map(read).collect()
}

/// A server's address without a trailing slash. One without a scheme is taken to be HTTPS.
pub(crate) fn endpoint(text: &str) -> Attempt<String> {
    let text = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
    let is_plain =
        |url: &Url| url.username().is_empty() && url.password().is_none() && url.query().is_none();
    match Url::parse(&text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") && is_plain(&url) => {
            header_safe("endpoint", url.as_str().trim_end_matches('/').to_owned())
        }
        _ => Err(Fault::invalid(
            "the endpoint is not a plain web address; write it as https://HOST[:PORT]",
        )),
    }
}

/// object_store panics on a value that cannot go into a header.
pub(crate) fn header_safe(what: &str, value: String) -> Attempt<String> {
    if value.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Ok(value);
    }
    Err(Fault::invalid(format!(
        "the {what} holds a space, a line break or an accent; check how it was copied"
    )))
}

/// The name of a bucket, container, account or region, which becomes part of an address.
pub(crate) fn label(what: &str, name: &str) -> Attempt<String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.$".contains(c);
    if name.contains(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(allowed) {
        return Ok(name.to_owned());
    }
    Err(Fault::invalid(format!(
        "the {what} is missing or misspelt; use letters, digits, dots and hyphens"
    )))
}

pub(crate) fn truth(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "1" | "yes" | "on" => Some(true),
        "false" | "0" | "no" | "off" => Some(false),
        _ => None,
    }
}
