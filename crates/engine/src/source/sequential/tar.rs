//! The files in a tar archive, grouped into WebDataset samples.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};

use ::tar::{Archive, EntryType};
use xxhash_rust::xxh3::xxh3_64;

use super::byte_stream::not_this_format;
use super::compression::is_ours;
use super::tar_columns::TarColumns;
use crate::source::binary::check_size;
use crate::{Error, Result};

const RECORD_BYTES: u64 = 512;
/// A header with its long name and extended attributes.
const MOST_HEADER_BYTES: u64 = 1 << 20;
const MOST_GLOBAL_HEADER_BYTES: u64 = 64 << 20;

/// How many samples are remembered, to find files that lie apart from theirs. Beyond the first
/// number, only those that lack a file are.
const REMEMBERED: usize = 1 << 14;
const MOST_REMEMBERED: usize = 1 << 17;
pub(super) const GROUPING: &str =
    "a sample is the neighbouring files whose paths agree up to the first dot of their names";

/// Neighbouring files whose paths agree up to the first dot of their names.
pub(super) struct Sample {
    pub key: String,
    /// The rest of each name, in lower case, with the file's content.
    pub members: Vec<(String, Vec<u8>)>,
    /// Where the sample starts in the archive.
    pub start: u64,
}

struct Header {
    key: String,
    extension: String,
    size: u64,
    start: u64,
}

pub(super) struct TarSamples {
    bytes: io::Take<Box<dyn BufRead + Send>>,
    /// The next file, whose content has not been read.
    upcoming: Option<Header>,
    /// Whether the last record was of the kind that ends an archive.
    closed: bool,
    /// A file that was left out because its name is no sample's.
    pub stray: Option<String>,
    /// Set once the archive has proved to be shardmill's. Members then have their columns' names.
    pub columns: Option<TarColumns>,
    /// By the hash of a sample's key: a bit for each of its extensions.
    earlier: HashMap<u64, u64>,
    all_extensions: u64,
}

fn cut_short() -> Error {
    Error::data("the tar archive is cut short; copy or write it again")
}

impl TarSamples {
    pub fn new(bytes: Box<dyn BufRead + Send>) -> Self {
        let (upcoming, stray, columns, earlier, all_extensions) = Default::default();
        Self {
            bytes: bytes.take(u64::MAX),
            upcoming,
            closed: true,
            stray,
            columns,
            earlier,
            all_extensions,
        }
    }

    pub fn position(&self) -> u64 {
        u64::MAX - self.bytes.limit()
    }

    /// The content of a member is kept only if `wanted` says so for its extension.
    pub fn next(&mut self, wanted: impl Fn(&str) -> bool) -> Result<Option<Sample>> {
        let mut sample: Option<Sample> = None;
        while let Some(header) =
            self.upcoming.take().map_or_else(|| self.header(), |h| Ok(Some(h)))?
        {
            let start = header.start;
            let new = || Sample { key: header.key.clone(), members: Vec::new(), start };
            let sample = sample.get_or_insert_with(new);
            if sample.key != header.key {
                self.upcoming = Some(header);
                break;
            }
            let mut content = Vec::new();
            if wanted(&header.extension) {
                let name = format_args!("{}.{}", header.key, header.extension);
                check_size(header.size).map_err(|error| error.at(name))?;
                content.reserve_exact(header.size.min(16 << 20) as usize);
                self.bytes.by_ref().take(header.size).read_to_end(&mut content)?;
            }
            self.pass(header.size, content.len() as u64)?;
            sample.members.push((header.extension, content));
            if sample.members.len() > shardmill_text::MAX_COLUMNS {
                let cause = format!("sample {:?} has too many files", sample.key);
                return Err(Error::data(format!("{cause}; {GROUPING}, so take dots out of keys")));
            }
        }
        sample.map(|sample| self.check_is_whole(&sample).map(|()| sample)).transpose()
    }

    /// A key may come again with the same kinds of file, as in joined archives, but not with others.
    fn check_is_whole(&mut self, Sample { key, members, .. }: &Sample) -> Result<()> {
        if self.columns.is_some() {
            // In shardmill's own archives a sample lacks the files of its nulls.
            return Ok(());
        }
        let bit = |(extension, _): &(String, _)| 1u64 << (xxh3_64(extension.as_bytes()) % 64);
        let (hash, own) =
            (xxh3_64(key.as_bytes()), members.iter().fold(0, |all, it| all | bit(it)));
        if self.earlier.get(&hash).is_some_and(|earlier| earlier & own == 0) {
            return Err(Error::data(format!(
                "the files of sample {key:?} lie apart in the archive, and would make two rows; pack \
                 it again sorted by name, so that they are next to each other"
            )));
        }
        self.all_extensions |= own;
        if self.earlier.len()
            < if own == self.all_extensions { REMEMBERED } else { MOST_REMEMBERED }
        {
            self.earlier.insert(hash, own);
        }
        Ok(())
    }

    /// Passes over the rest of a member and its padding.
    fn pass(&mut self, size: u64, read: u64) -> Result<()> {
        let left = size.checked_next_multiple_of(RECORD_BYTES).ok_or_else(cut_short)? - read;
        let passed = io::copy(&mut self.bytes.by_ref().take(left), &mut io::sink())?;
        if passed < left { Err(cut_short()) } else { Ok(()) }
    }

    fn header(&mut self) -> Result<Option<Header>> {
        loop {
            let start = self.position();
            if self.bytes.fill_buf()?.is_empty() {
                return if self.closed { Ok(None) } else { Err(cut_short()) };
            }
            // An archive's entries borrow it, so each header is read as an archive of its own.
            let mut archive = Archive::new(self.bytes.by_ref().take(MOST_HEADER_BYTES));
            let entry = archive.entries()?.next().transpose().map_err(unreadable)?;
            self.closed = entry.is_none();
            let Some(entry) = entry else { continue };
            let (kind, size) = (entry.header().entry_type(), entry.size());
            let path = String::from_utf8(entry.path_bytes().into_owned()).map_err(|error| {
                let name = String::from_utf8_lossy(error.as_bytes());
                Error::data(format!("the name {name:?} is not UTF-8; rename the member"))
            })?;
            let name = path.rfind('/').map_or(0, |at| at + 1);
            match (kind, path[name..].find('.')) {
                (EntryType::Regular | EntryType::Continuous, Some(dot @ 1..)) => {
                    let key = path[..name + dot].trim_start_matches("./").into();
                    let extension = path[name + dot + 1..].to_lowercase();
                    let name = self.columns.as_ref().and_then(|all| all.names.get(&extension));
                    let extension = name.cloned().unwrap_or(extension);
                    return Ok(Some(Header { key, extension, size, start }));
                }
                (EntryType::XGlobalHeader, _) if size <= MOST_GLOBAL_HEADER_BYTES => {
                    let mut record = Vec::new();
                    self.bytes.by_ref().take(size).read_to_end(&mut record)?;
                    self.pass(size, record.len() as u64)?;
                    self.columns = TarColumns::parse(&record)?;
                    continue;
                }
                (EntryType::Link | EntryType::Symlink | EntryType::GNUSparse, Some(1..)) => {
                    return Err(Error::data(format!(
                        "{path:?} is a link or a sparse file; pack the archive with the files' content"
                    )));
                }
                (EntryType::Regular, None) if name < path.len() => self.stray = Some(path),
                _ => {}
            }
            self.pass(size, 0)?;
        }
    }
}

fn unreadable(error: io::Error) -> Error {
    if is_ours(&error) {
        return error.into();
    }
    not_this_format("it is no tar archive, or is damaged or cut short")
}
