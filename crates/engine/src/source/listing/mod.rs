//! Files, folders and patterns to a manifest and a format.

mod braces;
mod detect;
mod hugging_face;
mod images;
mod output;
mod pattern;
mod splits;
mod tables;
mod walk;

use futures::{StreamExt, future, stream};
use shardmill_mds::index::FILE_NAME;
use shardmill_store::{Location, Options, Stat, is_web_address};

pub(super) use braces::with_braces_expanded;
pub(super) use output::{is_same_place, leave_out, path_below};
pub(super) use pattern::Glob;
pub(crate) use pattern::is_hidden;
pub(super) use tables::TablePart;
pub(crate) use walk::UNFINISHED;

use super::manifest::{Manifest, ManifestBuilder};
use super::{Format, ReadOptions, natural};
use crate::exec::wait;
use crate::{Error, ErrorKind, Message, Monitor, Progress, Result, message};

const CONCURRENT_STATS: usize = 64;

pub(super) enum Listed {
    Files {
        manifest: Manifest,
        format: Format,
        /// Folders of parts below the inputs that a job has not finished. Their files are left out.
        unfinished: Vec<Location>,
        order_warning: Option<Message>,
    },
    Delta(Vec<TablePart>),
    Images {
        manifest: Manifest,
        empty_classes: Vec<String>,
    },
    Mds,
}

/// Parses the inputs, with one client for all that are in the same store.
pub(super) fn locate<'a>(
    inputs: &'a [String],
    options: &'a Options,
) -> impl Iterator<Item = Result<Location>> + 'a {
    let mut stores: Vec<Location> = Vec::new();
    inputs.iter().map(move |input| {
        if let Some(location) = stores.iter().find_map(|store| store.rebase(input)) {
            return Ok(location);
        }
        let location = Location::parse(input, options)?;
        stores.extend(location.local_path().is_none().then(|| location.clone()));
        Ok(location)
    })
}

pub(super) fn unfinished(folder: &Location) -> Error {
    let remedy = "wait for its job, run that job again, or run shardmill clean";
    Error::data(format!("{folder} is an unfinished folder of parts; {remedy}"))
}

struct Listing<'a> {
    options: &'a ReadOptions,
    monitor: &'a dyn Monitor,
    files: ManifestBuilder,
    tables: Vec<TablePart>,
    unfinished: Vec<Location>,
    order_warning: Option<Message>,
}

pub(super) fn list(
    inputs: &[String],
    options: &ReadOptions,
    monitor: &dyn Monitor,
) -> Result<Listed> {
    if options.format == Some(Format::Mds) {
        return Ok(Listed::Mds);
    } else if options.format == Some(Format::Images) {
        let roots = locate(inputs, &options.storage_options);
        let (files, empty_classes) = images::list(roots, options, monitor)?;
        return Ok(Listed::Images { manifest: files.finish(), empty_classes });
    }
    let (files, tables, unfinished, order_warning) = Default::default();
    let mut listing = Listing { options, monitor, files, tables, unfinished, order_warning };
    let probes = locate(inputs, &options.storage_options).enumerate().map(|(at, location)| {
        probe(location, is_folder_name(&inputs[at]), at == 0 && options.format.is_none())
    });
    let mut probes = stream::iter(probes).buffered(CONCURRENT_STATS).ready_chunks(CONCURRENT_STATS);
    let mut typed = inputs.iter();
    while let Some(probed) = wait(monitor, probes.next())? {
        for (probe, input) in probed.into_iter().zip(&mut typed) {
            let Some((stat, location)) = probe? else { return Ok(Listed::Mds) };
            match stat {
                Some(stat) => listing.files.push_named(&location, stat),
                None => listing.expand(input, location)?,
            }
            if options.format == Some(Format::Delta) && listing.files.count() > 0 {
                return Err(tables::no_table(input));
            }
        }
        monitor.progress(Progress::Listing { files: listing.files.count() as u64 });
    }
    listing.finish(&inputs[0])
}

/// Such an input is listed first, and asked for as a file only if that finds nothing.
fn is_folder_name(input: &str) -> bool {
    input.ends_with('/') && input.contains(":/") && !is_web_address(input)
}

/// An input with its file's version, if it is a file. `None` if it `may_be_mds`, and is.
async fn probe(
    location: Result<Location>,
    is_folder: bool,
    may_be_mds: bool,
) -> Result<Option<(Option<Stat>, Location)>> {
    let location = location?;
    let index = location.join(FILE_NAME);
    let has_index = async || may_be_mds && index.stat().await.is_ok_and(|stat| stat.is_some());
    // Asking for both at once saves a round trip, but a web address may be signed for one file.
    let (stat, is_folder_of_mds) = match is_web_address(&location.url()) {
        _ if is_folder => (Ok(None), has_index().await),
        false => future::join(location.stat(), has_index()).await,
        true => match location.stat().await {
            Ok(None) => (Ok(None), has_index().await),
            stat => (stat, false),
        },
    };
    let stat = stat?;
    let is_mds = stat.map_or(is_folder_of_mds, |_| may_be_mds && location.name() == FILE_NAME);
    Ok((!is_mds).then_some((stat, location)))
}

impl Listing<'_> {
    /// Adds the files of a folder or, if there is no folder of that name, those that match it.
    fn expand(&mut self, input: &str, location: Location) -> Result<()> {
        let first = self.files.count();
        let folder_end =
            |magic: &[char]| Some(input[..input.find(magic)?].rfind('/').map_or(0, |at| at + 1));
        // Braces in the name of a folder stand for themselves before they stand for others.
        let mut ends = Vec::from_iter(
            [&['*', '?', '['][..], &['*', '?', '[', '{']].into_iter().filter_map(folder_end),
        );
        ends.dedup();
        let mut is_found =
            !is_web_address(input) && self.search(location.clone(), None, ends.is_empty())?;
        for (tried, &end) in ends.iter().enumerate().filter(|_| !is_web_address(input)) {
            let (folder, pattern) = input.split_at(end);
            if !is_found {
                let folder = if folder.is_empty() { "." } else { folder };
                let folder = Location::parse(folder, &self.options.storage_options)?;
                is_found = self.search(folder, Some(pattern), tried + 1 == ends.len())?;
            }
        }
        if !is_found
            && is_folder_name(input)
            && let Some(stat) = wait(self.monitor, location.stat())??
        {
            self.files.push_named(&location, stat);
            return Ok(());
        } else if !is_found {
            let message =
                format!("{location}: no such file, and no folder or pattern with files in it");
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        self.files.sort_from(first, self.options.natural_order.then_some(natural::compare));
        let names = self.files.listed_from(first).map(|(_, name)| name);
        self.order_warning = self.order_warning.take().or_else(|| natural::warning(names));
        Ok(())
    }

    /// Whether the folder holds anything that matches. `is_last` says that the input has no
    /// other reading, so that it may be a partition which only a table's log knows.
    fn search(&mut self, folder: Location, pattern: Option<&str>, is_last: bool) -> Result<bool> {
        let Self { options, monitor, ref mut files, .. } = *self;
        let first = files.count();
        let finds_tables = matches!(options.format, None | Some(Format::Parquet | Format::Delta));
        let glob = pattern.map(Glob::new).transpose()?;
        let stops_at_log = finds_tables && pattern.is_none();
        let marks = walk::walk(&folder, glob.as_ref(), stops_at_log, files, monitor)?;
        if finds_tables && (is_last || files.count() > first || !marks.tables.is_empty()) {
            let names = files.listed_from(first).map(|(_, name)| name);
            if let Some(part) = tables::find(&folder, pattern, &marks.tables, names, monitor)? {
                files.retain_from(first, |_, _, _| false);
                self.tables.push(part);
                return Ok(true);
            }
        }
        if let Some(file) = marks.hidden {
            monitor.warn(message![
                "left out files whose names start with an underscore, such as {file}; add the pattern _* to read them"
            ]);
        }
        for below in &marks.unfinished {
            let place = folder.join(below);
            files.retain_from(first, |_, name, _| !name.starts_with(below));
            if files.count() == first {
                return Err(unfinished(&place));
            }
            let is_output = options.output.as_ref().is_some_and(|url| is_same_place(&place, url));
            self.unfinished.extend((!is_output).then_some(place));
        }
        if matches!(options.format, None | Some(Format::Ipc)) {
            hugging_face::keep_saved(&folder, pattern, &marks.saved, (files, first), monitor)?;
        }
        Ok(files.count() > first)
    }

    fn finish(mut self, input: &str) -> Result<Listed> {
        let Self { options, monitor, .. } = self;
        if let Some(TablePart { root, .. }) = self.tables.first() {
            if self.files.count() > 0 {
                let cause = format!("{root} is a Delta table, and other inputs are not");
                return Err(Error::usage(format!("{cause}; read them one at a time")));
            }
            return Ok(Listed::Delta(self.tables));
        }
        options.output.iter().for_each(|url| leave_out(&mut self.files, url, monitor));
        let format = detect::keep_data(&mut self.files, options.format, input, monitor)?;
        if self.files.count() == 0 {
            let message = format!("{input} holds no {} file with data in it", format.name());
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        // A user who writes `{train,test}` has chosen to join them.
        if !input.contains('{') {
            splits::warn_if_several(&self.files, format, monitor);
        }
        if let Some(file) = self
            .files
            .first_named()
            .filter(|it| format == Format::Parquet && !is_web_address(&it.url()))
        {
            tables::warn_if_in_table(&file, monitor)?;
        }
        let Self { files, unfinished, order_warning, .. } = self;
        Ok(Listed::Files { manifest: files.finish(), format, unfinished, order_warning })
    }
}
