//! Turns a plan into splits. Each ordered operator reads a pipeline of its own, on the same pool.

use std::sync::Arc;

use arrow_schema::SchemaRef;

use super::counting::counted;
use super::definition::{Plan, Source};
use super::peek::Peeked;
use super::pushdown::{narrowed, pruning};
use crate::exec::{self, Allowance, Pool, Split};
use crate::ops::{Context, Input, Kernel, MapBatch, Op, OrderedBlocks, Root, RowError};
use crate::ops::{read_files, read_source};
use crate::source::{Block, Failure, Pieces, Position, Pruning, Scan, resumed};
use crate::{Monitor, Resources, Result};

/// What the consumer of a pass asks for.
#[derive(Clone)]
pub(crate) struct Request {
    pub pool: Pool,
    pub resources: Resources,
    /// The allowance of the source and all operators together.
    pub bytes: usize,
    pub from: Position,
    /// Whether strings and bytes may come as views, whatever the schema says.
    pub views: bool,
    /// Brings every block to this schema.
    pub schema: Option<SchemaRef>,
}

impl Request {
    pub fn reading(resources: &Resources) -> Self {
        Self {
            pool: Pool::new(resources),
            resources: *resources,
            bytes: resources.reading(),
            from: Position::default(),
            views: false,
            schema: None,
        }
    }

    pub fn allowance(&self, bytes: usize, waiters: usize) -> Allowance {
        Allowance { pool: self.pool.clone(), bytes, waiters, lead: bytes }
    }
}

/// A pass through so many operators, which is taken over.
pub(super) type TakenOver = Option<(usize, Peeked)>;

/// A plan, ready to be started at any position and up to any operator.
#[derive(Clone)]
pub(super) struct Execution {
    /// With its scan narrowed.
    plan: Arc<Plan>,
    pruning: Option<Pruning>,
    request: Request,
    /// For each operator, whether it reads its input in order.
    is_ordered: Vec<bool>,
    /// The allowances of the source, of each ordered operator's blocks, and of each exchange.
    bytes: (usize, usize, usize),
}

impl Execution {
    pub fn new(plan: &Plan, request: &Request, monitor: &dyn Monitor) -> Result<Self> {
        let (mut plan, mut request, mut pruned) = (plan.clone(), request.clone(), None);
        if let Source::Files(scan) = &plan.source {
            let scan = narrowed(scan, &plan, &request.resources, monitor)?;
            pruned = pruning(&scan, &plan, &request.resources, monitor)?;
            plan.source = Source::Files(scan);
        }
        let context = Context::default();
        let is_ordered = Vec::from_iter(
            plan.ops.iter().map(|op| !matches!(op.kernel(&context), Kernel::Map(_))),
        );
        let exchanges = plan.ops.iter().filter_map(Op::exchange).count();
        // A shuffle would have to copy the text out of the views.
        request.views &=
            plan.is_native() && (plan.first_shuffle().is_none() || plan.properties().makes_tokens);
        let all = if exchanges > 0 { request.bytes / 2 } else { request.bytes };
        // However many operators there are, the source has half of the memory.
        let ordered = is_ordered.iter().filter(|&&it| it).count();
        let each = all / 2 / ordered.max(1);
        let bytes = (all - each * ordered, each, request.resources.memory() / 4 / exchanges.max(1));
        Ok(Self { plan: plan.into(), pruning: pruned, request, is_ordered, bytes })
    }

    /// The number of ordered operators among the first `ops`.
    fn depth(&self, ops: usize) -> usize {
        self.is_ordered[..ops].iter().filter(|&&it| it).count()
    }

    /// A reader of what the first `ops` operators give.
    pub fn reader<T: exec::Weigh + Send + 'static>(
        &self,
        root: Root<T>,
        ops: usize,
        from: &Position,
    ) -> OrderedBlocks<T> {
        let steps = if self.plan.ops.is_empty() { 0 } else { ops + 1 };
        OrderedBlocks::new(root, from, self.depth(ops), steps)
    }

    /// The blocks of the first `ops` operators, with `map` applied.
    pub fn blocks(
        &self,
        ops: usize,
        from: &Position,
        (taken, map): (TakenOver, Option<MapBatch>),
        monitor: &dyn Monitor,
    ) -> Result<OrderedBlocks> {
        let (split, allowance) = self.root(ops, from, taken, monitor)?;
        let split = map.into_iter().fold(split, |split, map| self.mapped(split, ops, map));
        Ok(self.reader((split, allowance), ops, from))
    }

    /// What the first `ops` operators give.
    pub fn root(
        &self,
        ops: usize,
        from: &Position,
        taken: TakenOver,
        monitor: &dyn Monitor,
    ) -> Result<Root> {
        let (plan, (_, each, _)) = (&self.plan, self.bytes);
        let (split, allowance): Root = match (taken, ops.checked_sub(1)) {
            (Some((done, pass)), _) if done == ops => {
                (Box::new(pass), self.request.allowance(each / 2, 1))
            }
            (_, None) => self.source(from, monitor)?,
            (taken, Some(last)) => {
                let units = plan.marker().filter(|(at, _)| *at > last).map(|_| plan.units());
                match plan.ops[last].kernel(&Context { files: plan.scan(), step: ops, units }) {
                    Kernel::Map(map) => {
                        let (split, allowance) = self.root(last, from, taken, monitor)?;
                        (self.mapped(split, last, map), allowance)
                    }
                    Kernel::Ordered(start) => {
                        // Without waiters, `threads` bounds the calls of a function that run at once.
                        let waiters = plan.ops[last].properties().is_native.into();
                        (
                            start(self.blocks(last, from, (taken, None), monitor)?),
                            self.request.allowance(each, waiters),
                        )
                    }
                    Kernel::Exchange(start) => {
                        (start(self.input(last, from, taken)), self.request.allowance(each, 1))
                    }
                }
            }
        };
        Ok((counted(split, plan, ops), allowance))
    }

    fn input(&self, ops: usize, from: &Position, mut taken: TakenOver) -> Input {
        let (execution, scan) = (self.clone(), self.plan.scan());
        Input {
            open: Box::new(move |from, map, monitor| {
                execution.blocks(ops, from, (taken.take(), map), monitor)
            }),
            is_repeatable: self.plan.first(ops).is_repeatable(),
            last_chunk: scan
                .filter(|_| self.plan.first(ops).first_shuffle().is_none())
                .map_or(u64::MAX, |scan| scan.chunk_numbers().end),
            from: (from.clone(), self.depth(ops)),
            allowance: self.request.allowance(self.bytes.2, 0),
            stored_bytes: scan.map_or(0, Scan::bytes),
            storage_options: self.plan.storage_options(),
        }
    }

    /// Applies `map` to what the first `ops` operators give.
    fn mapped(
        &self,
        split: Box<dyn Split<Block>>,
        ops: usize,
        map: MapBatch,
    ) -> Box<dyn Split<Block>> {
        let (scan, is_filter) =
            (self.plan.scan().cloned(), matches!(self.plan.ops.get(ops), Some(Op::Filter(_))));
        let has_places = self.depth(ops) == 0 && scan.as_ref().is_none_or(Scan::is_whole);
        let skips = self.plan.ops.get(ops).is_some_and(|op| op.properties().skips_rows);
        exec::mapped(split, move |Block { data, mut tally }| {
            tally.pruned = if is_filter { 0 } else { tally.pruned };
            // A block without columns only carries counts.
            if data.num_columns() == 0 {
                return Ok(Block { data, tally });
            }
            match map(data, &mut tally.warnings) {
                Ok(rows) => {
                    tally.skipped += if skips { tally.rows - rows.num_rows() as u64 } else { 0 };
                    Ok(Block::of_counts(tally).with_rows(rows))
                }
                Err(RowError(error, row)) => {
                    let row = row.filter(|_| has_places && tally.rows == tally.source_rows);
                    let file = scan
                        .as_ref()
                        .and_then(|scan| scan.locate(tally.file))
                        .map(|it| it.to_string());
                    (tally.failure, tally.rows) = (Some(Failure { error, file, row }.into()), 0);
                    Ok(Block::of_counts(tally))
                }
            }
        })
    }

    fn source(&self, from: &Position, monitor: &dyn Monitor) -> Result<Root> {
        let (request, (bytes, ..)) = (&self.request, self.bytes);
        Ok(match &self.plan.source {
            Source::Files(scan) => {
                let read = scan.reader(
                    from.source,
                    (request.views, self.pruning.clone()),
                    &request.resources,
                    monitor,
                )?;
                let allowance = scan.files.allowance(request.pool.clone(), bytes);
                (resumed(from.source, &allowance, read), allowance)
            }
            Source::ReadFiles(scan, function) => {
                let read = |files: Pieces| read_files(&**function, scan, files);
                let allowance = request.allowance(bytes, 0);
                (resumed(from.source, &allowance, read), allowance)
            }
            Source::Pipe(pipe) => (pipe.open()?, request.allowance(bytes, 1)),
            Source::Function(function) => (read_source(&**function), request.allowance(bytes, 1)),
        })
    }
}
