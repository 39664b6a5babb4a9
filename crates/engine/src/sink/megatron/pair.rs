//! Writes the two files. Each row is one sequence, and one document.

use arrow_schema::DataType;
use bytes::Bytes;
use shardmill_store::{Condition, Location};

use crate::exec::{BLOCK_BYTES, wait};
use crate::job::Report;
use crate::sink::file::Outlet;
use crate::{Error, Monitor, Result};

const MAGIC: &[u8] = b"MMIDIDX\0\0";
const VERSION: u64 = 1;
/// The types that Megatron has a code for.
pub(super) const TYPES: [(u8, DataType); 5] = [
    (1, DataType::UInt8),
    (3, DataType::Int16),
    (4, DataType::Int32),
    (5, DataType::Int64),
    (8, DataType::UInt16),
];

/// The `.bin` and the `.idx`.
pub(super) fn files(prefix: &Location) -> Result<[Location; 2]> {
    let folder = prefix
        .parent()
        .ok_or_else(|| Error::usage(format!("{prefix} is no prefix; add a name to it")))?;
    Ok(["bin", "idx"].map(|extension| folder.join(&format!("{}.{extension}", prefix.name()))))
}

/// What may be in the pair's place.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Found {
    Nothing,
    /// The same bytes, from another run of the job.
    Own,
    Other,
}

pub(super) struct Pair {
    tokens: Outlet,
    /// Each length with the number of rows in a run that have it, so that packed rows take no memory.
    lengths: Vec<(i32, u32)>,
    report: Report,
}

impl Pair {
    /// Stores what `fill` adds. Another pair's index goes first, and the new one comes last.
    pub fn write<T>(
        prefix: &Location,
        (code, width): (u8, usize),
        found: Found,
        monitor: &dyn Monitor,
        fill: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(Report, T)> {
        let [bin, idx] = files(prefix)?;
        let condition = if found == Found::Nothing { Condition::Absent } else { Condition::Any };
        let mut pair = Self {
            tokens: Outlet::upload(&bin, condition),
            lengths: Vec::new(),
            report: Report::default(),
        };
        let mut index = Outlet::upload(&idx, condition);
        let write = || {
            let filled = fill(&mut pair)?;
            if pair.report.bytes == 0 {
                return Err(Error::data(
                    "there are no tokens to write, and Megatron cannot read an empty file",
                ));
            }
            pair.write_index(&mut index, code, width, monitor)?;
            monitor.check()?;
            if found == Found::Other {
                wait(&(), idx.delete())??;
            }
            pair.tokens.finish(&())?;
            index.finish(&()).map(|()| filled)
        };
        let written = crate::exec::guard(write);
        if written.is_err() {
            [pair.tokens, index].into_iter().for_each(Outlet::abort);
        }
        Ok((Report { files: 2, ..pair.report }, written?))
    }

    pub fn add_tokens(&mut self, bytes: Bytes, monitor: &dyn Monitor) -> Result<()> {
        self.report.bytes += bytes.len() as u64;
        self.tokens.write(bytes, monitor)
    }

    pub fn add_row(&mut self, length: i32) {
        self.report.rows += 1;
        match self.lengths.last_mut() {
            Some((last, count)) if *last == length && *count < u32::MAX => *count += 1,
            _ => self.lengths.push((length, 1)),
        }
    }

    fn write_index(
        &mut self,
        out: &mut Outlet,
        code: u8,
        width: usize,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        let rows = self.report.rows;
        let mut buffer = [
            MAGIC,
            &VERSION.to_le_bytes(),
            &[code],
            &rows.to_le_bytes(),
            &(rows + 1).to_le_bytes(),
        ]
        .concat();
        self.report.bytes += buffer.len() as u64 + 20 * rows + 8;
        let mut put = |bytes: &[u8]| {
            buffer.extend_from_slice(bytes);
            if buffer.len() < BLOCK_BYTES {
                Ok(())
            } else {
                out.write(std::mem::take(&mut buffer).into(), monitor)
            }
        };
        let lengths = || {
            self.lengths
                .iter()
                .flat_map(|&(length, count)| std::iter::repeat_n(length, count as usize))
        };
        lengths().try_for_each(|length| put(&length.to_le_bytes()))?;
        lengths().try_fold(0u64, |start, length| {
            put(&start.to_le_bytes()).map(|()| start + length as u64 * width as u64)
        })?;
        (0..=rows).try_for_each(|sequence| put(&sequence.to_le_bytes()))?;
        out.write(buffer.into(), monitor)
    }
}
