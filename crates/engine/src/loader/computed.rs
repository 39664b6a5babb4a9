//! The chunks of an indexed plan, which are computed from the files when they are needed.

use std::ops::Range;

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};

use crate::exec::Allowance;
use crate::index::RowIndex;
use crate::ops::Op;
use crate::plan::{Request, needed_columns};
use crate::source::{Position, column_indices};
use crate::{Error, Monitor, Result, Setting, counted, message};

/// Small units are joined up to this size, unless the dataset would have fewer chunks than this.
/// Orders depend on all three.
const JOINED_BYTES: u64 = 16 << 20;
const AMPLE_CHUNKS: u64 = 1024;
/// What a chunk is taken to be in memory, for each byte that is stored.
pub(super) const GROWTH: u64 = 3;

/// Some units, or the part of one from a cut to the next.
pub(super) struct Part {
    units: Range<usize>,
    /// Counted from 1. The part before the first cut has 0.
    cut: usize,
    pub rows: u64,
    pub stored_bytes: u64,
}

pub(super) struct Computed {
    pub index: RowIndex,
    pub parts: Vec<Part>,
    /// All that the counted operators give, and the columns of it that are kept.
    pub output: SchemaRef,
    pub schema: SchemaRef,
}

impl Computed {
    pub fn new(index: RowIndex, row_ops: &[Op], monitor: &dyn Monitor) -> Result<Self> {
        let counting = &index.counting;
        let output = match &index.schema {
            Some(schema) => schema.clone(),
            None if counting.has_schema() => counting.counted.schema(monitor)?,
            None => Schema::empty().into(),
        };
        let schema = match needed_columns(row_ops, &output) {
            Some(names) => output.project(&column_indices(&output, &names)?)?.into(),
            None => output.clone(),
        };
        let joined = JOINED_BYTES.min(counting.bytes(0..index.counts.len()) / AMPLE_CHUNKS);
        let mut parts = Vec::<Part>::new();
        for (unit, count) in index.counts.iter().enumerate().filter(|(_, count)| count.rows > 0) {
            let (units, stored_bytes) = (unit..unit + 1, counting.bytes(unit..unit + 1));
            let fits = |last: &&mut Part| {
                let is_whole = last.cut == 0 && count.cuts.is_empty();
                is_whole && last.units.end == unit && last.stored_bytes + stored_bytes <= joined
            };
            if let Some(last) = parts.last_mut().filter(fits) {
                (last.units.end, last.rows) = (units.end, last.rows + count.rows);
                last.stored_bytes += stored_bytes;
                continue;
            }
            let (ends, mut start) = (count.cuts.iter().map(|cut| cut.0).chain([count.rows]), 0);
            for (cut, end) in ends.enumerate() {
                let rows = end.saturating_sub(std::mem::replace(&mut start, end));
                let share = u128::from(stored_bytes) * u128::from(rows) / u128::from(count.rows);
                parts.push(Part { units: units.clone(), cut, rows, stored_bytes: share as u64 });
            }
        }
        Ok(Self { index, parts, output, schema })
    }

    /// All that a part's rows depend on.
    pub fn identity(&self, part: usize) -> String {
        let (Part { units, cut, rows, .. }, counting) = (&self.parts[part], &self.index.counting);
        let (keys, file) = (&counting.keys[units.clone()], self.index.file.name());
        format!("{:?}", (file, counting.code, keys, cut, rows, self.schema.to_string()))
    }

    /// A part's files, for a message.
    pub fn place(&self, part: usize) -> String {
        self.index.counting.place(self.parts[part].units.clone())
    }

    /// Runs the plan for one part, and gives its blocks to `take`.
    pub fn compute(
        &self,
        part: usize,
        allowance: &Allowance,
        monitor: &dyn Monitor,
        take: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let (Part { units, cut, rows, .. }, counting) = (&self.parts[part], &self.index.counting);
        let (cuts, portions) =
            (&self.index.counts[units.start].cuts, counting.portions(units.clone()));
        let mut from = Position::default();
        if let Some((_, position)) = cut.checked_sub(1).map(|at| &cuts[at]) {
            from = position.clone();
            from.source.file += portions[0].file;
        }
        // A column that only some of a function's batches have cannot be selected from the others.
        let names = Vec::from_iter(self.schema.fields().iter().map(|field| field.name().clone()));
        let (pass, schema) = match counting.has_schema() {
            true => (counting.pass(units.clone(), Some(names.clone())), &self.schema),
            false => (counting.pass(units.clone(), None), &self.output),
        };
        let (pool, bytes, kept) =
            (allowance.pool.clone(), allowance.bytes, column_indices(schema, &names)?);
        let request = Request {
            pool,
            bytes,
            from,
            schema: Some(schema.clone()),
            ..Request::reading(pass.resources())
        };
        let mut stream = pass.stream(request, monitor, move |block| Ok(block.project(&kept)?))?;
        let (is_last, mut found) = (*cut == cuts.len(), 0);
        while (is_last || found < *rows)
            && let Some(block) = stream.next(monitor)?
        {
            let fresh = (block.num_rows() - stream.rows_to_drop()) as u64;
            let wanted = fresh.min(rows.saturating_sub(found));
            take(block.slice(stream.rows_to_drop(), wanted as usize))?;
            found += if is_last { fresh } else { wanted };
        }
        if found == *rows {
            return Ok(());
        }
        let (found, file) = (counted(found, "row"), &self.index.file);
        let cause = format!("it gives {found} where its index counts {rows}");
        let remedy = match pass.plan().is_native() {
            true => message!["if it has changed, delete {file} to count again"],
            false => message![
                "a function must give the same rows each time, and needs another ",
                Setting::Version,
                " when it changes"
            ],
        };
        Err(Error::data(message!["{cause}; ", remedy]).at(self.place(part)))
    }
}
