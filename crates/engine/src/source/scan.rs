//! A selection of some files' columns and bytes.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use shardmill_mds::index::encode_schema;
use shardmill_store::Location;

use super::files::InferredSchema;
use super::path_columns::PathColumns;
use super::reader::{Share, Start};
use super::schema::{SAMPLE_BYTES, SchemaResolver, column_indices};
use super::steps::{self, Boxed};
use super::{
    AsWritten, Block, Cursor, Evidence, Files, InputFile, Piece, Pieces, Portion, Pruning, Reader,
    Survey, Wanted, run,
};
use crate::exec::{self, Pipeline, Pool, Split, Weigh};
use crate::{Monitor, Resources, Result};

/// How many files, spread over the manifest, the schema is taken from. Small text files say less.
const LEAST_SAMPLED: usize = 32;
const MOST_SAMPLED: usize = 256;
/// The memory charged for probing one file.
const PROBE_BYTES: u64 = 2 << 20;
const MOST_NOTES: usize = 10;

#[derive(Clone)]
pub struct Scan {
    pub files: Arc<Files>,
    pub columns: Option<Vec<String>>,
    /// A range of the files laid end to end. Each takes one more than its size, so that an empty
    /// one has a place too.
    pub(crate) span: Range<u64>,
    /// Set by a consumer that takes nested JSON as text. It is no part of a handle or an identity.
    pub(crate) as_written: Option<AsWritten>,
    /// Set once an operator depends on [chunks](super::chunks): the numbers of those to read.
    pub(crate) chunks: Option<Range<u64>>,
    /// Set for one pass by an index: the only portions to read.
    pub(crate) only: Option<Arc<[Portion]>>,
}

struct Answer<T>(usize, T);

impl<T> Weigh for Answer<T> {
    fn weight(&self) -> usize {
        0
    }
}

impl Scan {
    pub(crate) fn new(files: Arc<Files>) -> Self {
        let span = 0..files.manifest.bytes().saturating_add(files.manifest.count() as u64);
        Self { files, columns: None, span, as_written: None, chunks: None, only: None }
    }

    /// Whether it covers all bytes of all files, or for an index starts where a file does.
    pub(crate) fn is_whole(&self) -> bool {
        self.span == Self::new(self.files.clone()).span
            && self.some_chunks().is_none()
            && self.only.iter().flat_map(|only| only.first()).all(|first| first.piece.index == 0)
    }

    /// The numbers of its chunks, if it has only some.
    pub(crate) fn some_chunks(&self) -> Option<Range<u64>> {
        self.chunks.clone().filter(|chunks| *chunks != (0..u64::MAX))
    }

    /// The same columns of other files.
    pub(crate) fn with_files(&self, files: Files) -> Self {
        Self {
            columns: self.columns.clone(),
            as_written: self.as_written.clone(),
            chunks: self.chunks.clone(),
            ..Self::new(files.into())
        }
    }

    /// `None` if this scan has left one of the columns out already.
    pub(crate) fn selecting(&self, names: &[String]) -> Option<Self> {
        let all = self.columns.as_ref().map(HashSet::<&String>::from_iter);
        let has_all = all.is_none_or(|all| names.iter().all(|name| all.contains(name)));
        has_all.then(|| Self { columns: Some(names.to_vec()), ..self.clone() })
    }

    /// The files at their versions, and how they are read. Unfinished jobs are recognised by this
    /// text, so a new read option must stay out of it while it has its default.
    pub(crate) fn fingerprint(&self) -> Option<String> {
        let (manifest, options) = (&self.files.manifest, self.files.row_options());
        let facts = (manifest.digest().to_string(), options, &self.columns, &self.span);
        let chunks = self.some_chunks().map(|chunks| format!(" chunks {chunks:?}"));
        Some(serde_json::to_string(&facts).ok()? + &chunks.unwrap_or_default())
    }

    pub(crate) fn locate(&self, file: usize) -> Option<Location> {
        let manifest = &self.files.manifest;
        (file < manifest.count()).then(|| manifest.location(file).ok())?
    }

    pub fn shares(&self) -> impl Iterator<Item = Share> + Send + use<> {
        self.placed_shares().map(|(_, share)| share)
    }

    /// Each with the place in the span at which its file starts.
    pub(super) fn placed_shares(&self) -> impl Iterator<Item = (u64, Share)> + Send + use<> {
        let (files, span) = (self.files.clone(), self.span.clone());
        let placed = (0..files.manifest.count()).scan(0u64, move |start, index| {
            let (first, size) = (*start, files.manifest.stat(index).size);
            *start = first.saturating_add(size + 1);
            (first < span.end).then_some((index, first, size))
        });
        placed.filter_map(move |(index, first, size)| {
            let share = span.start.saturating_sub(first)..(span.end - first).min(size);
            (share.start < share.end || (size == 0 && span.start <= first))
                .then_some((first, (index, share)))
        })
    }

    /// Runs `question` on several files in parallel, and visits the answers in order.
    fn probe<T: Send + 'static>(
        &self,
        shares: impl Iterator<Item = Share> + Send + 'static,
        resources: &Resources,
        monitor: &dyn Monitor,
        question: impl Fn(&dyn Reader, &InputFile) -> Result<Boxed<T>> + Send + Sync + 'static,
        mut visit: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let (files, question) = (self.files.clone(), Arc::new(question));
        let answers = exec::forks(shares.map(move |(index, share)| {
            let (files, question) = (files.clone(), question.clone());
            steps::lazy(files.manifest.stat(index).size.min(PROBE_BYTES) as usize, move |_| {
                let file = files.file(index, share)?;
                let place = Arc::new(file.location.clone());
                let answers = steps::lazy(0, move |_| question(&*files.reader, &file));
                let answers = steps::with_file_name(answers, place);
                Ok(exec::mapped(answers, move |it| Ok(Answer(index, it))))
            })
        }));
        let allowance = self.files.allowance(Pool::new(resources), resources.reading());
        Pipeline::new(answers, allowance).for_each(monitor, |Answer(index, answer)| {
            visit(answer).or_else(|error| Err(error.at(self.files.manifest.location(index)?)))
        })
    }

    /// The files that the schema is taken from, and how much of each.
    fn sample(&self) -> (impl Iterator<Item = Share> + Send + use<>, u64) {
        let (files, count) = (self.files.clone(), self.files.manifest.count());
        let average = files.manifest.bytes() / count.max(1) as u64;
        let wanted = match files.format.has_row_counts() {
            _ if files.options.infer_all => count,
            true => LEAST_SAMPLED,
            false => ((SAMPLE_BYTES / average.max(1)) as usize).clamp(LEAST_SAMPLED, MOST_SAMPLED),
        };
        let each = SAMPLE_BYTES / count.clamp(1, LEAST_SAMPLED) as u64;
        let bytes = if files.options.infer_all { u64::MAX } else { each };
        (spread(count, wanted).map(move |at| (at, 0..files.manifest.stat(at).size)), bytes)
    }

    /// The schema of all the files, whatever this scan selects.
    fn settled(
        &self,
        resources: &Resources,
        monitor: &dyn Monitor,
    ) -> Result<&(PathColumns, SchemaRef)> {
        if let Some(settled) = self.files.settled.get() {
            return Ok(settled);
        }
        self.files.check_is_finished()?;
        let Files { options, tables, .. } = &*self.files;
        let (added, mut resolver) = (self.files.path_columns(), SchemaResolver::new(options)?);
        if let Some(tables) = tables {
            for (root, schema) in tables.schemas() {
                resolver.add(Evidence::Schema(schema.clone())).map_err(|error| error.at(root))?;
            }
        } else if resolver.needs_evidence() || added.has_partitions() {
            let (shares, bytes) = self.sample();
            let question = move |reader: &dyn Reader, file: &InputFile| reader.sample(file, bytes);
            self.probe(shares, resources, monitor, question, |evidence| resolver.add(evidence))?;
        }
        let settled = added.settle(&resolver, options)?;
        let selected = self.columns.as_ref().map(HashSet::<&String>::from_iter);
        let is_read = |name: &String| selected.as_ref().is_none_or(|all| all.contains(name));
        let notes = resolver.notes(|name| settled.0.adds(name));
        for (_, note) in notes.into_iter().filter(|(name, _)| is_read(name)).take(MOST_NOTES) {
            monitor.warn(note);
        }
        Ok(self.files.settled.get_or_init(|| settled))
    }

    /// The schema, where other processes should not infer it again: if that takes a pass over all
    /// the data, or if they are a cluster's many tasks.
    pub(super) fn inferred(
        &self,
        for_tasks: bool,
        monitor: &dyn Monitor,
    ) -> Result<Option<InferredSchema>> {
        if !(for_tasks || self.files.options.infer_all) || self.files.shards.is_some() {
            return Ok(None);
        }
        let (added, schema) = self.settled(&Resources::default(), monitor)?;
        let names = schema.fields().iter().map(|field| field.name());
        let added = names.filter(|name| added.adds(name)).cloned().collect();
        Ok(Some(InferredSchema { schema: encode_schema(schema), added }))
    }

    pub(crate) fn schema(&self, resources: &Resources, monitor: &dyn Monitor) -> Result<SchemaRef> {
        let (_, schema) = self.settled(resources, monitor)?;
        let schema = match &self.columns {
            Some(names) => Arc::new(schema.project(&column_indices(schema, names)?)?),
            None => schema.clone(),
        };
        let Files { format, options, .. } = &*self.files;
        self.as_written
            .as_ref()
            .map_or(Ok(schema.clone()), |how| how.schema(&schema, *format, options))
    }

    /// Adds up the metadata of at most `most` files. `None` if the format has none.
    pub(crate) fn survey(
        &self,
        most: usize,
        resources: &Resources,
        monitor: &dyn Monitor,
    ) -> Result<Option<Survey>> {
        if !self.files.format.has_row_counts() {
            return Ok(None);
        }
        let (schema, count) = (self.schema(resources, monitor)?, self.shares().count());
        let (added, _) = self.settled(resources, monitor)?;
        let gaps = added.with_nulls(self.files.manifest.count());
        let with_nulls =
            gaps.filter(|name| schema.fields().find(name).is_some()).cloned().collect();
        let schema = added.left_in_files(&schema);
        let mut sample = spread(count, most).peekable();
        let shares =
            self.shares().enumerate().filter(move |(at, _)| sample.next_if_eq(at).is_some());
        let mut total = Some(Survey { rows: 0, with_nulls, unsure: count > most });
        let add = |survey: Option<Survey>| {
            total = total.take().zip(survey).map(|(mut total, mut survey)| {
                total.with_nulls.append(&mut survey.with_nulls);
                total.unsure |= survey.unsure;
                Survey { rows: total.rows + survey.rows, ..total }
            });
            Ok(())
        };
        let question = move |reader: &dyn Reader, file: &InputFile| {
            reader.survey(file, &schema).map(steps::one)
        };
        self.probe(shares.map(|(_, share)| share), resources, monitor, question, add)?;
        Ok(total)
    }

    /// Gives the blocks of a range of files, as [`super::resumed`] asks for them.
    pub(crate) fn reader(
        &self,
        from: Cursor,
        (views, pruning): (bool, Option<Pruning>),
        resources: &Resources,
        monitor: &dyn Monitor,
    ) -> Result<impl Fn(Pieces) -> Box<dyn Split<Block>>> {
        let (schema, chosen, resources) =
            (self.schema(resources, monitor)?, self.is_chosen(), *resources);
        Ok(move |Range { start: first, end }: Pieces| {
            let start = Start::Before(if first == (from.file, from.piece) { from.row } else { 0 });
            let wanted = Wanted {
                schema: schema.clone(),
                chosen,
                views,
                is_output: false,
                start,
                resources,
                pruning: pruning.clone(),
            };
            let portions = self.portions().skip_while(move |it| (it.file, it.piece.index) < first);
            let portions = portions.take_while(move |it| (it.file, it.piece.index) < end);
            run::runs(self.files.clone(), portions, wanted.into())
        })
    }

    /// The blocks of `rows`, in a file of `total` rows. A few more rows may follow them.
    pub(crate) fn split_rows(
        &self,
        file: usize,
        rows: Range<u64>,
        total: u64,
        schema: SchemaRef,
        resources: Resources,
    ) -> Box<dyn Split<Block>> {
        let size = self.files.manifest.stat(file).size;
        let end = (u128::from(rows.end) * u128::from(size)).div_ceil(total.into()) as u64;
        let wanted = Wanted {
            chosen: self.is_chosen(),
            start: Start::At(rows.start),
            resources,
            ..Wanted::exactly(schema)
        };
        let portion = Portion { file, share: 0..end, piece: Piece::WHOLE, chunk: 0 };
        run::runs(self.files.clone(), [portion].into_iter(), Arc::new(wanted))
    }

    /// Whether the user has named the columns, so that others may be left out.
    pub(crate) fn is_chosen(&self) -> bool {
        self.columns.is_some() || self.files.options.names_all_columns()
    }
}

/// At most `most` indices below `count`, evenly spread, with the first and the last among them.
fn spread(count: usize, most: usize) -> impl Iterator<Item = usize> + Send {
    let taken = count.min(most);
    (0..taken)
        .map(move |step| (step as u128 * (count - 1) as u128 / (taken - 1).max(1) as u128) as usize)
}
