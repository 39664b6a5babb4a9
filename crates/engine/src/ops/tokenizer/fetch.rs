//! Finds a tokenizer's files: in a folder, at a URL, on the Hub, or in Hugging Face's own cache.

use std::path::{Path, PathBuf};

use futures::future::try_join_all;
use serde_json::{Value, json};
use shardmill_store::user_folders::{hugging_face, path_variable};
use shardmill_store::{self as store, Location, Options};

use crate::exec::wait;
use crate::{Error, ErrorKind, Monitor, Result, message};

const DEFINITION: &str = "tokenizer.json";
const TEMPLATE: &str = "chat_template.jinja";
/// In the order in which they count.
const SETTINGS: [&str; 4] =
    [TEMPLATE, "tokenizer_config.json", "special_tokens_map.json", "config.json"];
/// The largest published ones take a sixth of this.
const LARGEST_FILE: u64 = 256 << 20;

/// The text of the `tokenizer.json`, and the files beside it.
type Fetched = (String, Vec<Value>);

fn is_model_name(source: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|it: char| it.is_ascii_alphanumeric())
            && part.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
    };
    let path = Path::new(source);
    source.splitn(2, '/').all(is_part) && !source.ends_with(".json") && !path.exists()
}

pub(super) fn fetch(source: &str, options: &Options, monitor: &dyn Monitor) -> Result<Fetched> {
    if !is_model_name(source) {
        let place = Location::parse(source, options)?;
        let is_file = place.local_path().map_or(place.name().ends_with(".json"), Path::is_file);
        let folder = if is_file { place.parent() } else { Some(place.clone()) };
        // The files beside one of another name may be another tokenizer's.
        let folder = folder.filter(|_| !is_file || place.name() == DEFINITION);
        return read(if is_file { place } else { place.join(DEFINITION) }, folder, monitor);
    }
    let in_folder = |folder: Location| read(folder.join(DEFINITION), Some(folder), monitor);
    let cached = cached(source).and_then(|folder| Location::parse(folder.to_str()?, options).ok());
    let is_offline = std::env::var("HF_HUB_OFFLINE")
        .is_ok_and(|it| ["1", "on", "true", "yes"].contains(&&*it.to_lowercase()));
    match cached {
        Some(folder) if is_offline => in_folder(folder),
        None if is_offline => Err(Error::new(
            ErrorKind::NotFound,
            format!(
                "{source} is not a file and not in the Hugging Face cache, and HF_HUB_OFFLINE is \
                 set; name a tokenizer.json, or unset it"
            ),
        )),
        Some(folder) => in_folder(Location::of_model(source)?.with_attempts(2)).or_else(|error| {
            if error.kind() == ErrorKind::Interrupted {
                return Err(error);
            }
            monitor
                .warn(message!["the Hub did not give {source}, so its copy in {folder} is used"]);
            in_folder(folder)
        }),
        None => in_folder(Location::of_model(source)?).map_err(|error| {
            error.noting(format!(
                "There is no file or folder {source}, so it was taken for a model on the Hub"
            ))
        }),
    }
}

/// The folder in which `huggingface_hub` keeps the model's main branch.
fn cached(model: &str) -> Option<PathBuf> {
    let hub = path_variable("HF_HUB_CACHE").or_else(|| Some(hugging_face()?.join("hub")))?;
    let folder = hub.join(format!("models--{}", model.replace('/', "--")));
    let commit = std::fs::read_to_string(folder.join("refs/main")).ok()?;
    Some(folder.join("snapshots").join(commit.trim())).filter(|it| it.join(DEFINITION).is_file())
}

async fn text_of(file: Location, is_needed: bool) -> Result<Option<String>> {
    if file
        .local_path()
        .and_then(|path| path.metadata().ok())
        .is_some_and(|it| it.len() > LARGEST_FILE)
    {
        return Err(Error::usage(format!(
            "{file} is over 256 MiB, and so is no file of a tokenizer; name one"
        )));
    }
    let bytes = match file.read().await {
        Err(error) if error.kind() == store::ErrorKind::NotFound && is_needed => {
            let remedy =
                format!("name a {DEFINITION}, a folder that holds one, or a model on the Hub");
            return Err(Error::new(ErrorKind::NotFound, format!("there is no {file}; {remedy}")));
        }
        // S3 denies a missing file to those who may not list.
        Err(error)
            if !is_needed
                && matches!(
                    error.kind(),
                    store::ErrorKind::NotFound | store::ErrorKind::Denied
                ) =>
        {
            return Ok(None);
        }
        read => read?.0,
    };
    let encoding = encoding_rs::Encoding::for_bom(&bytes).unwrap_or((encoding_rs::UTF_8, 0));
    let text = encoding.0.decode_without_bom_handling_and_without_replacement(&bytes[encoding.1..]);
    let text =
        text.ok_or_else(|| Error::usage(format!("{file} is not UTF-8 text; save it as that")))?;
    Ok(Some(text.into_owned()))
}

/// The text of a chat template's file.
pub fn read_template(path: &str, options: &Options, monitor: &dyn Monitor) -> Result<String> {
    let text = wait(monitor, text_of(Location::parse(path, options)?, false))??;
    let is_template = |text: &String| serde_json::from_str::<Value>(text).is_err();
    text.filter(is_template).ok_or_else(|| {
        Error::usage(format!("{path} is missing or holds JSON; name a file of Jinja text"))
    })
}

fn read(definition: Location, folder: Option<Location>, monitor: &dyn Monitor) -> Result<Fetched> {
    let beside =
        Vec::from_iter(folder.iter().flat_map(|folder| SETTINGS.map(|name| folder.join(name))));
    let others = try_join_all(beside.iter().map(|file| text_of(file.clone(), false)));
    let (definition, others) =
        wait(monitor, futures::future::join(text_of(definition, true), others))?;
    let definition = definition?.unwrap_or_default();
    let parse = |(file, text): (&Location, Option<String>)| match text {
        None => Ok(Value::Null),
        Some(text) if file.name() == TEMPLATE => Ok(json!({ "chat_template": text })),
        Some(text) => serde_json::from_str(&text)
            // Python writes `Infinity` into some models' files, and JSON has no such number.
            .or_else(
                |error| if file.name() == "config.json" { Ok(Value::Null) } else { Err(error) },
            )
            .map_err(|error| {
                Error::usage(format!("{file} is not JSON ({error}); download it again"))
            }),
    };
    Ok((definition, beside.iter().zip(others?).map(parse).collect::<Result<_>>()?))
}
