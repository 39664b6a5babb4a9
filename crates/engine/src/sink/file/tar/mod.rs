//! WebDataset's tar archives: a row is neighbouring files, one for each value that is not null.

mod members;

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::Schema;
use bytes::Bytes;
use futures::FutureExt;
use shardmill_values::{ValueError, excerpt, text_renderer};
use tar::{Builder, EntryType, Header};
use xxhash_rust::xxh3::xxh3_64;

use super::encoder::{Encoder, Frame, PendingPiece, Piece, Portable, damaged};
use super::runs::Run;
use super::types::in_column;
use crate::exec::{BLOCK_BYTES, Pool};
use crate::source::tar_columns::{KEY, TarColumns};
use crate::{Error, Result, Setting, message};
use members::Member;

const RECORD_BYTES: usize = 512;
const KEY_RULE: &str = "a key is a relative path without a dot in its last part, and differs from \
                        the key before it";

pub(super) struct TarEncoder {
    members: Vec<Member>,
    /// What stands before a row's number, which is its key unless a column gives one.
    prefix: String,
    header: Bytes,
}

fn header(kind: EntryType, mut header: Header, size: usize) -> Header {
    header.set_entry_type(kind);
    header.set_size(size as u64);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header
}

fn is_key(key: &str) -> bool {
    let is_name = |part: &str| !["", ".", ".."].contains(&part) && !part.contains('\0');
    key.split('/').all(is_name) && key.rsplit('/').next().is_some_and(|last| !last.contains('.'))
}

fn bad_key(cause: String) -> Error {
    let remedy =
        message!["mend it, or pass ", Setting::Select, " to leave it out and number the rows"];
    Error::data(message!["column {KEY:?}: {cause}, and {KEY_RULE}; ", remedy])
}

impl TarEncoder {
    /// `part` tells this task's numbered keys from those of the others.
    pub fn new(schema: &Schema, part: Option<u64>) -> Result<Self> {
        let members = Member::all(schema)?;
        let stored = Schema::new(Vec::from_iter(members.iter().map(|it| it.field.clone())));
        let extensions = members.iter().map(|member| member.extension.clone()).collect();
        let (record, mut archive) =
            (TarColumns::record(&stored.into(), extensions)?, Builder::new(vec![]));
        let mut global = header(EntryType::XGlobalHeader, Header::new_ustar(), record.len());
        archive.append_data(&mut global, "pax_global_header", &record[..])?;
        let prefix = part.map(|part| format!("{part:016x}-")).unwrap_or_default();
        Ok(Self { members, prefix, header: std::mem::take(archive.get_mut()).into() })
    }

    fn keys(&self, batch: &RecordBatch, first_row: u64) -> Result<Vec<String>> {
        let rows = 0..batch.num_rows();
        let Some((at, field)) = batch.schema_ref().fields().find(KEY) else {
            let numbered = |row| format!("{}{:09}", self.prefix, first_row + row as u64);
            return Ok(rows.map(numbered).collect());
        };
        let array = batch.column(at);
        let (mut render, nulls) = (text_renderer(field, array)?, array.logical_nulls());
        let key = |row| {
            let mut text = Vec::new();
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                render(row, &mut text)?;
            }
            Ok(String::from_utf8_lossy(&text).into())
        };
        rows.map(key).collect()
    }

    fn piece(&self, run: Run) -> Result<Piece<[u64; 2]>> {
        let padding = 2 * RECORD_BYTES * self.members.len() * run.rows;
        let mut archive = Builder::new(Vec::with_capacity(run.bytes + padding));
        let (mut ends, mut number, mut text) = (None::<[u64; 2]>, run.first_row, Vec::new());
        for batch in &run.batches {
            let first_row = number;
            let failed =
                |member: &Member, error: ValueError| in_column(error, &member.field, first_row);
            let cells = self.members.iter().map(|it| it.cells(batch).map_err(|e| failed(it, e)));
            let mut cells = cells.collect::<Result<Vec<_>>>()?;
            for (row, key) in self.keys(batch, first_row)?.into_iter().enumerate() {
                number += 1;
                let (hash, start) = (xxh3_64(key.as_bytes()), archive.get_ref().len());
                if !is_key(&key) || ends.is_some_and(|[_, last]| last == hash) {
                    let cause = format!("it holds \"{}\"", excerpt(key.as_bytes()));
                    return Err(bad_key(cause).at(format!("row {number}")));
                }
                ends.get_or_insert([hash; 2])[1] = hash;
                for (member, cells) in self.members.iter().zip(&mut cells) {
                    let content =
                        cells.get(row, &mut text).map_err(|e| failed(member, e.at(row)))?;
                    let Some(content) = content else { continue };
                    let mut header = header(EntryType::Regular, Header::new_gnu(), content.len());
                    archive.append_data(
                        &mut header,
                        format!("{key}.{}", member.extension),
                        content,
                    )?;
                }
                if archive.get_ref().len() == start {
                    let cause = "all its values are null, so it would have no file";
                    return Err(Error::data(format!(
                        "row {number}: {cause}; filter such rows out"
                    )));
                }
            }
        }
        let body = std::mem::take(archive.get_mut());
        Ok(Piece::new(run.rows, ends.unwrap_or_default(), vec![body.into()]))
    }
}

impl Frame for TarEncoder {
    /// The hashes of the first and the last key.
    type Entry = [u64; 2];

    fn header(&self) -> Result<Bytes> {
        Ok(self.header.clone())
    }

    fn footer(&self, entries: Vec<(u64, [u64; 2])>, _: u64) -> Result<Bytes> {
        match entries.windows(2).any(|two| two[0].1[1] == two[1].1[0]) {
            true => Err(bad_key("two neighbouring rows have one value".into())),
            false => Ok(Bytes::from_static(&[0; 2 * RECORD_BYTES])),
        }
    }

    fn entry_size(&self, _: &[u64; 2]) -> Result<u64> {
        Ok(0)
    }
}

impl Portable for TarEncoder {
    fn save(&self, entry: [u64; 2], _: u64) -> Result<Bytes> {
        Ok(entry.map(u64::to_le_bytes).concat().into())
    }

    fn load(&self, saved: Bytes, _: u64) -> Result<[u64; 2]> {
        let words: [_; 2] = saved.as_chunks().0.try_into().map_err(|_| damaged())?;
        Ok(words.map(u64::from_le_bytes))
    }
}

impl Encoder for TarEncoder {
    const TAKES_VIEWS: bool = true;

    /// A number takes two records, which is over a hundred times its size.
    fn run_bytes(&self) -> usize {
        match self.members.iter().any(Member::is_binary) {
            true => BLOCK_BYTES / 2,
            false => BLOCK_BYTES / 16,
        }
    }

    fn encode(self: Arc<Self>, run: Run, pool: &Pool) -> PendingPiece<[u64; 2]> {
        pool.run(move || self.piece(run)).boxed()
    }
}
