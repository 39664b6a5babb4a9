//! Walks a store's folders, several at a time.

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::Remote;
use super::backend::Page;
use super::markers::MarkerFilter;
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
    markers: MarkerFilter,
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
        let (token, inner, markers) = Default::default();
        Self { folder, token, depth: Depth::Level { pruned: false }, inner, markers }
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

    /// Every file below. Most destinations fit one page, which saves a request for each level.
    pub(crate) async fn list_all(&self, visit: Visit<'_>) -> Attempt<()> {
        if self.backend().abilities().deep_listing {
            let all = Listing { depth: Depth::All, ..Listing::of(self.key.clone()) };
            // Only a listing by levels tells an empty file from the marker of an empty folder.
            if let (_, Page { files, next: None, .. }) = self.page(all).await?
                && files.iter().all(|(key, stat)| stat.size > 0 || *key == self.key)
            {
                let mut named =
                    files.iter().filter_map(|(key, stat)| Some((below(&self.key, key)?, *stat)));
                let _ = named.try_for_each(|(name, stat)| visit(name, stat));
                return Ok(());
            }
        }
        self.list(&|_| true, visit).await
    }

    async fn page(&self, mut listing: Listing) -> Attempt<(Listing, Page)> {
        let deep = !matches!(listing.depth, Depth::Level { .. });
        let request = || self.backend().list(&listing.folder, deep, listing.token.clone());
        let mut page = self.retrying(0, request).await?;
        listing.markers.apply(&mut page);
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
fn nested(
    folder: &str,
    mut files: Vec<(String, Stat)>,
    wanted: Descend<'_>,
) -> Vec<(String, Stat)> {
    files.retain(|(key, _)| {
        let ends = key.match_indices('/').map(|(end, _)| end).filter(|end| *end > folder.len());
        let mut ends = ends.peekable();
        ends.peek().is_some() && ends.all(|end| wanted(&key[..end]))
    });
    files
}

fn count_folders(files: &[(String, Stat)]) -> usize {
    fn folder(key: &str) -> Option<&str> {
        key.rsplit_once('/').map(|(folder, _)| folder)
    }
    files.chunk_by(|(a, _), (b, _)| folder(a) == folder(b)).count()
}
