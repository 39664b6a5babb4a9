//! Lists directories. The API gives one level at a time, in pages.

use std::sync::Arc;

use async_trait::async_trait;
use chrono::DateTime;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use http::Method;
use object_store::list::{PaginatedListOptions, PaginatedListResult, PaginatedListStore};
use object_store::path::Path;
use object_store::{Error, ListResult, ObjectMeta, Result};
use serde::Deserialize;

use super::api::{Api, Call};
use super::{Volumes, generic, not_implemented, reply};

const MAX_PAGE_SIZE: usize = 1000;

#[derive(Default, Deserialize)]
struct Page {
    contents: Option<Vec<Entry>>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
struct Entry {
    name: String,
    #[serde(default)]
    is_directory: bool,
    #[serde(default)]
    file_size: u64,
    /// Milliseconds since the epoch.
    #[serde(default)]
    last_modified: i64,
}

#[async_trait]
impl PaginatedListStore for Volumes {
    /// `prefix` names a directory. The result is one level of it, whatever the delimiter.
    async fn list_paginated(
        &self,
        prefix: Option<&str>,
        options: PaginatedListOptions,
    ) -> Result<PaginatedListResult> {
        if options.offset.is_some() {
            return Err(not_implemented("listing from an offset"));
        }
        let directory = Path::parse(prefix.unwrap_or_default())?;
        let size = options.max_keys.unwrap_or(MAX_PAGE_SIZE).clamp(1, MAX_PAGE_SIZE);
        page(&self.api, &directory, size, options.page_token).await
    }
}

/// Everything directly inside `directory`.
pub(super) async fn level(api: &Api, directory: &Path) -> Result<ListResult> {
    let PaginatedListResult { mut result, mut page_token } =
        page(api, directory, MAX_PAGE_SIZE, None).await?;
    while page_token.is_some() {
        let next = page(api, directory, MAX_PAGE_SIZE, page_token).await?;
        result.objects.extend(next.result.objects);
        result.common_prefixes.extend(next.result.common_prefixes);
        page_token = next.page_token;
    }
    Ok(result)
}

/// Every file under `root`, in no particular order.
pub(super) fn walk(api: Arc<Api>, root: Path) -> BoxStream<'static, Result<ObjectMeta>> {
    let pages = stream::try_unfold((api, vec![(root, None)]), |(api, mut pending)| async move {
        let Some((directory, token)) = pending.pop() else { return Ok::<_, Error>(None) };
        let PaginatedListResult { result, page_token } =
            page(&api, &directory, MAX_PAGE_SIZE, token).await?;
        pending.extend(result.common_prefixes.into_iter().map(|child| (child, None)));
        if page_token.is_some() {
            pending.push((directory, page_token));
        }
        Ok(Some((stream::iter(result.objects).map(Ok), (api, pending))))
    });
    pages.try_flatten().boxed()
}

async fn page(
    api: &Api,
    directory: &Path,
    size: usize,
    token: Option<String>,
) -> Result<PaginatedListResult> {
    let page = match fetch(api, directory, size, token).await {
        // A missing directory is empty, like an unused prefix, provided that the volume exists.
        Err(Error::NotFound { .. }) if !directory.as_ref().is_empty() => {
            fetch(api, &Path::default(), 1, None).await?;
            Page::default()
        }
        page => page?,
    };

    let (mut common_prefixes, mut objects) = (Vec::new(), Vec::new());
    for entry in page.contents.unwrap_or_default() {
        let location = Path::parse(format!("{directory}/{}", entry.name))?;
        if entry.is_directory {
            common_prefixes.push(location);
            continue;
        }
        // Whole seconds, to compare equal with the `Last-Modified` of a later read.
        let last_modified = DateTime::from_timestamp(entry.last_modified.div_euclid(1000), 0)
            .ok_or_else(|| generic(format!("{location} is listed with an impossible time")))?;
        let size = entry.file_size;
        objects.push(ObjectMeta { location, last_modified, size, e_tag: None, version: None });
    }
    Ok(PaginatedListResult {
        result: ListResult { common_prefixes, objects, extensions: Default::default() },
        page_token: page.next_page_token.filter(|token| !token.is_empty()),
    })
}

async fn fetch(api: &Api, directory: &Path, size: usize, token: Option<String>) -> Result<Page> {
    let mut call =
        Call::new(Method::GET, api.directory_url(directory)).query("page_size", &size.to_string());
    if let Some(token) = token {
        call = call.query("page_token", &token);
    }
    reply::json(api.send(directory, call).await?, "a directory listing").await
}
