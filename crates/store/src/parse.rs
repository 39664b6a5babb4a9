//! Turns what a user typed into a place.

use std::path::{Component, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str};

use crate::error::{Attempt, Fault};
use crate::place::Place;
use crate::remote::backend::Backend;
use crate::remote::{Address, Remote};
use crate::settings::Settings;
use crate::web::Web;
use crate::web::hub::Hub;
use crate::{Options, cloud};

/// What is percent-encoded in a part of a URL, and in a path.
pub(crate) const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
pub(crate) const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED.remove(b'/');

const SCHEMES: [&str; 14] = [
    "s3", "s3a", "s3n", "gs", "gcs", "az", "azure", "azure-dl", "abfs", "abfss", "wasbs", "hf",
    "http", "https",
];

pub(crate) fn place(url: &str, options: &Options) -> Attempt<Place> {
    match split(url)? {
        Typed::Path(path) => Ok(Place::Local(path)),
        Typed::Url(address) => {
            let backend = backend(&address.root, Settings::new(options))?;
            Ok(Place::Remote(Remote::new(address, backend)))
        }
    }
}

pub(crate) fn model(name: &str) -> Attempt<Place> {
    let address = Address { root: format!("hf://{name}"), key: String::new(), query: None };
    let hub = Hub::open(name, Settings::new(&Options::new()))?;
    Ok(Place::Remote(Remote::new(address, Box::new(hub))))
}

fn backend(root: &str, settings: Settings) -> Attempt<Box<dyn Backend>> {
    if let Some(volume) = root.strip_prefix("dbfs:/Volumes/") {
        return Ok(Box::new(cloud::databricks::open(volume, settings)?));
    }
    Ok(match scheme(root).unwrap_or_default() {
        ("s3" | "s3a" | "s3n", bucket) => Box::new(cloud::s3::open(bucket, settings)?),
        ("gs" | "gcs", bucket) => Box::new(cloud::gcs::open(bucket, settings)?),
        ("az" | "azure" | "azure-dl" | "abfs" | "abfss" | "wasbs", container) => {
            Box::new(cloud::azure::open(container, settings)?)
        }
        ("hf", dataset) => Box::new(Hub::open(dataset, settings)?),
        ("http" | "https", _) => Box::new(Web::open(root, settings)?),
        (scheme, _) => {
            return Err(Fault::invalid(format!(
                "{scheme}:// is not a known store; use a path, s3://, gs://, az://, abfss://, \
                 dbfs:/Volumes/, hf:// or https://"
            )));
        }
    })
}

/// `url` on the store of `known`, if that is where it points.
pub(crate) fn beside(known: &Place, url: &str) -> Option<Place> {
    match (known, split(url).ok()?) {
        (Place::Local(_), Typed::Path(path)) => Some(Place::Local(path)),
        (Place::Remote(remote), Typed::Url(address)) => remote.beside(address).map(Place::Remote),
        _ => None,
    }
}

/// `url` without the password and query that it may hold.
pub(crate) fn shown(url: &str) -> String {
    let Some((scheme, rest)) = scheme(url) else { return url.to_owned() };
    // A secret key may hold slashes, so it ends only at the last `@`.
    let has_login =
        !is_web(scheme) && rest.split('/').next().is_some_and(|name| name.contains(':'));
    let rest = rest.rsplit_once('@').filter(|_| has_login).map_or(rest, |(_, rest)| rest);
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let (web, end) = (is_web(scheme), |mark| path.find(mark).unwrap_or(path.len()));
    // In Azure's `container@account` the part before the `@` is no secret.
    let host = match authority.rsplit_once('@') {
        Some((_, host)) if web => host,
        _ => authority,
    };
    let path = if web || is_signed(path) { &path[..end('?')] } else { path };
    format!("{scheme}://{host}{path}")
}

enum Typed {
    Path(PathBuf),
    Url(Address),
}

fn split(url: &str) -> Attempt<Typed> {
    if let Some(path) = strip_prefix(url, "file:/") {
        return file_url(path).map(Typed::Path);
    }
    if let Some(path) = strip_prefix(url, "dbfs:/") {
        return match path.trim_start_matches('/').splitn(5, '/').collect::<Vec<_>>()[..] {
            ["Volumes", catalog, schema, volume, ref key @ ..] if !volume.is_empty() => {
                bucket(format!("dbfs:/Volumes/{catalog}/{schema}/{volume}"), &key.concat())
            }
            _ => Err(Fault::invalid(
                "only volumes are supported; write dbfs:/Volumes/CATALOG/SCHEMA/VOLUME/PATH",
            )),
        };
    }
    let Some((scheme, rest)) = scheme(url) else { return path(url).map(Typed::Path) };
    let scheme = scheme.to_ascii_lowercase();
    if is_web(&scheme) {
        let rest = rest.split('#').next().unwrap_or(rest);
        let (rest, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
        let (host, key) = rest.split_once('/').unwrap_or((rest, ""));
        let (root, key) = (format!("{scheme}://{host}"), key.to_owned());
        return Ok(Typed::Url(Address { root, key, query: Some(query.to_owned()) }));
    }
    let length =
        if scheme == "hf" { dataset_length(rest)? } else { rest.find('/').unwrap_or(rest.len()) };
    let (name, key) = rest.split_at(length);
    if name.contains(':') || is_signed(rest) {
        return Err(Fault::invalid(
            "credentials cannot be part of this URL; pass them as storage options",
        ));
    }
    bucket(format!("{scheme}://{name}"), key)
}

/// Python's `Path` and a slip of the finger both leave a URL with one slash.
fn path(text: &str) -> Attempt<PathBuf> {
    match text.split_once(":/") {
        Some((scheme, rest)) if SCHEMES.contains(&&*scheme.to_ascii_lowercase()) => {
            let url = shown(&format!("{scheme}://{rest}"));
            Err(Fault::invalid(format!(
                "a URL has two slashes; write {url}, or start a local path with ./"
            )))
        }
        _ => absolute(text),
    }
}

fn bucket(root: String, key: &str) -> Attempt<Typed> {
    let key = key.strip_prefix('/').unwrap_or(key).trim_end_matches('/');
    if key.starts_with('/') || object_store::path::Path::parse(key).is_err() {
        return Err(Fault::invalid(
            "the path holds `//`, `.`, `..` or a control character; write it without",
        ));
    }
    Ok(Typed::Url(Address { root, key: key.to_owned(), query: None }))
}

/// The length of `datasets/ORG/REPO[@REVISION]` at the start of `rest`.
fn dataset_length(rest: &str) -> Attempt<usize> {
    let parts: Vec<_> = rest.split('/').collect();
    let count = match parts[..] {
        // The Hub's own references are the only revisions whose slashes need no escape.
        ["datasets", _, repo, "convert" | "pr", _, ..] if repo.ends_with("@refs") => 5,
        ["datasets", org, repo, ..] if !org.is_empty() && !repo.is_empty() => 3,
        _ => return Err(Fault::invalid("write it as hf://datasets/ORG/REPO[@REVISION]/PATH")),
    };
    Ok(parts[..count].join("/").len())
}

/// `rest` follows `file:/`. Hadoop and Spark write that one slash only.
fn file_url(rest: &str) -> Attempt<PathBuf> {
    let path = match rest.strip_prefix('/') {
        None => rest,
        Some(rest) => {
            rest.strip_prefix('/').or(rest.strip_prefix("localhost/")).ok_or_else(|| {
                Fault::invalid(
                    "a file URL holds an absolute path; write file:///PATH, or the path alone",
                )
            })?
        }
    };
    let decoded = percent_decode_str(path).decode_utf8().unwrap_or(path.into());
    absolute(&format!("/{decoded}"))
}

pub(crate) fn absolute(path: &str) -> Attempt<PathBuf> {
    if path.is_empty() {
        return Err(Fault::invalid("the path is empty; write . for the current folder"));
    }
    let path = match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => PathBuf::from(path),
    };
    let mut path: PathBuf = std::path::absolute(path)?.components().collect();
    // Such a path has no name or parent until the file system has been asked.
    if path.components().next_back() == Some(Component::ParentDir) {
        path = path.canonicalize()?;
    }
    match path.to_str() {
        Some(_) => Ok(path),
        None => {
            Err(Fault::invalid("the name of a folder above it is not UTF-8; rename that folder"))
        }
    }
}

fn scheme(url: &str) -> Option<(&str, &str)> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '+' | '-');
    url.split_once("://").filter(|(scheme, _)| !scheme.is_empty() && scheme.chars().all(allowed))
}

fn strip_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

/// A web server cannot be listed, and a `?` in its address is no wildcard.
pub fn is_web_address(input: &str) -> bool {
    input.split_once("://").is_some_and(|(scheme, _)| is_web(scheme))
}

fn is_web(scheme: &str) -> bool {
    scheme.eq_ignore_ascii_case("https") || scheme.eq_ignore_ascii_case("http")
}

/// A `?` is an ordinary character in a bucket, unless a signature follows it.
fn is_signed(path: &str) -> bool {
    let query = path.split_once('?').map_or("", |(_, query)| query);
    query.split('&').any(|pair| pair.starts_with("sig=") || pair.contains("Signature="))
}
