//! `pack`: documents become rows of one length. One thread lays the rows out from the documents'
//! lengths, and all copy the tokens.

use std::collections::BTreeSet;
use std::mem::take;
use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};
use serde::{Deserialize, Serialize};
use shardmill_tokens::pack::{Documents, Layout, Segment, Shape, best_fit};
use shardmill_tokens::{LOSS_MASK, TOKENS};

use super::operator::{Context, Kernel, Needed, Operator, Properties};
use super::ordered::OrderedBlocks;
use crate::exec::{self, BLOCK_BYTES, Split, Step};
use crate::source::{Block, Position, Scan, Tally, lazy};
use crate::{Error, Monitor, Result};

const LONGEST_ROW: usize = 1 << 24;
/// Best fit pads less the more documents it chooses among. It takes at least the first number of
/// tokens, and goes on until it has enough documents or the second. The rows depend on all three.
const WINDOW_TOKENS: std::ops::Range<usize> = 2 << 20..16 << 20;
const WINDOW_DOCUMENTS: usize = 4096;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PackMethod {
    Concat,
    BestFit,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Pack {
    pub length: usize,
    pub method: PackMethod,
    pub pad: Option<i64>,
}

impl Pack {
    fn shape(&self, input: &Schema) -> Result<Shape> {
        Shape::new(input, self.length, self.pad.unwrap_or(0))
            .map_err(|error| Error::usage(error.cause))
    }
}

impl Operator for Pack {
    fn properties(&self) -> Properties {
        Properties { needs_chunks: true, makes_tokens: true, ..Properties::native() }
    }

    fn describe(&self) -> (&'static str, String) {
        let method = if self.method == PackMethod::Concat { "concat" } else { "best_fit" };
        let pad = self.pad.map(|pad| format!(", pad={pad}")).unwrap_or_default();
        ("pack", format!("{}, method={method}{pad}", self.length))
    }

    fn check(&self) -> Result<()> {
        match self.length {
            1..=LONGEST_ROW => Ok(()),
            other => Err(Error::usage(format!(
                "a packed row has 1 to {LONGEST_ROW} tokens, not {other}"
            ))),
        }
    }

    fn note_nulls(&self, columns: &mut BTreeSet<String>) {
        columns.clear();
    }

    fn schema(&self, input: SchemaRef) -> Result<SchemaRef> {
        Ok(self.shape(&input)?.schema)
    }

    fn needs(&self, _: Needed, _: &Schema) -> Needed {
        Some([TOKENS, LOSS_MASK].map(String::from).into())
    }

    fn kernel(&self, context: &Context) -> Kernel {
        let (pack, step, files) = (*self, context.step, context.files.cloned());
        Kernel::Ordered(Box::new(move |input| {
            let taken = input.first_state() as usize;
            let (shape, current, tally, batches, ended) = Default::default();
            Box::new(Packer {
                pack,
                step,
                files,
                input,
                shape,
                current,
                taken,
                tally,
                batches,
                ended,
            })
        }))
    }
}

/// The input block that is being packed.
struct Current {
    documents: Arc<Documents>,
    /// The rows that are left, and the number among the input's of the block's first.
    rows: std::ops::Range<usize>,
    first_row: u64,
    file: usize,
    chunk: u64,
}

struct Packer {
    pack: Pack,
    step: usize,
    files: Option<Scan>,
    input: OrderedBlocks,
    shape: Option<Arc<Shape>>,
    current: Option<Current>,
    /// How many tokens of the next document earlier rows hold.
    taken: usize,
    /// The counts of what has been read since the last block was given.
    tally: Tally,
    /// The batches that the rows under way draw on.
    batches: Vec<Arc<Documents>>,
    ended: bool,
}

impl Packer {
    /// Reads on until there is a document, or the input ends.
    fn advance(&mut self, monitor: &dyn Monitor) -> Result<Option<&Current>> {
        while !self.ended && self.current.as_ref().is_none_or(|current| current.rows.is_empty()) {
            let first_row = self.input.next_row();
            self.current = None;
            let Some(Block { data, mut tally }) = self.input.next_rows(monitor)? else {
                self.ended = true;
                break;
            };
            self.tally.absorb(&mut tally);
            if data.num_rows() > 0 {
                let shape = self
                    .shape
                    .clone()
                    .map_or_else(|| self.pack.shape(data.schema_ref()).map(Arc::new), Ok)?;
                let documents = self.shape.insert(shape).documents(&data).map_err(|error| {
                    let file = self.files.iter().filter_map(|files| files.locate(tally.file));
                    file.fold(Error::data(error.cause), Error::at)
                })?;
                let (documents, Tally { file, chunk, .. }) = (documents.into(), tally);
                self.current =
                    Some(Current { documents, rows: 0..data.num_rows(), first_row, file, chunk });
            }
        }
        Ok(self.current.as_ref())
    }

    fn position(&self, current: &Current) -> Position {
        self.input
            .position(current.first_row + current.rows.start as u64)
            .with_state(self.taken as u64)
    }

    /// Offers the chunk's documents to `place`, which takes some tokens of each and says whether it
    /// has room for more. Returns whether the chunk has ended.
    fn feed(
        &mut self,
        chunk: u64,
        monitor: &dyn Monitor,
        mut place: impl FnMut(Segment) -> (usize, bool),
    ) -> Result<bool> {
        while self.advance(monitor)?.is_some_and(|current| current.chunk == chunk)
            && let Some(Current { documents, rows, .. }) = &mut self.current
        {
            self.batches.push(documents.clone());
            while rows.start < rows.end {
                let whole = documents.tokens(rows.start);
                let tokens = (whole.start + self.taken).min(whole.end)..whole.end;
                let (taken, has_room) = place(Segment { batch: self.batches.len() - 1, tokens });
                self.taken += taken;
                if self.taken >= whole.len() {
                    (rows.start, self.taken) = (rows.start + 1, 0);
                }
                if !has_room {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

fn filled(
    shape: &Shape,
    layout: &Layout,
    batches: &[Arc<Documents>],
    tally: Tally,
) -> Result<Block> {
    let rows = shape.fill(layout, batches).map_err(|error| Error::data(error.cause))?;
    Ok(Block::of_counts(tally).with_rows(rows))
}

impl Split<Block> for Packer {
    fn step(&mut self, monitor: &dyn Monitor) -> Result<Step<Block>> {
        if self.ended {
            return Ok(Step::Done);
        }
        self.advance(monitor)?;
        let Some((current, shape)) = self.current.as_ref().zip(self.shape.clone()) else {
            return Ok(Step::ready(Block::of_counts(self.tally.take())));
        };
        let (position, &Current { file, chunk, .. }) =
            (Some(self.position(current).into()), current);
        let (Pack { length, method, pad }, most_rows) =
            (self.pack, (BLOCK_BYTES / shape.row_bytes()).max(1));
        if method == PackMethod::Concat {
            let mut layout = Layout::default();
            let place = |segment| (layout.append(segment, length), layout.rows() < most_rows);
            match (self.feed(chunk, monitor, place)?, pad) {
                (true, Some(_)) => layout.pad_open_row(),
                (true, None) => {
                    self.tally.steps.at(self.step).dropped += layout.drop_open_row() as u64
                }
                (false, _) => {}
            }
            let (tally, batches) =
                (Tally { file, chunk, position, ..self.tally.take() }, take(&mut self.batches));
            return Ok(Step::work(move || filled(&shape, &layout, &batches, tally)));
        }
        let (mut documents, mut tokens) = (Vec::new(), 0);
        self.feed(chunk, monitor, |segment| {
            let own = segment.tokens.len();
            tokens += own;
            documents.extend(Some(segment).filter(|_| own > 0));
            let most = if documents.len() < WINDOW_DOCUMENTS {
                WINDOW_TOKENS.end
            } else {
                WINDOW_TOKENS.start
            };
            (own, tokens < most)
        })?;
        let (mut tally, batches) =
            (Tally { file, chunk, position, ..self.tally.take() }, take(&mut self.batches));
        Ok(Step::Fork(lazy(tokens * (shape.row_bytes() / length), move |_| {
            let mut layouts = best_fit(documents, length, most_rows);
            layouts.resize_with(layouts.len().max(1), Layout::default);
            let blocks = layouts.into_iter().map(move |layout| (layout, tally.take()));
            Ok(exec::tasks(blocks, move |(layout, tally)| filled(&shape, &layout, &batches, tally)))
        })))
    }
}
