//! Batches for a consumer in this process.

use arrow_array::RecordBatch;

use super::dataset::Dataset;
use super::execute::Request;
use super::file_order::RowOrder;
use super::stream::Stream;
use crate::exec::{BLOCK_BYTES, Weigh};
use crate::ops::Batcher;
use crate::{Monitor, Result};

const MOST_JOINED_FILES: usize = 1024;

pub struct BatchIterator {
    stream: Stream<RecordBatch>,
    batcher: Batcher,
    ended: bool,
    /// How many small files may share the next batch. It starts at one, so that the first batch
    /// comes at once, and doubles. `None` where batches have a size, or are the user's own.
    joined_files: Option<usize>,
}

impl BatchIterator {
    /// Batches of `rows` rows, the last aside, or else of about a mebibyte. None is empty.
    /// `uniform` gives them all the [`Dataset::settled_schema`].
    pub fn new(
        dataset: &Dataset,
        rows: Option<usize>,
        uniform: bool,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        dataset.warn_of_file_order(RowOrder::Kept, monitor);
        let schema = uniform.then(|| dataset.settled_schema(monitor)).transpose()?;
        let stream = dataset.stream(
            Request { schema, ..Request::reading(dataset.resources()) },
            monitor,
            Ok,
        )?;
        // Joining may widen a dictionary's keys, and so change the schema.
        let joins = rows.is_none() && !uniform && dataset.plan().is_native();
        Ok(Self {
            stream,
            batcher: Batcher::new(rows),
            ended: false,
            joined_files: joins.then_some(1),
        })
    }

    pub fn next(&mut self, monitor: &dyn Monitor) -> Result<Option<RecordBatch>> {
        if let Some(batch) = self.batcher.pop(self.ended)? {
            return Ok(Some(batch));
        }
        let (mut files, mut bytes) = (0, 0);
        loop {
            let gathers =
                self.joined_files.is_some_and(|most| files < most) && bytes < BLOCK_BYTES / 4;
            if self.ended || !gathers {
                let batch = self.batcher.pop(self.ended)?;
                if batch.is_some() || self.ended {
                    self.joined_files =
                        self.joined_files.map(|most| (2 * most).min(MOST_JOINED_FILES));
                    return Ok(batch);
                }
            }
            let Some(batch) = self.stream.next(monitor)? else {
                self.ended = true;
                continue;
            };
            if self.joined_files.is_some() {
                files += 1;
                bytes += batch.weight();
                // A full block is never copied for the sake of a small one before it.
                if batch.weight() >= BLOCK_BYTES / 4
                    && let Some(small) = self.batcher.pop(true)?
                {
                    self.batcher.push(batch);
                    return Ok(Some(small));
                }
            }
            self.batcher.push(batch);
        }
    }
}
