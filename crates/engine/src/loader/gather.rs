//! Picks rows out of blocks.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{Field, Schema, SchemaRef};
use arrow_select::interleave::interleave_record_batch;
use shardmill_values::plain_type;

use crate::Result;

/// Copies rows of blocks into a batch of their own.
pub(super) fn gather<'a>(
    schema: &SchemaRef,
    rows: impl IntoIterator<Item = (&'a RecordBatch, usize)>,
) -> Result<RecordBatch> {
    let (mut blocks, mut indices) = (Vec::new(), HashMap::new());
    let pick = |(block, row)| {
        let index = indices.entry(std::ptr::from_ref(block)).or_insert_with(|| {
            blocks.push(block);
            blocks.len() - 1
        });
        (*index, row)
    };
    let picks: Vec<_> = rows.into_iter().map(pick).collect();
    if picks.is_empty() {
        return decode_dictionaries(RecordBatch::new_empty(schema.clone()));
    }
    Ok(interleave_record_batch(&blocks, &picks)?)
}

/// Blocks have dictionaries of their own, which together might not fit the type of their keys.
pub(super) fn decode_dictionaries(block: RecordBatch) -> Result<RecordBatch> {
    let is_plain = |array: &ArrayRef| plain_type(array.data_type()) == array.data_type();
    if block.columns().iter().all(is_plain) {
        return Ok(block);
    }
    let (mut fields, mut arrays) = (Vec::new(), Vec::new());
    for (field, array) in block.schema_ref().fields().iter().zip(block.columns()) {
        let plain = plain_type(field.data_type());
        fields.push(Field::clone(field).with_data_type(plain.clone()).with_nullable(true));
        arrays.push(arrow_cast::cast(array, plain)?);
    }
    let options = RecordBatchOptions::new().with_row_count(Some(block.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?)
}
