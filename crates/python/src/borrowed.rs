//! Batches whose memory is Python's. Freeing such memory takes the GIL, on whichever of the
//! engine's threads drops it last, and that must not happen while the interpreter is finalised.

use std::mem;

use arrow_array::{Array, RecordBatch, RecordBatchOptions, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_data::ArrayData;
use bytes::Bytes;
use shardmill::Result;

use crate::exit;

/// The same memory, which is leaked if it is dropped during the interpreter's exit.
pub fn guarded(batch: &RecordBatch) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(|column| make_array(guarded_array(&column.to_data())));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(batch.schema(), columns.collect(), &options)?)
}

/// The safe `build` would check every string and offset a second time.
#[allow(unsafe_code)]
fn guarded_array(data: &ArrayData) -> ArrayData {
    let nulls = data.nulls().map(|nulls| {
        let bits = guarded_buffer(nulls.buffer());
        NullBuffer::new(BooleanBuffer::new(bits, nulls.offset(), nulls.len()))
    });
    let builder = ArrayData::builder(data.data_type().clone())
        .len(data.len())
        .offset(data.offset())
        .nulls(nulls)
        .buffers(data.buffers().iter().map(guarded_buffer).collect())
        .child_data(data.child_data().iter().map(guarded_array).collect());
    // SAFETY: `data` is valid, and this has its type, length and offset, and its very bytes.
    unsafe { builder.build_unchecked() }
}

fn guarded_buffer(buffer: &Buffer) -> Buffer {
    Bytes::from_owner(Guarded(buffer.clone())).into()
}

struct Guarded(Buffer);

impl AsRef<[u8]> for Guarded {
    fn as_ref(&self) -> &[u8] {
        self.0.as_slice()
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        let buffer = mem::ManuallyDrop::new(mem::take(&mut self.0));
        exit::unless_exiting(|| drop(mem::ManuallyDrop::into_inner(buffer)));
    }
}
