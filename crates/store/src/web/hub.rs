//! Datasets and models on the Hugging Face Hub, for reading.

use std::ops::Range;

use async_trait::async_trait;
use percent_encoding::{percent_decode_str, utf8_percent_encode};
use serde::Deserialize;

use super::{Web, bearer, stat};
use crate::ErrorKind;
use crate::error::{Attempt, Fault};
use crate::parse::{ESCAPED, ESCAPED_IN_PATH};
use crate::remote::backend::{Abilities, Backend, Download, Head, Page};
use crate::reply::{self, header};
use crate::settings::{self, Settings, env};
use crate::user_folders::{hugging_face, path_variable};

pub(crate) struct Hub {
    files: Web,
    /// The address that lists the top folder.
    tree: String,
}

#[derive(Deserialize)]
struct Entry {
    r#type: String,
    path: String,
    #[serde(default)]
    size: u64,
    #[serde(default)]
    oid: String,
    lfs: Option<Large>,
}

#[derive(Deserialize)]
struct Large {
    oid: String,
}

impl Hub {
    /// `dataset` is `datasets/ORG/REPO[@REVISION]`, or a model's name. A model cannot be listed.
    pub(crate) fn open(dataset: &str, mut settings: Settings) -> Attempt<Self> {
        let endpoint =
            settings.take(&["endpoint", "hf_endpoint"]).or_else(|| env(&["HF_ENDPOINT"]));
        let endpoint = settings::endpoint(endpoint.as_deref().unwrap_or("huggingface.co"))?;
        let token = settings.take(&["token", "hf_token", "bearer_token"]);
        let token = if settings.anonymous()? { None } else { token.or_else(ambient_token) };
        settings.finish("token, endpoint and anonymous")?;

        let (dataset, revision) = dataset.split_once('@').unwrap_or((dataset, "main"));
        let revision = match percent_decode_str(revision).decode_utf8_lossy() {
            alias if alias == "~parquet" => "refs/convert/parquet".into(),
            revision => revision,
        };
        let revision = utf8_percent_encode(&revision, ESCAPED);
        let dataset = escaped(dataset);
        Ok(Self {
            files: Web::new(format!("{endpoint}/{dataset}/resolve/{revision}/"), bearer(token)?),
            tree: format!("{endpoint}/api/{dataset}/tree/{revision}"),
        })
    }
}

#[async_trait]
impl Backend for Hub {
    fn abilities(&self) -> Abilities {
        Abilities { deep_listing: true, ..Abilities::default() }
    }

    fn credential(&self) -> String {
        self.files.credential()
    }

    async fn head(&self, key: &str) -> Attempt<Head> {
        self.files.head(&escaped(key)).await.map_err(advise)
    }

    async fn get(&self, key: &str, range: Option<Range<u64>>) -> Attempt<Download> {
        self.files.get(&escaped(key), range).await.map_err(advise)
    }

    /// A token is the query of the next page, so that a reply cannot name a host for our credential.
    async fn list(&self, folder: &str, deep: bool, token: Option<String>) -> Attempt<Page> {
        let query = token.unwrap_or_else(|| format!("recursive={deep}"));
        let url = format!("{}?{query}", crate::child(&self.tree, &escaped(folder)));
        let response = match self.files.request(Web::start_at(&url)?, None).await {
            Err(fault) if fault.kind == ErrorKind::NotFound && !folder.is_empty() => {
                return Ok(Page::default());
            }
            reply => reply.map_err(advise)?.response,
        };
        let next = header(response.headers(), "link").and_then(|links| {
            let link = links.split(',').find(|link| link.contains("rel=\"next\""))?;
            Some(link.split_once('>')?.0.split_once('?')?.1.to_owned())
        });
        let body = response.into_body().bytes().await.map_err(|error| reply::broken(&error))?;
        let entries: Vec<Entry> = serde_json::from_slice(&body)
            .map_err(|_| Fault::invalid("the reply is not a list of files; check HF_ENDPOINT"))?;

        let mut page = Page { next, ..Page::default() };
        for Entry { r#type, path, size, oid, lfs } in entries {
            match r#type.as_str() {
                "directory" => page.folders.push(path),
                _ => page.files.push((path, stat(size, &lfs.map_or(oid, |large| large.oid)))),
            }
        }
        Ok(page)
    }
}

fn escaped(path: &str) -> String {
    utf8_percent_encode(path, ESCAPED_IN_PATH).to_string()
}

/// From the environment, or as `hf auth login` left it.
fn ambient_token() -> Option<String> {
    env(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).or_else(|| {
        let file =
            path_variable("HF_TOKEN_PATH").or_else(|| Some(hugging_face()?.join("token")))?;
        let token = std::fs::read_to_string(file).ok()?;
        Some(token.trim_start_matches('\u{feff}').trim().to_owned())
            .filter(|token| !token.is_empty())
    })
}

/// The Hub gives a stranger the same answer for a private dataset as for none.
fn advise(mut fault: Fault) -> Fault {
    if fault.kind == ErrorKind::Denied {
        fault.cause += " (set HF_TOKEN if it is private or gated), and its name";
    }
    fault
}
