//! Lists folders of images as torchvision's `ImageFolder` does: the same files, in the same order.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Mutex;

use shardmill_store::{Location, Stat};

use super::output::{is_same_place, leave_out};
use super::walk::folder_and_name;
use crate::exec::{lock, wait};
use crate::source::images::class_of;
use crate::source::manifest::ManifestBuilder;
use crate::source::{ReadOptions, natural};
use crate::{Error, ErrorKind, Monitor, Progress, Result, counted, message};

const EXTENSIONS: [&str; 9] = ["jpg", "jpeg", "png", "webp", "bmp", "ppm", "pgm", "tif", "tiff"];
const DECODED_EXTENSIONS: [&str; 4] = ["jpg", "jpeg", "png", "webp"];
/// Those of images that `ImageFolder` leaves out too.
const OTHER_EXTENSIONS: [&str; 8] = ["gif", "jfif", "jpe", "avif", "heic", "heif", "jxl", "jp2"];

fn has_extension(path: &str, among: &[&str]) -> bool {
    let extension = path.rsplit_once('.').map_or("", |(_, extension)| extension);
    among.iter().any(|known| known.eq_ignore_ascii_case(extension))
}

pub(super) fn is_image(path: &str) -> bool {
    has_extension(path, &EXTENSIONS)
}

/// Cameras start names with an underscore, so here that hides nothing.
fn is_visible(path: &str) -> bool {
    !path.split('/').any(|name| name.starts_with('.') || ["__MACOSX", "@eaDir"].contains(&name))
}

/// By class, then by folder, then by name.
fn key(path: &str) -> (Option<&str>, &str, &str) {
    let (folder, name) = folder_and_name(path);
    (class_of(path), folder.trim_end_matches('/'), name)
}

fn by_bytes(a: &str, b: &str) -> Ordering {
    key(a).cmp(&key(b))
}

fn by_numbers(a: &str, b: &str) -> Ordering {
    class_of(a).cmp(&class_of(b)).then_with(|| natural::compare(a, b))
}

/// How many files of a kind there are, and the first of them by name.
#[derive(Default)]
struct OddFiles(u64, Option<String>);

impl OddFiles {
    fn add(&mut self, path: &str) {
        self.0 += 1;
        self.1 = Some(self.1.take().filter(|first| **first < *path).unwrap_or_else(|| path.into()));
    }

    fn warn(self, (verb, kind): (&str, &str), remedy: &str, monitor: &dyn Monitor) {
        if let Self(count, Some(example)) = self {
            let count = counted(count, "file");
            monitor.warn(message!["{verb} {count} {kind}, such as {example}; {remedy}"]);
        }
    }
}

/// Adds a folder's images, and gives the names of its folders that are empty.
fn walk(
    root: &Location,
    files: &mut ManifestBuilder,
    monitor: &dyn Monitor,
) -> Result<Vec<String>> {
    let (folders, mut filled) = (Mutex::new(BTreeSet::new()), BTreeSet::<String>::new());
    let (first, mut others, mut undecoded) =
        (files.count(), OddFiles::default(), OddFiles::default());
    let descend = |path: &str| {
        lock(&folders).extend((is_visible(path) && !path.contains('/')).then(|| path.to_owned()));
        is_visible(path)
    };
    files.enter(root.clone());
    let mut visit = |path: &str, stat: Stat| {
        if !is_visible(path) {
            return ControlFlow::Continue(());
        }
        if let Some(class) = class_of(path).filter(|class| !filled.contains(*class)) {
            filled.insert(class.into());
        }
        if is_image(path) {
            files.push(path, stat);
            if !has_extension(path, &DECODED_EXTENSIONS) {
                undecoded.add(path);
            }
            if files.count().is_multiple_of(1024) {
                monitor.progress(Progress::Listing { files: files.count() as u64 });
            }
        } else if has_extension(path, &OTHER_EXTENSIONS) {
            others.add(path);
        }
        ControlFlow::Continue(())
    };
    wait(monitor, root.list(&descend, &mut visit))??;
    let named = EXTENSIONS.join(", ");
    let only = format!("only names that end in {named} are read");
    others.warn(("left out", "with other extensions"), &only, monitor);
    let remedy = "to resize or decode them, save them as JPEG, PNG or WebP";
    undecoded.warn(("found", "in BMP, TIFF or Netpbm"), remedy, monitor);
    if files.count() == first {
        let remedy = "name the folder that has a folder of images for each class, not a pattern";
        return Err(Error::new(ErrorKind::NotFound, format!("{root} holds no image; {remedy}")));
    }
    let classes: BTreeSet<_> = files.listed_from(first).filter_map(|it| class_of(it.1)).collect();
    if let Some(name) = filled.iter().find(|name| !classes.contains(name.as_str())) {
        monitor.warn(message![
            "the folder {name:?} holds files but no image, and gets no label; empty it if it is a class"
        ]);
    }
    if classes.contains("train")
        && ["val", "valid", "validation", "test"].iter().any(|it| classes.contains(it))
    {
        monitor.warn(message![
            "the classes of {root} are named like splits; to read one split, name its folder"
        ]);
    }
    Ok(lock(&folders).difference(&filled).cloned().collect())
}

/// The images, and the classes that have none.
pub(super) fn list(
    roots: impl Iterator<Item = Result<Location>>,
    options: &ReadOptions,
    monitor: &dyn Monitor,
) -> Result<(ManifestBuilder, Vec<String>)> {
    let (mut files, mut empty) = (ManifestBuilder::default(), BTreeSet::new());
    for root in roots {
        let (root, first) = (root?, files.count());
        if wait(monitor, root.stat())?.is_ok_and(|stat| stat.is_some()) {
            return Err(Error::usage(format!("{root} is a file; name the folder of the images")));
        }
        let is_output = |class: &String| {
            options.output.as_ref().is_some_and(|url| is_same_place(&root.join(class), url))
        };
        empty.extend(walk(&root, &mut files, monitor)?.into_iter().filter(|it| !is_output(it)));
        files.sort_from(first, Some(if options.natural_order { by_numbers } else { by_bytes }));
    }
    options.output.iter().for_each(|url| leave_out(&mut files, url, monitor));
    if !files.names().any(|(name, _)| class_of(name).is_some()) {
        return Ok((files, Vec::new()));
    }
    let mut classless = OddFiles::default();
    files.retain_listed(|name, _| {
        match class_of(name) {
            Some(class) => _ = empty.remove(class),
            None => classless.add(name),
        }
        class_of(name).is_some()
    });
    classless.warn(
        ("left out", "outside the classes' folders"),
        "move them into one to read them",
        monitor,
    );
    if let Some(class) = empty.first() {
        monitor.warn(message![
            "the folder {class:?} is empty, and has a label all the same; remove it if it is no class"
        ]);
    }
    Ok((files, Vec::from_iter(empty)))
}
