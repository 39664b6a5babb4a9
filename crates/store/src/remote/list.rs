//! Walks a store's folders, several at a time.

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::Remote;
use super::backend::Page;
use crate::error::Attempt;
use crate::{Descend, Stat, Visit};

const REQUESTS: usize = 32;
/// With more folders than this in one, a single listing of all their files may be quicker.
const MANY_FOLDERS: usize = 4 * REQUESTS;

struct Listing {
    folder: String,
    token: Option<String>,
    depth: Depth,
    /// The folders directly inside that are still to be listed.
    inner: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Depth {
    /// What is directly inside. `pruned` says that some folder is not wanted.
    Level {
        pruned: bool,
    },
    /// The first page of all that is below, to see how large the inner folders are.
    Trial,
    All,
}

impl Listing {
    fn of(folder: String) -> Self {
        Self { folder, token: None, depth: Depth::Level { pruned: false }, inner: Vec::new() }
    }
}

impl Remote {
    pub(crate) async fn list(&self, descend: Descend<'_>, visit: Visit<'_>) -> Attempt<()> {
        let root = self.key.as_str();
        let mut waiting = vec![Listing::of(self.key.clone())];
        let mut running = FuturesUnordered::new();
        loop {
            while running.len() < REQUESTS
                && let Some(listing) = waiting.pop()
            {
                running.push(self.page(listing));
            }
            let Some(fetched) = running.next().await else { return Ok(()) };
            let (mut listing, Page { mut files, folders, next }) = fetched?;

            if let Depth::Level { pruned } = &mut listing.depth {
                for folder in
                    folders.into_iter().filter(|key| below(&listing.folder, key).is_some())
                {
                    match below(root, &folder).is_some_and(descend) {
                        true => listing.inner.push(folder),
                        false => *pruned = true,
                    }
                }
                // A console marks a folder with an empty object of the folder's own name.
                files.retain(|(key, _)| below(&listing.folder, key).is_some());
            } else {
                files = nested(&listing.folder, files, &|folder| {
                    below(root, folder).is_some_and(descend)
                });
            }
            if listing.depth == Depth::Trial {
                if next.is_some() && count_folders(&files) < REQUESTS {
                    waiting.extend(listing.inner.into_iter().map(Listing::of));
                    continue;
                }
                (listing.depth, listing.inner) = (Depth::All, Vec::new());
            }
            let mut named = files.iter().filter_map(|(key, stat)| Some((below(root, key)?, *stat)));
            if named.any(|(name, stat)| visit(name, stat).is_break()) {
                return Ok(());
            }

            listing.token = next;
            if listing.token.is_some() {
                waiting.push(listing);
            } else if listing.depth == (Depth::Level { pruned: false })
                && listing.inner.len() > MANY_FOLDERS
                && self.backend().abilities().deep_listing
            {
                waiting.push(Listing { depth: Depth::Trial, ..listing });
            } else {
                waiting.extend(listing.inner.into_iter().map(Listing::of));
            }
        }
    }

    async fn page(&self, listing: Listing) -> Attempt<(Listing, Page)> {
        let deep = !matches!(listing.depth, Depth::Level { .. });
        let request = || self.backend().list(&listing.folder, deep, listing.token.clone());
        let page = self.retrying(0, request).await?;
        Ok((listing, page))
    }
}

/// The path of `key` from `folder`, if it is inside.
fn below<'a>(folder: &str, key: &'a str) -> Option<&'a str> {
    let rest = key.strip_prefix(folder)?;
    if folder.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
        .filter(|rest| !rest.is_empty())
}

/// The files that are in wanted folders inside `folder`. Its own files have been visited already.
fn nested(folder: &str, files: Vec<(String, Stat)>, wanted: Descend<'_>) -> Vec<(String, Stat)> {
    let mut kept = Vec::new();
    let mut files = files.into_iter().peekable();
    while let Some((key, stat)) = files.next() {
        let is_marker =
            stat.size == 0 && files.peek().is_some_and(|(next, _)| below(&key, next).is_some());
        let ends = key.match_indices('/').map(|(end, _)| end).filter(|end| *end > folder.len());
        let mut ends = ends.peekable();
        if !is_marker && ends.peek().is_some() && ends.all(|end| wanted(&key[..end])) {
            kept.push((key, stat));
        }
    }
    kept
}

fn count_folders(files: &[(String, Stat)]) -> usize {
    fn folder(key: &str) -> Option<&str> {
        key.rsplit_once('/').map(|(folder, _)| folder)
    }
    files.chunk_by(|(a, _), (b, _)| folder(a) == folder(b)).count()
}
