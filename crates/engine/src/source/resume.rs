//! Starts a source in the middle of a file.

use std::ops::Range;

use super::block::Block;
use super::position::Cursor;
use super::steps::{self, Boxed};
use crate::exec::{self, Allowance, Pipeline, Step};

/// From one piece of a file to another, each given by the two indices.
pub type Pieces = Range<(usize, u64)>;

/// The blocks from the cursor on. `read` gives those of a range of files and their pieces.
///
/// Rows have no numbers until their blocks are in order, so the cursor's file goes through a
/// pipeline of its own. No operator sees the rows before the cursor, but their counts are kept.
pub fn resumed(
    from: Cursor,
    allowance: &Allowance,
    read: impl Fn(Pieces) -> Boxed<Block>,
) -> Boxed<Block> {
    let (first, end) = ((from.file, from.piece), (usize::MAX, 0));
    if from.row == 0 {
        return read(first..end);
    }
    let (next, bytes) = ((from.file, from.piece + 1), allowance.bytes / 2);
    let file = Pipeline::new(read(first..next), Allowance { bytes, ..allowance.clone() });
    let (mut file, mut to_drop) = (file, from.row);
    let rest_of_file = steps::from_fn(bytes, move |monitor| {
        let Some(block) = file.next(monitor)? else { return Ok(Step::Done) };
        to_drop = to_drop.saturating_sub(block.tally.passed);
        let dropped = to_drop.min(block.tally.rows);
        to_drop -= dropped;
        let mut block = block.without_first(dropped as usize);
        let pruned_earlier = to_drop.min(block.tally.pruned);
        (to_drop, block.tally.pruned) =
            (to_drop - pruned_earlier, block.tally.pruned - pruned_earlier);
        block.tally.source_rows = block.tally.rows + block.tally.pruned;
        Ok(Step::ready(block))
    });
    exec::forks([rest_of_file, read(next..end)].into_iter())
}
