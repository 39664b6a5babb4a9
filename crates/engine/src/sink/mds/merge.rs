//! Joins datasets that lie below one folder into one, by writing an index for them all.

use futures::{StreamExt, stream};
use shardmill_mds::index::{FILE_NAME, ShardEntry, Stamp};
use shardmill_store::Location;

use super::folder::require;
use super::index::IndexUpload;
use crate::exec::wait;
use crate::job::{Attempt, CLAIM, Inventory, Names, Report};
use crate::source::index_file::IndexFile;
use crate::source::listing::is_hidden;
use crate::source::{mds::folder_of, natural};
use crate::{Error, ErrorKind, Monitor, Result, message};

const CONCURRENT_READS: usize = 32;
const FIRST_SHARD: &str = "/shard.00000.mds";

/// Writes `out`'s index from those of `parts`, in the order given, or else from every index below
/// `out`, in natural order. Deletes nothing.
pub fn merge_index(
    parts: Option<&[Location]>,
    out: &Location,
    monitor: &dyn Monitor,
) -> Result<Report> {
    let out = &folder_of(out);
    let (mut indexes, mut unfinished) = (Vec::new(), None);
    let mut first_shards = Vec::new();
    let visit = |path: &str, stat| {
        if let Some(at) = path.find(FIRST_SHARD).filter(|_| parts.is_none() && !is_hidden(path)) {
            first_shards.push(Box::<str>::from(&path[..at]));
        }
        if let Some(folder) = path.strip_suffix(FILE_NAME).filter(|folder| folder.ends_with('/')) {
            indexes.push((Box::<str>::from(folder), stat));
        } else if let Some(folder) = path.strip_suffix(CLAIM).filter(|folder| !is_hidden(folder)) {
            unfinished = Some(folder.to_owned())
                .filter(|folder| folder.is_empty() || parts.is_none())
                .or(unfinished.take());
        }
    };
    let found = wait(monitor, Inventory::take(out, FILE_NAME, visit))??;
    if let Some(folder) = unfinished {
        let folder = out.join(folder.trim_end_matches('/'));
        let message = format!(
            "{folder} holds an unfinished job, whose rows would be missing; finish it, or run shardmill clean"
        );
        return Err(Error::new(ErrorKind::Exists, message));
    }
    indexes.sort_unstable_by(|a, b| natural::compare(&a.0, &b.0));
    let chosen = match parts {
        None => {
            (0..indexes.len()).filter(|&at| !is_hidden(&indexes[at].0)).map(Input::Below).collect()
        }
        Some(parts) => parts
            .iter()
            .map(|part| Input::named(part, out, &indexes, monitor))
            .collect::<Result<Vec<_>>>()?,
    };
    let old = found.index.map(|stat| IndexFile::new(out.join(FILE_NAME), stat));
    let (names, schema, columns, mixed) = Default::default();
    let mut merged =
        Merged { upload: IndexUpload::new(out, old.as_ref()), names, schema, columns, mixed };

    let fetched = stream::iter(&chosen).map(|part| {
        let (folder, index) = match part {
            Input::Below(at) => (
                &*indexes[*at].0,
                IndexFile::new(out.join(&format!("{}{FILE_NAME}", indexes[*at].0)), indexes[*at].1),
            ),
            Input::Elsewhere(part) => (part.0.as_str(), part.1.clone()),
        };
        async move { Ok::<_, Error>((folder, index.prefetched().await?)) }
    });
    let mut fetched = fetched.buffered(CONCURRENT_READS);
    while let Some((folder, index)) = wait(monitor, fetched.next())?.transpose()? {
        let check = |entry: &ShardEntry| {
            let remedy = "write that part again, or leave it out";
            require(&found, out, entry).map_err(|error| error.with_remedy(remedy))
        };
        merged.add(folder, &index, check, monitor)?;
    }
    if merged.upload.report.rows == 0 {
        let message = format!(
            "{out} has no part with rows to merge; each part is a folder with an {FILE_NAME} of its own"
        );
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    // No run id, so that merging again gives the same bytes.
    let mut stamp = Stamp::new(String::new(), None, merged.schema.take().flatten());
    if let Some(old) = old {
        let mut was_merged = false;
        let earlier = old.read(monitor, |entry| {
            let name = &entry.raw_data.basename;
            let is_own = Attempt::holding(name).is_some();
            let in_a_part = name.contains('/') && !is_own;
            was_merged |= in_a_part || merged.names.contains(name);
            // A list may leave parts out, since each keeps an index of its own.
            if (in_a_part && parts.is_some())
                || merged.names.contains(name)
                || require(&found, out, &entry).is_err()
            {
                return Ok(());
            }
            // What was appended to the merged dataset has no other index.
            if is_own && was_merged {
                merged.names.insert(name);
                return merged.push(entry, &old, monitor);
            }
            let message = format!(
                "{} names {name}, which is in no part and would be lost; move that dataset into a \
                 folder of its own",
                old.location()
            );
            Err(Error::new(ErrorKind::Exists, message))
        })?;
        stamp.appended = earlier.map(|it| it.appended).unwrap_or_default();
    }
    first_shards.retain(|folder| !merged.names.contains(&format!("{folder}{FIRST_SHARD}")));
    if let Some(folder) = first_shards.iter().min() {
        monitor.warn(message![
            out.join(folder),
            " holds shards that no index names, so their rows are left out; its writer may not \
             have finished"
        ]);
    }
    let report = merged.upload.report.clone();
    wait(&(), merged.upload.seal(&stamp, monitor)?.publish())??;
    Ok(Report { retries: out.retries(), ..report })
}

enum Input {
    /// A place in the sorted list of indexes below the output.
    Below(usize),
    /// An index that is kept apart from its shards, such as a local copy, and their folder.
    Elsewhere(Box<(String, IndexFile)>),
}

impl Input {
    fn named(
        part: &Location,
        out: &Location,
        indexes: &[(Box<str>, shardmill_store::Stat)],
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let folder = folder_of(part);
        let (url, root) = (folder.join(FILE_NAME).url(), out.join(FILE_NAME).url());
        let below = root
            .strip_suffix(FILE_NAME)
            .and_then(|root| url.strip_prefix(root)?.strip_suffix(FILE_NAME));
        if let Some(Ok(at)) =
            below.map(|below| indexes.binary_search_by(|index| natural::compare(&index.0, below)))
        {
            return Ok(Self::Below(at));
        }
        let missing = || {
            Error::new(
                ErrorKind::NotFound,
                format!("{folder} has no {FILE_NAME}; write that part, or leave it out"),
            )
        };
        let index = IndexFile::find(&folder, monitor)?.ok_or_else(missing)?;
        Ok(Self::Elsewhere(Box::new((
            below.map_or_else(|| format!("{}/", folder.name()), String::from),
            index,
        ))))
    }
}

struct Merged {
    upload: IndexUpload,
    names: Names,
    /// Once a part is in: the Arrow schema, for as long as all parts have the same.
    schema: Option<Option<String>>,
    /// The names and encodings in the first shard.
    columns: Option<(Vec<String>, Vec<String>)>,
    mixed: bool,
}

impl Merged {
    fn push(&mut self, entry: ShardEntry, index: &IndexFile, monitor: &dyn Monitor) -> Result<()> {
        self.upload.push(&entry, monitor)?;
        let columns = (entry.column_names, entry.column_encodings);
        if *self.columns.get_or_insert_with(|| columns.clone()) != columns && !self.mixed {
            self.mixed = true;
            monitor.warn(message![
                index.location(),
                " has other columns or encodings than the first part, so readers will get rows of \
                 several kinds"
            ]);
        }
        Ok(())
    }

    fn add(
        &mut self,
        folder: &str,
        index: &IndexFile,
        check: impl Fn(&ShardEntry) -> Result<()>,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        let rows = self.upload.report.rows;
        let stamp = index.read(monitor, |mut entry| {
            entry.files_mut().for_each(|file| file.basename.insert_str(0, folder));
            // A part may itself have been merged from parts that are also here.
            if !self.names.insert(&entry.raw_data.basename) {
                return Ok(());
            }
            check(&entry)?;
            self.push(entry, index, monitor)
        })?;
        if self.upload.report.rows > rows {
            let schema = stamp.and_then(|stamp| stamp.schema);
            self.schema = Some(schema.filter(|schema| {
                self.schema.as_ref().is_none_or(|known| known.as_ref() == Some(schema))
            }));
        }
        Ok(())
    }
}
