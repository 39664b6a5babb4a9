//! Whole files, a row each.

use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, RecordBatch, StringArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use super::{Block, InputFile, Reader, Survey, Wanted, lfs, steps};
use crate::exec::Split;
use crate::{Error, Result, Size};

/// An Arrow array holds 2 GiB, and other values of a block may come before this one.
const LARGEST_VALUE: u64 = 2000 << 20;

pub(super) fn check_size(bytes: u64) -> Result<()> {
    if bytes > LARGEST_VALUE {
        let (size, limit) = (Size(bytes), LARGEST_VALUE >> 20);
        return Err(Error::data(format!("{size} is over the {limit} MiB that one value may hold")));
    }
    Ok(())
}

pub(super) struct Binary;

fn row(file: &InputFile, with_bytes: bool) -> Result<Block> {
    let path: ArrayRef = Arc::new(StringArray::from(vec![file.location.to_string()]));
    let (mut columns, mut is_pointer) = (vec![("path", path, true)], false);
    if with_bytes {
        check_size(file.stat.size)?;
        let bytes = file.open()?.read_at(0..file.stat.size)?;
        is_pointer = lfs::is_pointer(&bytes);
        let offsets = OffsetBuffer::from_lengths([bytes.len()]);
        columns.push(("bytes", Arc::new(BinaryArray::try_new(offsets, bytes.into(), None)?), true));
    }
    let mut block = Block::new(RecordBatch::try_from_iter_with_nullable(columns)?, file.stat.size);
    // A repository of code may hold pointers on purpose.
    block.tally.warnings.extend(is_pointer.then(|| lfs::MESSAGE.into()));
    Ok(block)
}

impl Reader for Binary {
    fn schema(&self, _: &InputFile) -> Result<SchemaRef> {
        let fields = [("path", DataType::Utf8), ("bytes", DataType::Binary)];
        Ok(Schema::new(fields.map(|(name, of)| Field::new(name, of, true)).to_vec()).into())
    }

    fn split(&self, file: InputFile, wanted: &Wanted) -> Box<dyn Split<Block>> {
        if file.share.start > 0 {
            return steps::none();
        }
        let with_bytes = wanted.schema.fields().find("bytes").is_some();
        let footprint = if with_bytes { file.stat.size.min(LARGEST_VALUE) as usize } else { 0 };
        steps::lazy(footprint, move |_| Ok(steps::one(row(&file, with_bytes)?)))
    }

    fn survey(&self, file: &InputFile, _: &SchemaRef) -> Result<Option<Survey>> {
        Ok(Some(Survey { rows: (file.share.start == 0).into(), ..Survey::default() }))
    }
}
