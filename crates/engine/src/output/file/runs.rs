//! Gathers blocks into the runs that are encoded as one: a row group, a message, a gzip member.

use arrow_array::RecordBatch;
use shardmill_values::batch_weight;

use crate::exec::Weigh;

const MOST_ROWS: usize = 1 << 20;

#[derive(Clone, Default)]
pub(super) struct Run {
    pub batches: Vec<RecordBatch>,
    /// The number of the first row in the whole output, from zero.
    pub first_row: u64,
    pub rows: usize,
    pub bytes: usize,
    /// With the upkeep of the batches, which counts when they are tiny.
    pub weight: usize,
}

impl Run {
    fn push(&mut self, batch: RecordBatch) {
        self.rows += batch.num_rows();
        self.bytes += batch_weight(&batch);
        self.weight += batch.weight();
        self.batches.push(batch);
    }

    fn following(&self) -> Self {
        Self { first_row: self.first_row + self.rows as u64, ..Self::default() }
    }

    pub fn halves(self) -> [Self; 2] {
        let mut front = Self { first_row: self.first_row, ..Self::default() };
        let mut back = Self { first_row: self.first_row + self.rows as u64 / 2, ..Self::default() };
        for batch in self.batches {
            let rows = batch.num_rows().min(self.rows / 2 - front.rows);
            if rows > 0 {
                front.push(batch.slice(0, rows));
            }
            if rows < batch.num_rows() {
                back.push(batch.slice(rows, batch.num_rows() - rows));
            }
        }
        [front, back]
    }
}

/// Runs depend on the blocks alone. One passes `most_bytes` only if it is a single row.
pub(super) struct Gatherer {
    most_bytes: usize,
    pub filling: Run,
}

impl Gatherer {
    pub fn new(most_bytes: usize) -> Self {
        Self { most_bytes, filling: Run::default() }
    }

    /// Returns the runs that are now full.
    pub fn push(&mut self, mut batch: RecordBatch) -> Vec<Run> {
        let mut full = Vec::new();
        while batch.num_rows() > 0 {
            let rows = self.rows_that_fit_a_run(&batch);
            let front = batch.slice(0, rows);
            batch = batch.slice(rows, batch.num_rows() - rows);
            let Run { bytes, weight, rows: held, .. } = self.filling;
            if bytes + batch_weight(&front) > self.most_bytes
                || weight - bytes > self.most_bytes.max(1 << 20)
                || held + rows > MOST_ROWS
            {
                full.extend(self.take());
            }
            self.filling.push(front);
        }
        full
    }

    fn rows_that_fit_a_run(&self, batch: &RecordBatch) -> usize {
        let mut rows = batch.num_rows().min(MOST_ROWS);
        while let bytes = batch_weight(&batch.slice(0, rows))
            && bytes > self.most_bytes
            && rows > 1
        {
            rows = rows.div_ceil(bytes.div_ceil(self.most_bytes));
        }
        rows
    }

    pub fn take(&mut self) -> Option<Run> {
        let next = self.filling.following();
        Some(std::mem::replace(&mut self.filling, next)).filter(|run| run.rows > 0)
    }
}
