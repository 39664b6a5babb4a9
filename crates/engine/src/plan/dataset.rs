//! A plan with its resources, and with what has been learnt of its rows.

use std::sync::{Arc, Mutex, OnceLock};

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
use shardmill_tokens::{LOSS_MASK, TOKENS};

use super::definition::{Plan, Source};
use super::execute::{Execution, Request, TakenOver};
use super::peek::Peeked;
use super::pushdown::narrowed;
use super::stream::Stream;
use crate::exec::Weigh;
use crate::ops::{
    Apply, DecodeImages, Function, Limit, MapBatch, Op, OrderedBlocks, ResizeImages, Role, Select,
};
use crate::retype::check_nesting;
use crate::source::{
    AsWritten, Block, Consumer, Files, Format, Pipe, Provenance, ReadOptions, Scan, items,
};
use crate::{Monitor, Resources, Result};

const OPENING_ROWS: usize = 10_000;

#[derive(Clone)]
pub struct Dataset(Arc<Node>);

struct Node {
    plan: Plan,
    resources: Resources,
    /// The dataset of the same plan without its last operator.
    parent: Option<Dataset>,
    schema: OnceLock<SchemaRef>,
    settled_schema: OnceLock<SchemaRef>,
    /// A pass that was started to see its first rows, and that the next reader takes over.
    peeked: Mutex<Option<Peeked>>,
}

impl Dataset {
    /// Lists the inputs, and reads none of their data.
    pub fn read(
        inputs: &[String],
        mut options: ReadOptions,
        resources: Resources,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        resources.check()?;
        if let Some(pipe) = Pipe::of(inputs, &options, resources)? {
            return Ok(Self::of_source(Source::Pipe(Arc::new(pipe)), resources));
        }
        let shared = options.manifest_dir.take();
        let provenance = Provenance::new(inputs, shared.as_deref(), &options.storage_options)?;
        let mut files = Files::list(inputs, options, monitor)?;
        files.manifest.provenance = provenance;
        Ok(Self::of_source(Source::Files(Scan::new(Arc::new(files))), resources))
    }

    /// The rows of a function whose role is [`Role::Source`].
    pub fn produced_by(function: Arc<dyn Function>, resources: Resources) -> Result<Self> {
        resources.check().map(|()| Self::of_source(Source::Function(function), resources))
    }

    pub fn of_source(source: Source, resources: Resources) -> Self {
        Self::node(Plan { source, ops: Vec::new() }, resources, None)
    }

    pub(crate) fn of_plan(Plan { source, ops }: Plan, resources: Resources) -> Self {
        ops.into_iter().fold(Self::of_source(source, resources), |dataset, op| dataset.push(op))
    }

    fn node(plan: Plan, resources: Resources, parent: Option<Self>) -> Self {
        let (schema, settled_schema, peeked) = Default::default();
        Self(Arc::new(Node { plan, resources, parent, schema, settled_schema, peeked }))
    }

    pub(super) fn push(&self, op: Op) -> Self {
        let mut plan = self.plan().clone();
        plan.ops.push(op);
        Self::node(plan, self.0.resources, Some(self.clone()))
    }

    /// Adds an operator. A selection moves below limits and shuffles and into the scan, and a [`Role::Reader`]
    /// takes the scan's files in place of its rows. Loader checkpoints rest on this form.
    pub fn then(&self, mut op: Op) -> Result<Self> {
        match &mut op {
            Op::ResizeImages(ResizeImages { skips, .. }) => *skips = self.plan().skips_bad_rows(),
            Op::DecodeImages(DecodeImages { skips, .. }) => {
                // A folder's reader has left out all that does not decode.
                let is_checked = self.scan().is_some_and(|it| it.files.format == Format::Images);
                *skips = self.plan().skips_bad_rows() && !is_checked;
            }
            _ => {}
        }
        let source = |source| Ok(Self::of_source(source, self.0.resources));
        op.check()?;
        // The whole plan reads by chunks, so that a pass begun for an earlier schema can be taken over.
        let indexes_code = matches!(op, Op::Indexed(_)) && !self.plan().is_native();
        let needs_chunks = op.properties().needs_chunks || indexes_code;
        if let Some(scan) = self.scan().filter(|scan| scan.chunks.is_none() && needs_chunks) {
            return self.with_scan(Scan { chunks: Some(0..u64::MAX), ..scan.clone() }).then(op);
        }
        match (&self.plan().source, self.last(), &op) {
            (
                _,
                Some((parent, last @ (Op::Limit(_) | Op::PartLimit(_) | Op::Shuffle(_)))),
                Op::Select(_),
            ) => Ok(parent.then(op)?.push(last.clone())),
            (Source::Files(scan), None, Op::Select(select))
                if let Some(selected) = scan.selecting(&select.0) =>
            {
                source(Source::Files(selected))
            }
            (Source::Files(scan), None, Op::Apply(Apply(reader)))
                if reader.role() == Role::Reader =>
            {
                source(Source::ReadFiles(scan.clone(), reader.clone()))
            }
            (.., Op::TokenizeChat(chat)) => {
                let always = chat.tools.iter().chain([&chat.column]).cloned().collect();
                Ok(self.as_written(AsWritten { always, ..Consumer::Arrow.into() }).push(op))
            }
            _ => Ok(self.push(op)),
        }
    }

    /// The same rows for a consumer that takes nested JSON as it is written. That is this dataset
    /// itself if a function may change values, since it is given structs. So it is if bad rows are
    /// skipped before a filter, which cannot skip a value that its struct does not hold.
    pub fn as_written(&self, how: impl Into<AsWritten>) -> Self {
        let Plan { source, ops } = self.plan();
        let skips = self.scan().is_some_and(|scan| scan.files.skips_json());
        let mut how = how.into();
        // Which rows are bad depends on the types, and an index numbers the loader's.
        if skips && self.plan().marker().is_some() && how.consumer == Consumer::Values {
            how.consumer = Consumer::Loader;
        }
        if ops.iter().any(|op| matches!(op, Op::Pack(_))) {
            how.except.extend([TOKENS, LOSS_MASK].map(String::from));
        }
        let source = match source {
            _ if !ops.iter().all(|op| op.properties().has_schema()) => None,
            _ if skips && !self.plan().is_native() => None,
            Source::Files(scan) if matches!(scan.files.format, Format::Jsonl | Format::Mds) => {
                Some(Source::Files(Scan {
                    as_written: Some(how.after(scan.as_written.as_ref())),
                    ..scan.clone()
                }))
            }
            Source::Pipe(pipe) => pipe.as_written(how).map(|it| Source::Pipe(it.into())),
            _ => None,
        };
        source.map_or(self.clone(), |source| {
            Self::of_plan(Plan { source, ops: ops.clone() }, self.0.resources)
        })
    }

    /// The same operators on another scan.
    pub(crate) fn with_scan(&self, scan: Scan) -> Self {
        Self::of_plan(self.plan().clone().with_scan(|own| *own = scan), self.0.resources)
    }

    /// The dataset of the first `ops` operators.
    pub(crate) fn ancestor(&self, ops: usize) -> &Self {
        self.last()
            .filter(|_| self.plan().ops.len() > ops)
            .map_or(self, |(parent, _)| parent.ancestor(ops))
    }

    /// The same plan with another operator at this index. Passes that were begun through the old
    /// one stop, since the new dataset cannot take them over.
    pub(crate) fn with_op(&self, index: usize, op: Op) -> Self {
        for ops in index + 1..=self.plan().ops.len() {
            drop(self.ancestor(ops).0.peeked.try_lock().ok().and_then(|mut kept| kept.take()));
        }
        let later = self.plan().ops[index + 1..].iter().cloned();
        later.fold(self.ancestor(index).push(op), |dataset, op| dataset.push(op))
    }

    /// The same rows, whichever a selection in the scan would make bad, with only these columns.
    pub(crate) fn narrowed(&self, columns: Vec<String>) -> Self {
        self.push(Op::Select(Select(columns)))
    }

    pub fn limit(&self, rows: u64) -> Self {
        self.push(Op::Limit(Limit(rows)))
    }

    pub fn plan(&self) -> &Plan {
        &self.0.plan
    }

    pub fn scan(&self) -> Option<&Scan> {
        self.plan().scan()
    }

    pub fn resources(&self) -> &Resources {
        &self.0.resources
    }

    /// The last operator, after the dataset that it reads.
    pub(super) fn last(&self) -> Option<(&Self, &Op)> {
        self.0.parent.as_ref().zip(self.plan().ops.last())
    }

    /// From metadata where there is some, and otherwise from the first batch.
    pub fn schema(&self, monitor: &dyn Monitor) -> Result<SchemaRef> {
        if let Some(schema) = self.known_schema() {
            return Ok(schema);
        }
        let schema = match (self.last(), &self.plan().source) {
            (Some((parent, op)), _) if op.properties().has_schema() => {
                match parent.schema(monitor)? {
                    // The user's code has given no batch.
                    none if none.fields().is_empty() && op.properties().is_counted => none,
                    input => op.schema(input)?,
                }
            }
            (None, Source::Files(scan)) => scan.schema(self.resources(), monitor)?,
            _ => self.peek(1, monitor)?.last().map_or(Schema::empty().into(), RecordBatch::schema),
        };
        Ok(self.0.schema.get_or_init(|| schema).clone())
    }

    /// The columns of its files that a pass reads, unless a function reads the files.
    pub(crate) fn columns_read(&self, monitor: &dyn Monitor) -> Result<Option<SchemaRef>> {
        let Source::Files(scan) = &self.plan().source else { return Ok(None) };
        let scan = narrowed(scan, self.plan(), self.resources(), monitor)?;
        scan.schema(self.resources(), monitor).map(Some)
    }

    /// The schema, if it is known without a look at anything.
    pub fn known_schema(&self) -> Option<SchemaRef> {
        self.0.schema.get().cloned()
    }

    /// The one schema that a writer gives all rows: for batches made by the user's code, the
    /// narrowest that holds the opening ones.
    pub fn settled_schema(&self, monitor: &dyn Monitor) -> Result<SchemaRef> {
        if let Some(settled) = self.0.settled_schema.get() {
            return Ok(settled.clone());
        }
        let mut schema = self.schema(monitor)?;
        if !self.plan().is_native() {
            schema = self.opening(monitor)?.iter().try_fold(schema, widened)?;
        }
        check_nesting(&schema)?;
        Ok(self.0.settled_schema.get_or_init(|| schema).clone())
    }

    /// The number of rows, if metadata tells it.
    pub(crate) fn known_count(&self, monitor: &dyn Monitor) -> Result<Option<u64>> {
        let Some((scan, kept)) = self.scan().zip(self.plan().properties().kept_rows) else {
            return Ok(None);
        };
        let survey = scan.survey(usize::MAX, self.resources(), monitor)?;
        Ok(survey.map(|survey| survey.rows.min(kept.end).saturating_sub(kept.start)))
    }

    pub fn count(&self, monitor: &dyn Monitor) -> Result<u64> {
        if let Some(rows) = self.known_count(monitor)? {
            return Ok(rows);
        }
        let is_typed = self.scan().is_none_or(|scan| scan.as_written.is_none());
        let rows = if is_typed { self.as_written(Consumer::Values) } else { self.clone() };
        let mut stream = rows.batches(monitor)?;
        while stream.next(monitor)?.is_some() {}
        Ok(stream.rows())
    }

    pub fn batches(&self, monitor: &dyn Monitor) -> Result<Stream<RecordBatch>> {
        self.stream(Request::reading(self.resources()), monitor, Ok)
    }

    /// Starts a pass. `map` runs on all cores, on each block while it is still in the cache.
    pub(crate) fn stream<T: Weigh + Send + 'static>(
        &self,
        mut request: Request,
        monitor: &dyn Monitor,
        map: impl Fn(RecordBatch) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Stream<T>> {
        // Only a plain scan is sure to give every block, even one without rows, in its schema.
        if self.plan().properties().kept_rows.is_some() && request.schema.is_some() {
            let own = self.schema(monitor)?;
            request.schema.take_if(|wanted| wanted.fields() == own.fields());
        }
        let peeked = self.take_peeked().filter(|_| request.from.is_start());
        let execution = Execution::new(self.plan(), &request, monitor)?;
        let root = execution.root(self.plan().ops.len(), &request.from, peeked, monitor)?;
        Ok(Stream::start(self.plan(), (&execution, root), request, map))
    }

    /// Starts a pass for a job's stage, with `map` applied to each block on all cores.
    pub(crate) fn blocks(
        &self,
        request: &Request,
        map: Option<MapBatch>,
        monitor: &dyn Monitor,
    ) -> Result<OrderedBlocks> {
        let peeked = self.take_peeked().filter(|_| request.from.is_start());
        Execution::new(self.plan(), request, monitor)?.blocks(
            self.plan().ops.len(),
            &request.from,
            (peeked, map),
            monitor,
        )
    }

    /// The rows from which a writer plans. They do not depend on threads or memory.
    pub(crate) fn opening(&self, monitor: &dyn Monitor) -> Result<Vec<RecordBatch>> {
        self.peek(OPENING_ROWS, monitor)
    }

    /// At least the first `rows` rows. No later pass misses them, even if the source is a stream.
    pub(crate) fn peek(&self, rows: usize, monitor: &dyn Monitor) -> Result<Vec<RecordBatch>> {
        if let Some(shuffle) = self.plan().first_shuffle() {
            return self.peek_past(shuffle, rows, monitor);
        }
        let is_kept = !self.plan().is_native();
        let mut pass = match self.take_peeked() {
            Some((done, pass)) if done == self.plan().ops.len() => pass,
            earlier => {
                let mut request = Request::reading(self.resources());
                // A pass that is thrown away need not read ahead.
                request.bytes = if is_kept { request.bytes } else { 0 };
                let execution = Execution::new(self.plan(), &request, monitor)?;
                Peeked::new(execution.root(
                    self.plan().ops.len(),
                    &request.from,
                    earlier,
                    monitor,
                )?)
            }
        };
        let batches = pass.first(rows, monitor)?;
        if let Some(mut kept) = self.0.peeked.try_lock().ok().filter(|_| is_kept) {
            *kept = Some(pass);
        }
        Ok(batches)
    }

    /// A shuffle's first rows need all its input, so the first rows of that input stand in for them.
    fn peek_past(
        &self,
        shuffle: usize,
        rows: usize,
        monitor: &dyn Monitor,
    ) -> Result<Vec<RecordBatch>> {
        let (mut plan, request) = (self.plan().clone(), Request::reading(self.resources()));
        let stand_ins =
            self.ancestor(shuffle).opening(monitor)?.into_iter().map(|batch| Block::new(batch, 0));
        let later = plan.ops.split_off(shuffle).into_iter().filter(|op| op.exchange().is_none());
        plan.ops.extend(later.filter(|op| !matches!(op, Op::Skip(_) | Op::PartSkip(_))));
        let taken = Some((shuffle, Peeked::new((items(stand_ins), request.allowance(0, 0)))));
        let root = Execution::new(&plan, &request, monitor)?.root(
            plan.ops.len(),
            &request.from,
            taken,
            monitor,
        )?;
        Peeked::new(root).first(rows, monitor)
    }

    /// The nearest pass that was started for a schema, and how many operators it goes through.
    fn take_peeked(&self) -> TakenOver {
        let own = self.0.peeked.try_lock().ok().and_then(|mut kept| kept.take());
        let own = own.filter(Peeked::is_of_this_process).map(|pass| (self.plan().ops.len(), pass));
        own.or_else(|| self.0.parent.as_ref()?.take_peeked())
    }

    /// Stops the pass that was started for the schema, for a caller that will not take it over.
    pub(crate) fn stop_peeking(&self) {
        drop(self.take_peeked());
    }

    /// Stops the passes that dropping this dataset would stop, so that the caller chooses where.
    pub fn stop_unshared(&mut self) {
        if let Some(node) = Arc::get_mut(&mut self.0) {
            node.peeked = Mutex::default();
            node.parent.iter_mut().for_each(Self::stop_unshared);
        }
    }
}

/// The narrowest schema that holds both this one's rows and the batch's.
pub(crate) fn widened(schema: SchemaRef, batch: &RecordBatch) -> Result<SchemaRef> {
    if batch.num_rows() == 0 || schema.fields() == batch.schema_ref().fields() {
        return Ok(schema);
    }
    Ok(shardmill_values::unify(&schema, batch.schema_ref())?.into())
}
