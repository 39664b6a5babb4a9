//! Leaves out of a listing the empty objects that mark folders, as blobfuse and Hadoop write them.

use std::collections::HashSet;

use super::backend::Page;
use crate::Stat;

/// Sees the pages of one listing, in order.
#[derive(Default)]
pub(super) struct MarkerFilter {
    /// Empty objects whose folder, if they mark one, is on a later page.
    undecided: Vec<(String, Stat)>,
}

impl MarkerFilter {
    pub(super) fn apply(&mut self, page: &mut Page) {
        page.files.splice(..0, self.undecided.drain(..));
        if page.files.iter().all(|(_, stat)| stat.size > 0) {
            return;
        }
        let keys = || page.files.iter().map(|(key, _)| key).chain(&page.folders);
        let above = keys().flat_map(|key| key.match_indices('/').map(|(end, _)| &key[..end]));
        let folders: HashSet<String> =
            above.chain(page.folders.iter().map(String::as_str)).map(Into::into).collect();
        let last = keys().max().filter(|_| page.next.is_some()).cloned();
        page.files.retain(|(key, stat)| stat.size > 0 || !folders.contains(key));
        let may_follow = |key: &str| last.as_ref().is_some_and(|last| format!("{key}/") > *last);
        let undecided = page.files.extract_if(.., |(key, stat)| stat.size == 0 && may_follow(key));
        self.undecided.extend(undecided);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markers_go_and_empty_files_stay_wherever_the_pages_end() {
        let keys = ["a", "a-b", "a-b.c", "a-b/x", "a.d", "a/e", "a/e/f", "b", "c"];
        for size in 1..=keys.len() {
            let (mut filter, mut kept) = (MarkerFilter::default(), Vec::new());
            for chunk in keys.chunks(size) {
                let files = chunk.iter().map(|key| (key.to_string(), Stat::immutable(0))).collect();
                let next = (!chunk.contains(&"c")).then(String::new);
                let mut page = Page { files, folders: Vec::new(), next };
                filter.apply(&mut page);
                kept.extend(page.files.into_iter().map(|(key, _)| key));
            }
            kept.sort();
            assert_eq!(kept, ["a-b.c", "a-b/x", "a.d", "a/e/f", "b", "c"], "pages of {size}");
        }
    }
}
