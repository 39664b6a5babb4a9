//! A selection of some files' columns and bytes.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};
use shardmill_values::unify;

use super::{Block, Cursor, Files, InputFile, Reader, Survey, Wanted, run};
use crate::flow::{self, Pipeline, Pool, Split, Weigh, guard};
use crate::{Monitor, Resources, Result};

/// How many files, spread over the manifest, the schema is taken from.
const SCHEMA_SAMPLE: usize = 32;

/// The index of a file, and the bytes of it that a scan covers.
pub(super) type Share = (usize, Range<u64>);

#[derive(Clone)]
pub struct Scan {
    pub files: Arc<Files>,
    pub columns: Option<Vec<String>>,
    /// A range of the files laid end to end. Each takes one more than its size, so that an empty
    /// one has a place too.
    pub span: Range<u64>,
}

struct Asked<T>(usize, T);

impl<T> Weigh for Asked<T> {
    fn weight(&self) -> usize {
        0
    }
}

impl Scan {
    pub fn new(files: Arc<Files>) -> Self {
        let span = 0..files.manifest.bytes().saturating_add(files.manifest.count() as u64);
        Self { files, columns: None, span }
    }

    pub fn shares(&self) -> impl Iterator<Item = Share> + Send + use<> {
        let (files, span) = (self.files.clone(), self.span.clone());
        let placed = (0..files.manifest.count()).scan(0u64, move |start, index| {
            let (first, size) = (*start, files.manifest.stat(index).size);
            *start = first.saturating_add(size + 1);
            (first < span.end).then_some((index, first, size))
        });
        placed.filter_map(move |(index, first, size)| {
            let share = span.start.saturating_sub(first)..(span.end - first).min(size);
            (share.start < share.end || (size == 0 && span.start <= first))
                .then_some((index, share))
        })
    }

    /// Asks the reader about some files at once, and visits the answers in order.
    fn ask<T: Send + 'static>(
        &self,
        shares: impl Iterator<Item = Share> + Send + 'static,
        resources: &Resources,
        monitor: &dyn Monitor,
        question: impl Fn(&dyn Reader, &InputFile) -> Result<T> + Send + Sync + 'static,
        mut visit: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let files = self.files.clone();
        let answers = flow::tasks(shares, move |(index, share)| {
            let file = files.file(index, share)?;
            let answer = guard(|| question(&*files.reader, &file));
            Ok(Asked(index, answer.map_err(|error| error.at(&file.location))?))
        });
        let allowance = self.files.allowance(Pool::new(resources.threads()), resources.reading());
        Pipeline::new(answers, allowance).for_each(monitor, |Asked(index, answer)| {
            visit(answer).or_else(|error| Err(error.at(self.files.manifest.location(index)?)))
        })
    }

    /// The schema of all the files, whatever this scan selects.
    fn full_schema(&self, resources: &Resources, monitor: &dyn Monitor) -> Result<SchemaRef> {
        if let Some(schema) = self.files.schema.get() {
            return Ok(schema.clone());
        }
        let manifest = &self.files.manifest;
        let sample: Vec<_> = spread(manifest.count(), SCHEMA_SAMPLE)
            .map(|index| (index, 0..manifest.stat(index).size))
            .collect();
        let mut merged: Option<SchemaRef> = None;
        let merge = |schema: SchemaRef| {
            merged = Some(match merged.take() {
                Some(merged) if merged.fields() == schema.fields() => merged,
                Some(merged) => Arc::new(unify(&merged, &schema)?),
                None => schema,
            });
            Ok(())
        };
        self.ask(
            sample.into_iter(),
            resources,
            monitor,
            |reader, file| reader.schema(file),
            merge,
        )?;
        Ok(self
            .files
            .schema
            .get_or_init(|| merged.unwrap_or_else(|| Schema::empty().into()))
            .clone())
    }

    pub fn schema(&self, resources: &Resources, monitor: &dyn Monitor) -> Result<SchemaRef> {
        let schema = self.full_schema(resources, monitor)?;
        self.columns.as_ref().map_or(Ok(schema.clone()), |names| {
            Ok(Arc::new(schema.project(&crate::dataset::column_indices(&schema, names)?)?))
        })
    }

    /// Adds up the metadata of at most `most` files. `None` if the format has none.
    pub fn survey(
        &self,
        most: usize,
        resources: &Resources,
        monitor: &dyn Monitor,
    ) -> Result<Option<Survey>> {
        let (schema, count) = (self.schema(resources, monitor)?, self.shares().count());
        let mut sample = spread(count, most).peekable();
        let shares =
            self.shares().enumerate().filter(move |(at, _)| sample.next_if_eq(at).is_some());
        let mut total = Some(Survey { unsure: count > most, ..Survey::default() });
        let add = |survey: Option<Survey>| {
            total = total.take().zip(survey).map(|(mut total, mut survey)| {
                total.with_nulls.append(&mut survey.with_nulls);
                Survey {
                    rows: total.rows + survey.rows,
                    unsure: total.unsure || survey.unsure,
                    ..total
                }
            });
            Ok(())
        };
        let question = move |reader: &dyn Reader, file: &InputFile| reader.survey(file, &schema);
        self.ask(shares.map(|(_, share)| share), resources, monitor, question, add)?;
        Ok(total)
    }

    /// The blocks of the files from the cursor's on.
    pub fn split(
        &self,
        from: Cursor,
        views: bool,
        resources: &Resources,
        monitor: &dyn Monitor,
    ) -> Result<Box<dyn Split<Block>>> {
        let schema = self.schema(resources, monitor)?;
        let chosen = self.columns.is_some() || self.files.options.schema.is_some();
        let wanted =
            Arc::new(Wanted { schema, chosen, views, first_row: 0, resources: *resources });
        let shares = self.shares().skip_while(move |(index, _)| *index < from.file);
        Ok(run::runs(self.files.clone(), shares, wanted, from))
    }
}

/// At most `most` indices below `count`, evenly spread, with the first and the last among them.
fn spread(count: usize, most: usize) -> impl Iterator<Item = usize> + Send {
    let taken = count.min(most);
    (0..taken)
        .map(move |step| (step as u128 * (count - 1) as u128 / (taken - 1).max(1) as u128) as usize)
}
