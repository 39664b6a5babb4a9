//! Gathers blocks into the runs that are encoded as one: a row group, a message, a gzip member.

use arrow_array::RecordBatch;
use shardmill_values::batch_weight;

use crate::exec::Weigh;
use crate::source::Position;

const MOST_ROWS: usize = 1 << 20;

#[derive(Clone, Default)]
pub(super) struct Run {
    pub batches: Vec<RecordBatch>,
    /// The number of the first row among the task's, from zero.
    pub first_row: u64,
    /// Where a pass must start to gather this run again or, for a half, the run that it is of.
    pub position: Position,
    pub rows: usize,
    pub bytes: usize,
    /// With the upkeep of the batches, which counts when they are tiny.
    pub weight: usize,
}

impl Run {
    fn push(&mut self, batch: RecordBatch) {
        self.push_weighed(batch_weight(&batch), batch);
    }

    fn push_weighed(&mut self, bytes: usize, batch: RecordBatch) {
        self.rows += batch.num_rows();
        self.bytes += bytes;
        self.weight += bytes + batch.slice(0, 0).weight();
        self.batches.push(batch);
    }

    pub fn end_row(&self) -> u64 {
        self.first_row + self.rows as u64
    }

    pub fn halves(self) -> [Self; 2] {
        let half =
            |first_row| Self { first_row, position: self.position.clone(), ..Self::default() };
        let (mut front, mut back) =
            (half(self.first_row), half(self.first_row + self.rows as u64 / 2));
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
pub(super) struct RunCutter {
    most_bytes: usize,
    pub filling: Run,
}

impl RunCutter {
    pub fn new(most_bytes: usize, first_row: u64) -> Self {
        Self { most_bytes, filling: Run { first_row, ..Run::default() } }
    }

    /// Takes the rows from `first` on, and returns the runs that are now full.
    pub fn push(
        &mut self,
        batch: RecordBatch,
        first: usize,
        position: impl Fn(usize) -> Position,
    ) -> Vec<Run> {
        let (mut full, end) = (Vec::new(), batch.num_rows());
        let mut batch = batch.slice(first, end - first);
        while batch.num_rows() > 0 {
            let (rows, front_bytes) = self.rows_that_fit_a_run(&batch);
            let front = batch.slice(0, rows);
            batch = batch.slice(rows, batch.num_rows() - rows);
            let Run { bytes, weight, rows: held, .. } = self.filling;
            if bytes + front_bytes > self.most_bytes
                || weight - bytes > self.most_bytes.max(1 << 20)
                || held + rows > MOST_ROWS
            {
                full.extend(self.take());
            }
            if self.filling.rows == 0 {
                self.filling.position = position(end - batch.num_rows() - rows);
            }
            self.filling.push_weighed(front_bytes, front);
        }
        full
    }

    /// With their bytes.
    fn rows_that_fit_a_run(&self, batch: &RecordBatch) -> (usize, usize) {
        let mut rows = batch.num_rows().min(MOST_ROWS);
        loop {
            let bytes = batch_weight(&batch.slice(0, rows));
            if bytes <= self.most_bytes || rows == 1 {
                return (rows, bytes);
            }
            rows = rows.div_ceil(bytes.div_ceil(self.most_bytes));
        }
    }

    pub fn take(&mut self) -> Option<Run> {
        let next = Run { first_row: self.filling.end_row(), ..Run::default() };
        Some(std::mem::replace(&mut self.filling, next)).filter(|run| run.rows > 0)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::cast::AsArray;
    use arrow_array::types::Int64Type;
    use arrow_array::{ArrayRef, Int64Array, StringArray};

    use super::*;

    #[test]
    fn runs_hold_each_row_once_in_order_and_within_their_bound() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let most = random.usize(50..2000);
            let (mut cutter, mut runs, mut rows) = (RunCutter::new(most, 0), Vec::new(), 0);
            for _ in 0..10 {
                let ids = rows..rows + random.i64(0..40);
                rows = ids.end;
                let texts = ids.clone().map(|_| "x".repeat(random.usize(..200)));
                let columns: [(_, ArrayRef); 2] = [
                    ("id", Arc::new(Int64Array::from_iter_values(ids))),
                    ("text", Arc::new(StringArray::from_iter_values(texts))),
                ];
                runs.extend(cutter.push(RecordBatch::try_from_iter(columns).unwrap(), 0, |_| {
                    Position::default()
                }));
            }
            runs.extend(cutter.take());
            assert!(runs.iter().all(|run| run.bytes <= most || run.rows == 1), "seed {seed}");
            let mut ids = Vec::<i64>::new();
            for run in runs.into_iter().flat_map(Run::halves) {
                assert_eq!(run.first_row, ids.len() as u64, "seed {seed}");
                for batch in run.batches {
                    ids.extend(batch.column(0).as_primitive::<Int64Type>().values());
                }
            }
            assert_eq!(ids, Vec::from_iter(0..rows), "seed {seed}");
        }
    }
}
