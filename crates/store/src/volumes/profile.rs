//! Reads one profile of a Databricks configuration file, which is in INI format.

use std::collections::BTreeMap;

/// The settings under `[name]`, or `None` without such a section.
///
/// As in Databricks' own tools, a profile inherits nothing from `[DEFAULT]`.
pub(super) fn parse(text: &str, name: &str) -> Option<BTreeMap<String, String>> {
    let mut profile = None;
    let mut inside = false;
    for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
        if line.starts_with(['#', ';']) {
            continue;
        }
        if let Some((section, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            inside = section.trim() == name;
        }
        if inside {
            let settings = profile.get_or_insert_with(BTreeMap::new);
            if let Some((key, value)) = line.split_once(['=', ':']) {
                settings.insert(key.trim().to_ascii_lowercase(), value.trim().to_owned());
            }
        }
    }
    profile
}
