//! Reads the files of a batch from a folder of images. Nothing is cached.

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};

use crate::exec::wait;
use crate::source::images::{IMAGE, Images};
use crate::source::{InputFile, conformed};
use crate::{Error, Monitor, Result};

/// The requests that one batch has under way.
pub(super) const CONCURRENT_READS: usize = 32;

pub(super) fn read(
    images: &Images,
    files: &[InputFile],
    schema: &SchemaRef,
    monitor: &dyn Monitor,
) -> Result<RecordBatch> {
    let wanted = if schema.fields().find(IMAGE).is_some() { files } else { &[] };
    let contents: Vec<_> = if wanted.iter().all(|file| file.location.local_path().is_some()) {
        let read = |file: &InputFile| Ok::<_, Error>(file.open()?.read_at(0..file.stat.size)?);
        wanted.iter().map(read).collect::<Result<_>>()?
    } else {
        let reads = stream::iter(wanted).map(|it| it.location.read_range(it.stat, 0..it.stat.size));
        wait(monitor, reads.buffered(CONCURRENT_READS).try_collect())??
    };
    let rows = images.rows(files, contents.concat().into(), schema)?;
    conformed(rows, schema)
}
