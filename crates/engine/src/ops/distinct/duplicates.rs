//! Finds the duplicates among sorted hashes, and tells which rows they are.

use arrow_array::cast::AsArray;
use arrow_array::types::Decimal128Type;
use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::Schema;

use crate::exec::Allowance;
use crate::ops::exchange::{Merge, Run, Scratch, Sorter, keys_of, with_keys};
use crate::{Monitor, Result};

fn of_keys(keys: impl IntoIterator<Item = u128>) -> Result<RecordBatch> {
    with_keys(RecordBatch::new_empty(Schema::empty().into()), keys)
}

pub(super) fn hashed_places(
    hashes: impl Iterator<Item = u128>,
    places: impl Iterator<Item = u128>,
) -> Result<RecordBatch> {
    with_keys(of_keys(places)?, hashes)
}

/// The places of a batch's rows, from `first` on, keyed by the hashes in its last column.
pub(crate) fn places_by_hash(hashed: &RecordBatch, first: u128) -> Result<RecordBatch> {
    hashed_places(
        keys_of(hashed).iter().map(|&hash| hash as u128),
        (first..).take(hashed.num_rows()),
    )
}

/// Sorts the places of all rows but the first of each hash, among `runs` of [`hashed_places`] and a
/// range of their keys. `spill` is given the sorter whenever that is full.
pub(crate) fn sorted_duplicates(
    runs: Vec<Run>,
    keys: (u64, u64),
    (allowance, scratch): (&Allowance, &Scratch),
    monitor: &dyn Monitor,
    mut spill: impl FnMut(&mut Sorter) -> Result<()>,
) -> Result<Sorter> {
    let mut merge = Merge::new(runs, keys, allowance.bytes, scratch, monitor)?;
    let mut sorter = Sorter::new(Allowance { bytes: allowance.bytes / 2, ..allowance.clone() });
    let (most, mut previous) = (merge.block_rows, None);
    while let Some(rows) = merge.take(|_, taken| taken < most)? {
        monitor.check()?;
        let rows = rows.gather()?;
        let places = rows.column(0).as_primitive::<Decimal128Type>().values();
        let later = keys_of(&rows)
            .iter()
            .zip(places)
            .filter(|(hash, _)| previous.replace(**hash) == Some(**hash));
        sorter.push(of_keys(Vec::from_iter(later.map(|(_, &place)| place as u128)))?)?;
        if sorter.is_full() {
            spill(&mut sorter)?;
        }
    }
    Ok(sorter)
}

/// The sorted places of the duplicates, which are opened at the first chunk that is asked about.
pub(super) struct Duplicates {
    pub runs: Vec<Run>,
    pub last_chunk: u64,
    pub bytes: usize,
    pub scratch: Scratch,
    pub merge: Option<Merge>,
}

impl Duplicates {
    /// Which of so many rows from the place `first` on are no duplicates. Places must not go back.
    pub fn firsts(
        &mut self,
        first: u128,
        rows: usize,
        monitor: &dyn Monitor,
    ) -> Result<BooleanArray> {
        // A block without rows has no place to open the runs at.
        if rows == 0 {
            return Ok(BooleanArray::new_null(0));
        }
        let merge = match self.merge.take() {
            Some(merge) => merge,
            None => Merge::new(
                std::mem::take(&mut self.runs),
                ((first >> 64) as u64, self.last_chunk),
                self.bytes,
                &self.scratch,
                monitor,
            )?,
        };
        let (merge, mut firsts) = (self.merge.insert(merge), vec![true; rows]);
        let most = merge.block_rows;
        let mut note = |place: u128, taken| {
            let is_wanted = place < first + rows as u128 && taken < most;
            if let Some(row) = place.checked_sub(first).filter(|_| is_wanted) {
                firsts[row as usize] = false;
            }
            is_wanted
        };
        while merge.take(&mut note)?.is_some() {}
        Ok(firsts.into())
    }
}
