//! Makes a trainer's batch of the rows that a step has picked from one source or several.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::{RecordBatch, StringArray};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use arrow_select::interleave::interleave_record_batch;

use super::assemble::{LoadedRow, mappings};
use super::batch::Batch;
use super::chunk_index::ChunkIndex;
use super::mapping::now;
use super::order_reader::Pick;
use crate::exec::{Relay, Warnings};
use crate::index::is_number;
use crate::source::conformed;
use crate::{Monitor, Result};

pub(super) struct BatchMaker {
    pub sources: Vec<Arc<ChunkIndex>>,
    /// For each source, the first one that can assemble its rows.
    groups: Vec<usize>,
    mixed: Option<MixedColumns>,
    /// The columns of numbers that are lists in every batch, where a column has one type.
    lists: Option<BTreeSet<String>>,
}

pub(super) struct MixedColumns {
    /// What the rows of all sources are brought to.
    pub schema: SchemaRef,
    pub names: Vec<String>,
    pub name_column: Option<String>,
}

impl BatchMaker {
    pub fn new(
        sources: Vec<Arc<ChunkIndex>>,
        mixed: Option<MixedColumns>,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let mut groups = Vec::<usize>::new();
        for (at, source) in sources.iter().enumerate() {
            let is_first_alike =
                |&other: &usize| groups[other] == other && sources[other].assembles_like(source);
            groups.push((0..at).find(is_first_alike).unwrap_or(at));
        }
        let has_one_type = mixed.is_some() || sources[0].dataset.plan().marker().is_some();
        let mut lists = has_one_type.then(BTreeSet::new);
        if let Some(lists) = &mut lists {
            for source in &sources {
                lists.append(&mut source.numbers_with_nulls(monitor)?);
            }
        }
        Ok(Self { sources, groups, mixed, lists })
    }

    pub fn make(&self, picks: &[Pick], end: u64, warnings: &Warnings) -> Result<Batch> {
        let rows = picks.iter().map(|pick| LoadedRow::of(pick, &self.sources));
        let rows = rows.collect::<Result<Vec<_>>>()?;
        let (monitor, mappings) = (Relay(&(), warnings), mappings(&rows));
        let batch = match &self.mixed {
            Some(mixed) => self.joined(mixed, picks, &rows, &monitor),
            None => self.sources[0].assemble(&rows, &monitor),
        };
        let batch = batch.and_then(|rows| {
            self.warn_of_new_nulls(&rows, &monitor);
            Batch::new(&rows, end, self.lists.as_ref())
        });
        // Bytes that make no sense may be those of a file that has changed.
        let changed = || mappings.iter().find_map(|mapping| mapping.check(now()).err());
        let mut batch = batch.map_err(|error| changed().unwrap_or(error))?;
        batch.mappings = (mappings, now());
        Ok(batch)
    }

    fn warn_of_new_nulls(&self, rows: &RecordBatch, monitor: &dyn Monitor) {
        let Some(lists) = &self.lists else { return };
        for (field, array) in rows.schema_ref().fields().iter().zip(rows.columns()) {
            if array.null_count() > 0 && is_number(field) && !lists.contains(field.name()) {
                monitor.warn(format!(
                    "column {:?} has nulls that its files' statistics do not tell of, so it is a list \
                     in some batches; fill them with coalesce in with_columns",
                    field.name()
                ).into());
            }
        }
    }

    fn joined(
        &self,
        mixed: &MixedColumns,
        picks: &[Pick],
        rows: &[LoadedRow],
        monitor: &dyn Monitor,
    ) -> Result<RecordBatch> {
        let assemble = |group: usize, rows: &[LoadedRow]| {
            conformed(self.sources[group].assemble(rows, monitor)?, &mixed.schema)
        };
        let first = picks.first().map_or(0, |pick| self.groups[pick.source]);
        let batch = if picks.iter().all(|pick| self.groups[pick.source] == first) {
            assemble(first, rows)?
        } else {
            let (mut each, mut slots) =
                (Vec::<(usize, Vec<_>)>::new(), vec![None; self.groups.len()]);
            let place = |(pick, row): (&Pick, _)| {
                let group = self.groups[pick.source];
                let slot = *slots[group].get_or_insert(each.len());
                each.extend((slot == each.len()).then(|| (group, Vec::new())));
                each[slot].1.push(row);
                (slot, each[slot].1.len() - 1)
            };
            let places = Vec::from_iter(picks.iter().zip(rows.iter().copied()).map(place));
            let batches = each
                .iter()
                .map(|(group, rows)| assemble(*group, rows))
                .collect::<Result<Vec<_>>>()?;
            interleave_record_batch(&Vec::from_iter(&batches), &places)?
        };
        let Some(name) = &mixed.name_column else { return Ok(batch) };
        let (schema, mut arrays, _) = batch.into_parts();
        arrays.push(Arc::new(StringArray::from_iter_values(
            picks.iter().map(|pick| &mixed.names[pick.source]),
        )));
        let fields =
            schema.fields().iter().cloned().chain([Field::new(name, DataType::Utf8, false).into()]);
        Ok(RecordBatch::try_new(Schema::new(Vec::from_iter(fields)).into(), arrays)?)
    }
}
