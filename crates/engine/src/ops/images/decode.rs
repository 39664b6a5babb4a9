//! `decode_images`: a column of image files becomes a column of square tensors.

use std::sync::Arc;

use arrow_array::{Array, FixedSizeListArray, RecordBatch, UInt8Array};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};
use shardmill_images::{Crop, Decoding};
use shardmill_values::tensor_field;
use xxhash_rust::xxh3::xxh3_64;

use super::column::ImageColumn;
use crate::exec::{BLOCK_BYTES, Split, Step};
use crate::ops::operator::{Context, Kernel, Needed, Operator, Properties, RowError};
use crate::ops::ordered::PlacedBlocks;
use crate::ops::with_columns::replaced;
use crate::source::{Block, Failure, Scan, Tally};
use crate::{Error, Message, Monitor, Result};

const LARGEST_SIZE: u32 = 8192;

/// A loader's seed and epoch. Anywhere else both are 0.
#[derive(Clone, Copy, Default)]
pub struct Round {
    pub seed: u64,
    pub epoch: u64,
}

impl Round {
    /// What decides a row's crop and flip. A resumed run depends on it, so it never changes.
    pub(crate) fn key(self, row: u128) -> u64 {
        let words = [self.seed, self.epoch, row as u64, (row >> 64) as u64];
        xxh3_64(words.map(u64::to_le_bytes).as_flattened())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct DecodeImages {
    pub column: String,
    #[serde(flatten)]
    pub decoding: Decoding,
    /// Whether bad images are left out.
    #[serde(default)]
    pub skips: bool,
    #[serde(skip)]
    pub round: Round,
}

impl DecodeImages {
    /// `key` gives each row's [`Round::key`]. With `skipped`, a bad image is a warning there.
    pub(crate) fn apply(
        &self,
        batch: &RecordBatch,
        key: impl Fn(usize) -> u64,
        skipped: Option<&mut Vec<Message>>,
    ) -> Result<RecordBatch, RowError> {
        let (images, each) =
            (ImageColumn::named(batch, &self.column)?, self.decoding.tensor_bytes());
        let mut pixels = Vec::with_capacity(each * batch.num_rows());
        let append = |row| self.decoding.append(&images.image(row)?, key(row), &mut pixels);
        let rows = images.good_rows(skipped, append)?;
        let (item, pixels) =
            (Field::new_list_field(DataType::UInt8, true), UInt8Array::from(pixels));
        let tensors =
            FixedSizeListArray::try_new(item.into(), each as i32, Arc::new(pixels), None)?;
        let (field, size) = (
            Field::new(&self.column, tensors.data_type().clone(), true),
            self.decoding.size as usize,
        );
        let column = (tensor_field(field, &[3, size, size]), Arc::new(tensors) as _);
        Ok(replaced(&rows, &self.column, vec![column])?)
    }
}

/// Tensors can be a hundred times the size of their files, so a block is decoded in slices.
struct Slices {
    decode: Arc<DecodeImages>,
    files: Option<Scan>,
    input: PlacedBlocks,
    /// The rest of a block, the place of its first row, and that row's number in its file.
    rest: Option<(Block, u128, Option<u64>)>,
}

impl Split<Block> for Slices {
    fn step(&mut self, monitor: &dyn Monitor) -> Result<Step<Block>> {
        if self.rest.is_none() {
            self.rest = self.input.next(monitor)?.map(|(block, place)| {
                let is_whole = self.files.as_ref().is_none_or(Scan::is_whole);
                let in_file = self.input.blocks.row_in_file(&block.tally).filter(|_| is_whole);
                (block, place, in_file)
            });
        }
        let Some((mut block, place, in_file)) = self.rest.take() else { return Ok(Step::Done) };
        let (rows, &Tally { file, chunk, .. }) = (block.data.num_rows(), &block.tally);
        let most = (2 * BLOCK_BYTES).div_ceil(self.decode.decoding.tensor_bytes());
        if rows > most {
            let rest = Block::of_counts(Tally { file, chunk, ..Tally::default() });
            let (first, later) = (block.data.slice(0, most), block.data.slice(most, rows - most));
            let in_file = in_file.map(|row| row + most as u64);
            self.rest = Some((rest.with_rows(later), place + most as u128, in_file));
            block = block.with_rows(first);
        }
        let (decode, file) =
            (self.decode.clone(), self.files.as_ref().and_then(|it| it.locate(file)));
        Ok(Step::work(move || {
            if block.data.num_columns() == 0 {
                return Ok(block);
            }
            let key = |row: usize| decode.round.key(place + row as u128);
            let skipped = decode.skips.then_some(&mut block.tally.warnings);
            let rows =
                decode.apply(&block.data, key, skipped).map_err(|RowError(error, row)| {
                    Failure { error, file: file.map(|it| it.to_string()), row }.with_place(in_file)
                })?;
            block.tally.skipped += (block.data.num_rows() - rows.num_rows()) as u64;
            Ok(block.with_rows(rows))
        }))
    }
}

impl Operator for DecodeImages {
    fn properties(&self) -> Properties {
        let (needs_chunks, added_bytes) = (self.decoding.is_random(), self.decoding.tensor_bytes());
        let (is_row_for_row, skips_rows) = (!self.skips, self.skips);
        let usual = Properties::row_for_row();
        Properties { needs_chunks, added_bytes, is_row_for_row, skips_rows, ..usual }
    }

    fn describe(&self) -> (&'static str, String) {
        let Decoding { size, crop, flip } = self.decoding;
        let crop = match crop {
            Some(Crop::Center) => ", crop=center",
            Some(Crop::Random) => ", crop=random",
            None => "",
        };
        let flip = if flip { ", flip" } else { "" };
        ("decode_images", format!("{}, size={size}{crop}{flip}", self.column))
    }

    fn check(&self) -> Result<()> {
        match self.decoding.size {
            1..=LARGEST_SIZE => Ok(()),
            size => Err(Error::usage(format!("size is {size}; pass one from 1 to {LARGEST_SIZE}"))),
        }
    }

    fn note_nulls(&self, columns: &mut std::collections::BTreeSet<String>) {
        columns.remove(&self.column);
    }

    fn schema(&self, input: SchemaRef) -> Result<SchemaRef> {
        Ok(self.apply(&RecordBatch::new_empty(input), |_| 0, None).map_err(|it| it.0)?.schema())
    }

    fn needs(&self, mut wanted: Needed, _: &Schema) -> Needed {
        wanted.as_mut()?.insert(self.column.clone());
        wanted
    }

    fn kernel(&self, context: &Context) -> Kernel {
        let (decode, files) = (Arc::new(self.clone()), context.files.cloned());
        Kernel::Ordered(Box::new(move |input| {
            Box::new(Slices { decode, files, input: PlacedBlocks::new(input), rest: None })
        }))
    }
}
