//! Which paths a pattern such as `data/**/*.csv` stands for.

use glob::{MatchOptions, Pattern};

use super::braces;
use crate::Result;

/// Every path is tried against each.
const MOST_ALTERNATIVES: usize = 10_000;

/// Markers, checksums and work in progress, as Spark and Hadoop name them. `_a=1` is a partition.
pub(crate) fn is_hidden(path: &str) -> bool {
    path.split('/')
        .any(|name| name.starts_with('.') || (name.starts_with('_') && !name.contains('=')))
}

/// For each of the braces' alternatives, a pattern for each level of a path. A folder that matches
/// brings all that is in it.
pub(in crate::source) struct Glob(Vec<Vec<Pattern>>);

impl Glob {
    /// A malformed pattern matches nothing.
    pub fn new(pattern: &str) -> Result<Self> {
        let levels = |text: &String| {
            let levels = text.split('/').filter(|level| !level.is_empty());
            levels.map(|level| Pattern::new(level).ok()).collect()
        };
        let mut alternatives = braces::expand(pattern, MOST_ALTERNATIVES)?;
        // A name may really hold those braces.
        alternatives.extend((alternatives != [pattern]).then(|| pattern.into()));
        Ok(Self(alternatives.iter().filter_map(levels).collect()))
    }

    /// Whether a file matches, or a folder may hold one that does.
    pub fn admits(&self, path: &str, is_file: bool) -> bool {
        fn rest(levels: &[Pattern], path: &str, is_file: bool) -> bool {
            let Some((level, below)) = levels.split_first() else { return !is_hidden(path) };
            if path.is_empty() {
                return !is_file;
            }
            let (name, deeper) = path.split_once('/').unwrap_or((path, ""));
            if level.as_str() == "**" {
                return rest(below, path, is_file)
                    || (!is_hidden(name) && rest(levels, deeper, is_file));
            }
            (!is_hidden(name) || level.as_str().starts_with(&name[..1]))
                && level.matches_with(name, MatchOptions::new())
                && rest(below, deeper, is_file)
        }
        self.0.iter().any(|levels| rest(levels, path, is_file))
    }
}
