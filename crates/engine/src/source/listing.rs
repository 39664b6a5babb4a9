//! Files, folders and globs to a manifest and a format.

use std::ops::ControlFlow;

use futures::{StreamExt, stream};
use shardmill_mds::index::FILE_NAME;
use shardmill_store::{Location, Options, Stat};

use super::manifest::{Manifest, ManifestBuilder};
use super::pattern::Glob;
pub(crate) use super::pattern::is_hidden;
use super::{Format, ReadOptions, detect, natural};
use crate::exec::wait;
use crate::{Error, ErrorKind, Monitor, Progress, Result, Setting, message};

/// Marks a folder of parts that a job has not finished.
pub(crate) const UNFINISHED: &str = "_UNFINISHED";
const CONCURRENT_STATS: usize = 64;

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

/// `None` if the inputs are MDS datasets.
pub(super) fn list(
    inputs: &[String],
    options: &ReadOptions,
    monitor: &dyn Monitor,
) -> Result<Option<(Manifest, Format)>> {
    let mut files = ManifestBuilder::default();
    let probes = locate(inputs, &options.storage_options).map(|location| async move {
        let location = location?;
        Ok::<_, Error>((location.stat().await?, location))
    });
    let mut probes = stream::iter(probes).buffered(CONCURRENT_STATS).ready_chunks(CONCURRENT_STATS);
    let mut typed = inputs.iter();
    while let Some(probed) = wait(monitor, probes.next())? {
        for (probe, input) in probed.into_iter().zip(&mut typed) {
            let (stat, location) = probe?;
            let detect = options.format.is_none() && files.count() == 0;
            if detect && is_mds(&location, stat.is_some(), monitor)? {
                return Ok(None);
            }
            match stat {
                Some(stat) => files.push_named(&location, stat),
                None => expand(input, location, options, &mut files, monitor)?,
            }
        }
        monitor.progress(Progress::Listing { files: files.count() as u64 });
    }
    let format = detect::keep_data(&mut files, options.format, &inputs[0], monitor)?;
    if files.count() == 0 {
        let message = format!("{} holds no {} file with data in it", inputs[0], format.name());
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    Ok(Some((files.finish(), format)))
}

fn is_mds(location: &Location, is_file: bool, monitor: &dyn Monitor) -> Result<bool> {
    if is_file {
        return Ok(location.name() == FILE_NAME);
    }
    Ok(wait(monitor, location.join(FILE_NAME).stat())?.is_ok_and(|stat| stat.is_some()))
}

/// Adds the files of a folder or, if there is no folder of that name, those that match it.
fn expand(
    input: &str,
    location: Location,
    options: &ReadOptions,
    files: &mut ManifestBuilder,
    monitor: &dyn Monitor,
) -> Result<()> {
    let first = files.count();
    if !input.starts_with("http://") && !input.starts_with("https://") {
        walk(location.clone(), None, files, monitor)?;
        if let Some(magic) = input.find(['*', '?', '[']).filter(|_| files.count() == first) {
            let (folder, pattern) =
                input.split_at(input[..magic].rfind('/').map_or(0, |at| at + 1));
            let folder = if folder.is_empty() { "." } else { folder };
            let folder = Location::parse(folder, &options.storage_options)?;
            walk(folder, Some(&Glob::new(pattern)), files, monitor)?;
        }
    }
    if files.count() == first {
        let message =
            format!("{location}: no such file, and no folder or pattern with files in it");
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    files.sort_from(first, options.natural_order.then_some(natural::compare));
    let names = || files.names().skip(first).map(|(name, _)| name);
    let numbered = |name: &str| name.replace(|c: char| c.is_ascii_digit(), "");
    let swapped = |(a, b): &(&str, &str)| {
        a.len() != b.len() && natural::compare(a, b).is_gt() && numbered(a) == numbered(b)
    };
    if let Some((a, b)) = names().zip(names().skip(1)).find(swapped) {
        let remedy = message!["pass ", Setting::NaturalOrder, " to sort by the numbers"];
        monitor.warn(message!["{a} is read before {b}; ", remedy]);
    }
    Ok(())
}

fn walk(
    folder: Location,
    glob: Option<&Glob>,
    files: &mut ManifestBuilder,
    monitor: &dyn Monitor,
) -> Result<()> {
    let descend =
        |path: &str| glob.map_or_else(|| !is_hidden(path), |glob| glob.admits(path, false));
    files.enter(folder.clone());
    let (mut unfinished, mut hidden) = (None, None);
    let admits = |path: &str| glob.map_or_else(|| !is_hidden(path), |glob| glob.admits(path, true));
    let mut visit = |path: &str, stat: Stat| {
        if let Some(below) = path.strip_suffix(UNFINISHED)
            && (below.is_empty() || below.strip_suffix('/').is_some_and(descend))
        {
            unfinished = Some(folder.join(below));
        }
        if admits(path) {
            files.push(path, stat);
            if files.count().is_multiple_of(1024) {
                monitor.progress(Progress::Listing { files: files.count() as u64 });
            }
        } else if let (above, name) = path.split_at(path.rfind('/').map_or(0, |at| at + 1))
            && let Some(plain) = name.strip_prefix('_').filter(|plain| plain.contains('.'))
            && admits(&format!("{above}{plain}"))
        {
            // This may be data, such as `_DSC0001.jpg`: markers have no extension.
            hidden = Some(folder.join(path));
        }
        ControlFlow::Continue(())
    };
    wait(monitor, folder.list(&descend, &mut visit))??;
    if let Some(file) = hidden {
        monitor.warn(message![
            "left out files whose names start with an underscore, such as {file}; add the pattern _* to read them"
        ]);
    }
    unfinished.map_or(Ok(()), |folder| {
        let remedy = "wait for its job, run that job again, or run shardmill clean";
        Err(Error::data(format!("{folder} is an unfinished folder of parts; {remedy}")))
    })
}
