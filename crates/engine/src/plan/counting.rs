//! Counts what each step of a plan gives, and reports it.

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use serde::Serialize;
use shardmill_tokens::{LENGTHS, TOKENS};
use shardmill_values::ListRows;

use super::definition::Plan;
use crate::exec::{self, Split};
use crate::ops::Op;
use crate::source::{Block, StepCounts};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct StepReport {
    pub name: &'static str,
    pub rows_in: u64,
    pub rows_out: u64,
}

/// The tokens in the output, of which some are padding, and those that packing left out.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct TokenReport {
    pub tokens: u64,
    pub padded_tokens: u64,
    pub dropped_tokens: u64,
}

/// The items of a column of lists.
fn items(batch: &RecordBatch, name: &str) -> Option<arrow_array::ArrayRef> {
    let lists = ListRows::of(batch.column_by_name(name)?)?;
    let span = lists.span(0..batch.num_rows());
    Some(lists.values.slice(span.start, span.len()))
}

/// Notes on each block that the plan's first `ops` operators have given it.
pub(super) fn counted(
    split: Box<dyn Split<Block>>,
    plan: &Plan,
    ops: usize,
) -> Box<dyn Split<Block>> {
    if plan.ops.is_empty() {
        return split;
    }
    let has_tokens = plan.first(ops).properties().makes_tokens;
    let is_packed = plan.ops[..ops].iter().any(|op| matches!(op, Op::Pack(_)));
    exec::mapped(split, move |mut block: Block| {
        let (rows, counts) = (block.tally.rows + block.tally.pruned, block.tally.steps.at(ops));
        counts.rows = rows;
        if has_tokens && let Some(tokens) = items(&block.data, TOKENS) {
            let lengths = items(&block.data, LENGTHS).filter(|_| is_packed);
            let lengths = lengths.as_ref().and_then(|it| it.as_primitive_opt::<Int32Type>());
            let used = lengths.map(|lengths| lengths.values().iter().map(|&it| it as u64).sum());
            counts.tokens = tokens.len() as u64;
            counts.padded = counts.tokens.saturating_sub(used.unwrap_or(u64::MAX));
        }
        Ok(block)
    })
}

impl Plan {
    /// Nothing for a plan of only selections, limits and functions, or for a part that reads past the
    /// rows of others.
    pub(crate) fn report(
        &self,
        StepCounts(counts): &StepCounts,
    ) -> (Vec<StepReport>, Option<TokenReport>) {
        let properties = self.properties();
        let is_part = self.ops.iter().any(|op| matches!(op, Op::PartSkip(_) | Op::PartLimit(_)));
        if !properties.is_counted || is_part || counts.len() != self.ops.len() + 1 {
            return (Vec::new(), None);
        }
        let steps = self
            .ops
            .iter()
            .zip(counts.windows(2))
            .filter(|(op, _)| !matches!(op, Op::Select(_) | Op::Indexed(_)));
        let steps = steps.map(|(op, two)| StepReport {
            name: op.describe().0,
            rows_in: two[0].rows,
            rows_out: two[1].rows,
        });
        let last = counts[self.ops.len()];
        // Once the lengths are left out, the padding is that of the last step that had them.
        let padded =
            counts.iter().rev().take_while(|it| it.rows == last.rows).map(|it| it.padded).max();
        let (padded_tokens, dropped_tokens) =
            (padded.unwrap_or(0), counts.iter().map(|it| it.dropped).sum());
        let tokens = TokenReport { tokens: last.tokens, padded_tokens, dropped_tokens };
        (steps.collect(), properties.makes_tokens.then_some(tokens))
    }
}
