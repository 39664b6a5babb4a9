//! Recognises the folders of Delta, Iceberg and Hudi tables. Their files also hold deleted rows and
//! old versions, so only a table's own records tell its rows.

use std::ops::ControlFlow;

use shardmill_delta::LOG_FOLDER;
use shardmill_store::{self as store, Location};

use crate::exec::wait;
use crate::source::Format;
use crate::{Error, ErrorKind, Monitor, Result, message};

/// How many files of a folder are looked at for the mark of a table.
const MOST_PROBED: usize = 10_000;
const HUDI_PARTITION: &str = ".hoodie_partition_metadata";

/// A table that is of two kinds at once is read as the first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TableKind {
    Delta,
    Iceberg,
    Hudi,
}

/// What an input names of a Delta table.
#[derive(Clone)]
pub(in crate::source) struct TablePart {
    pub root: Location,
    /// Partition folders such as `year=2024/`, or nothing.
    pub folders: String,
    /// For the paths below those.
    pub pattern: Option<String>,
}

impl TablePart {
    pub fn below(&self) -> String {
        format!("{}{}", self.folders, self.pattern.as_deref().unwrap_or_default())
    }
}

/// As in `v3.metadata.json` and `00003-<uuid>.metadata.json`.
fn is_iceberg_metadata(name: &str) -> bool {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
    let version = name.split('.').next().unwrap_or_default();
    name.contains(".metadata.json")
        && (version.strip_prefix('v').is_some_and(is_number)
            || version
                .split_once('-')
                .is_some_and(|(number, id)| is_number(number) && id.len() == 36))
}

impl TableKind {
    pub fn of_folder(name: &str) -> Option<Self> {
        match name {
            LOG_FOLDER => Some(Self::Delta),
            ".hoodie" => Some(Self::Hudi),
            _ => None,
        }
    }

    /// The folder that a file in the folder `above` marks, and as what.
    pub fn of_file(above: &str, name: &str) -> Option<(String, Self)> {
        match above.strip_suffix("metadata/").filter(|it| it.is_empty() || it.ends_with('/')) {
            Some(root) if is_iceberg_metadata(name) => Some((root.into(), Self::Iceberg)),
            _ => name.starts_with(HUDI_PARTITION).then(|| (above.into(), Self::Hudi)),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Delta => "a Delta",
            Self::Iceberg => "an Iceberg",
            Self::Hudi => "a Hudi",
        }
    }

    fn remedy(self) -> &'static str {
        match self {
            Self::Delta => "name the table's folder as an input",
            Self::Iceberg => {
                "read it with pyiceberg, as sm.from_arrow(table.scan().to_arrow_batch_reader())"
            }
            Self::Hudi => {
                "read it with the hudi package, and pass its batches to sm.from_arrow as a pyarrow table"
            }
        }
    }

    fn refusal(self, root: &Location) -> Error {
        let (kind, remedy) = (self.name(), self.remedy());
        Error::data(format!(
            "{root} is {kind} table, whose files also hold deleted and old rows; {remedy}"
        ))
    }
}

pub(super) fn no_table(input: &str) -> Error {
    let cause = format!("{input} is no Delta table, since it has no {LOG_FOLDER} folder");
    Error::new(ErrorKind::NotFound, format!("{cause}; name the table's folder"))
}

/// The part of a Delta table that a listing stands for, if it does. Other tables are refused.
pub(super) fn find<'a>(
    folder: &Location,
    pattern: Option<&str>,
    marked: &[(String, TableKind)],
    names: impl Iterator<Item = &'a str> + Clone,
    monitor: &dyn Monitor,
) -> Result<Option<TablePart>> {
    // A pattern may pick other files that lie in a table's folder.
    let is_data = |name: &str| {
        pattern.is_none() || Format::of_file(name).is_none_or(|it| it == Format::Parquet)
    };
    if pattern.is_some() && names.clone().next().is_some() && !names.clone().any(is_data) {
        return Ok(None);
    }
    let own = marked.first().filter(|(below, _)| below.is_empty());
    let found = match own {
        Some((_, kind)) => Some((folder.clone(), String::new(), *kind)),
        None => wait(monitor, above(folder))??,
    };
    let is_read = |below: &str| names.clone().any(|name| name.starts_with(below) && is_data(name));
    match (found, marked.iter().find(|(below, _)| is_read(below))) {
        (Some((root, folders, TableKind::Delta)), _) => {
            Ok(Some(TablePart { root, folders, pattern: pattern.map(String::from) }))
        }
        (Some((root, _, kind)), _) => Err(kind.refusal(&root)),
        (None, Some((below, kind))) => Err(kind.refusal(&folder.join(below))),
        (None, None) => Ok(None),
    }
}

/// Whether a file directly in the folder passes the test. False if the folder may not be listed.
async fn holds(folder: &Location, test: fn(&str) -> bool) -> Result<bool> {
    let (mut is_found, mut left) = (false, 0..MOST_PROBED);
    let mut visit = |name: &str, _| {
        is_found |= test(name);
        if is_found || left.next().is_none() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    match folder.list(&|_| false, &mut visit).await {
        Err(error) if error.kind() == store::ErrorKind::Failed => Err(error.into()),
        _ => Ok(is_found),
    }
}

/// The table of which a folder is a partition, or Iceberg's `data`, with the path between them.
async fn above(folder: &Location) -> Result<Option<(Location, String, TableKind)>> {
    // A link or a `..` hides the names of the folders that it leads to.
    let real =
        folder.local_path().and_then(|path| path.canonicalize().ok().filter(|real| real != path));
    let real = real.and_then(|real| folder.rebase(real.to_str()?));
    let (mut at, mut folders) = (real.unwrap_or_else(|| folder.clone()), String::new());
    while let Some(parent) = at.parent().filter(|_| at.name().contains('=')) {
        folders.insert_str(0, &format!("{}/", at.name()));
        at = parent;
        if holds(&at.join(LOG_FOLDER), |_| true).await? {
            return Ok(Some((at, folders, TableKind::Delta)));
        }
    }
    match at.parent().filter(|_| at.name() == "data") {
        Some(root) if holds(&root.join("metadata"), is_iceberg_metadata).await? => {
            Ok(Some((root, folders, TableKind::Iceberg)))
        }
        _ => Ok(None),
    }
}

/// A file that is named is read as it is, but a shell may have named it for a pattern.
pub(super) fn warn_if_in_table(file: &Location, monitor: &dyn Monitor) -> Result<()> {
    let Some(folder) = file.parent() else { return Ok(()) };
    let (log, mark) = (folder.join(LOG_FOLDER), folder.join(HUDI_PARTITION));
    let probes = futures::future::join3(holds(&log, |_| true), mark.stat(), above(&folder));
    let (has_log, mark, table) = wait(monitor, probes)?;
    let kind = if has_log? {
        Some(TableKind::Delta)
    } else if matches!(mark, Ok(Some(_))) {
        Some(TableKind::Hudi)
    } else {
        table?.map(|(.., kind)| kind)
    };
    if let Some((kind, remedy)) = kind.map(|kind| (kind.name(), kind.remedy())) {
        monitor.warn(message![
            "{file} is a file of {kind} table, and may hold deleted or old rows; {remedy}"
        ]);
    }
    Ok(())
}
