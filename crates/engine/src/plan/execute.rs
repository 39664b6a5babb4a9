//! Turns a plan into splits. Each ordered operator reads a pipeline of its own, on the same pool.

use std::ops::Range;

use arrow_schema::SchemaRef;

use super::definition::{Plan, Source};
use super::peek::Peeked;
use crate::exec::{self, Allowance, Pool};
use crate::ops::{Kernel, OrderedBlocks, Root, read_files, read_source};
use crate::source::{BadRows, Block, Position, Scan, resumed};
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

    fn allowance(&self, bytes: usize, waiters: usize) -> Allowance {
        Allowance { pool: self.pool.clone(), bytes, waiters, lead: bytes }
    }
}

/// The plan's blocks, and the number of its ordered operators. `peeked` is a pass through that many
/// of the operators, which is taken over.
pub(super) fn build(
    plan: &Plan,
    peeked: Option<(usize, Peeked)>,
    request: &Request,
    monitor: &dyn Monitor,
) -> Result<(Root, usize)> {
    let kernels = Vec::from_iter(plan.ops.iter().map(|op| op.kernel(plan.scan())));
    let is_ordered = |kernel: &&Kernel| matches!(kernel, Kernel::Ordered(_));
    let ordered = kernels.iter().filter(is_ordered).count();
    // However many operators there are, the source has half of the memory.
    let each = request.bytes / 2 / ordered.max(1);
    let (done, mut root): (_, Root) = match peeked {
        Some((done, pass)) => (done, (Box::new(pass), request.allowance(each / 2, 1))),
        None => (0, source(plan, request, request.bytes - each * ordered, monitor)?),
    };
    let mut depth = kernels[..done].iter().filter(is_ordered).count();
    for (op, kernel) in plan.ops.iter().zip(kernels).skip(done) {
        root = match kernel {
            Kernel::Map(map) => {
                let map = move |block: Block| {
                    Ok(map(block.data.clone())?).map(|new| block.with_rows(new))
                };
                (exec::mapped(root.0, map), root.1)
            }
            Kernel::Ordered(start) => {
                let input = OrderedBlocks::new(root, &request.from, depth);
                depth += 1;
                // Without waiters, `threads` bounds the calls of a function that run at once.
                (start(input), request.allowance(each, op.properties().is_native.into()))
            }
        };
    }
    Ok((root, depth))
}

fn source(plan: &Plan, request: &Request, bytes: usize, monitor: &dyn Monitor) -> Result<Root> {
    let Request { from, resources, .. } = request;
    Ok(match &plan.source {
        Source::Files(scan) => {
            let (scan, views) = (narrowed(scan, plan, resources, monitor)?, request.views);
            let read = scan.reader(from.source, views && plan.is_native(), resources, monitor)?;
            let allowance = scan.files.allowance(request.pool.clone(), bytes);
            (resumed(from.source, &allowance, read), allowance)
        }
        Source::ReadFiles(scan, function) => {
            let read = |files: Range<usize>| read_files(&**function, scan, files);
            let allowance = request.allowance(bytes, 0);
            (resumed(from.source, &allowance, read), allowance)
        }
        Source::Pipe(pipe) => (pipe.open()?, request.allowance(bytes, 1)),
        Source::Function(function) => (read_source(&**function), request.allowance(bytes, 1)),
    })
}

/// The scan without the columns that neither an operator nor the consumer needs.
fn narrowed(
    scan: &Scan,
    plan: &Plan,
    resources: &Resources,
    monitor: &dyn Monitor,
) -> Result<Scan> {
    // Which rows are bad depends on the columns that are read.
    if plan.ops.is_empty() || scan.files.options.bad_rows == BadRows::Skip {
        return Ok(scan.clone());
    }
    let stored = scan.schema(resources, monitor)?;
    // A wrong name in a selection is reported beside all the columns, not only the needed ones.
    let mut checked = plan.ops.iter().take_while(|op| op.properties().keeps_values);
    checked.try_fold(stored.clone(), |schema, op| op.schema(schema))?;
    let needed = plan.ops.iter().rfold(None, |wanted, op| op.needs(wanted, &stored));
    let names = stored.fields().iter().map(|field| field.name());
    let kept =
        Vec::from_iter(names.filter(|name| needed.as_ref().is_none_or(|it| it.contains(*name))));
    let is_narrower = (1..stored.fields().len()).contains(&kept.len());
    let columns = is_narrower.then(|| kept.into_iter().cloned().collect());
    Ok(Scan { columns: columns.or_else(|| scan.columns.clone()), ..scan.clone() })
}
