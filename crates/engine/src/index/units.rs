//! Cuts a plan's input into the units that an index counts, and names them and the plan.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{DataType, Field, SchemaRef};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64_with_seed, xxh3_128};

use super::stored::{Count, IndexRecord};
use crate::ops::{Apply, Function, Indexed, Op, Role, Sample, Units};
use crate::plan::{Plan, Source};
use crate::source::{BadRows, Consumer, Portion, Scan, as_written};
use crate::{Dataset, Error, Format, Monitor, Result, Setting, message};

pub(crate) struct Counting {
    /// The dataset as it was given, and who takes its rows.
    pub(super) origin: (Dataset, Consumer),
    /// The operators on which the number of rows depends.
    pub counted: Dataset,
    /// Which of their rows the dataset keeps.
    pub window: Range<u64>,
    /// The columns that the count looks at. `None` for all, where only they tell the schema.
    pub(super) watched: Option<Vec<String>>,
    pub(super) kind: Units,
    portions: Vec<Portion>,
    /// Each unit's first portion, and then the number of portions.
    starts: Vec<usize>,
    /// Each unit's files at their versions.
    pub keys: Vec<u64>,
    /// What is done to the rows. It names no file, so a copy of the data has the same.
    pub recipe: String,
    /// Changes with the code of the plan's functions, even if their versions do not. 0 without any.
    pub code: u64,
    /// The columns on which the count depends, with their types.
    columns: String,
}

pub(crate) fn is_number(field: &Field) -> bool {
    let plain = shardmill_values::plain_type(field.data_type());
    plain.is_integer() || plain.is_floating() || *plain == DataType::Boolean
}

fn functions(plan: &Plan) -> Vec<Arc<dyn Function>> {
    let code = |op| if let Op::Apply(Apply(function)) = op { Some(function) } else { None };
    plan.steps().into_iter().filter_map(code).collect()
}

fn check_is_repeatable(plan: &Plan) -> Result<&Scan> {
    let unsure = |it: &&Arc<dyn Function>| it.version().is_none() || it.role() == Role::Object;
    if let Some(function) = functions(plan).iter().find(unsure) {
        return Err(Error::usage(message![
            format!("an index holds only if {} gives the same rows each time; ", function.name()),
            "vouch for that with ",
            Setting::Version
        ]));
    }
    plan.scan().ok_or_else(|| {
        Error::usage("only a dataset that is read from files has an index; write it to files first")
    })
}

impl Counting {
    /// Whether metadata tells where each row of the plan is.
    pub fn is_needless(plan: &Plan) -> bool {
        let is_located = |scan: &Scan| {
            let has_all_images = scan.files.images.as_ref().is_some_and(|images| !images.skips);
            (has_all_images
                || matches!(scan.files.format, Format::Mds | Format::Parquet | Format::Delta))
                && scan.some_chunks().is_none()
        };
        plan.counted_ops() == 0 && matches!(&plan.source, Source::Files(scan) if is_located(scan))
    }

    /// Whether the plan has `indexed`, and nothing after it changes the number of rows.
    pub fn is_asked_for(plan: &Plan) -> bool {
        plan.marker().is_some_and(|(at, _)| at >= plan.counted_ops())
    }

    pub(super) fn of(dataset: &Dataset, consumer: Consumer, monitor: &dyn Monitor) -> Result<Self> {
        let counting = Self::without_keys(dataset, consumer, monitor)?;
        let (scan, plan) = (check_is_repeatable(dataset.plan())?, counting.counted.plan());
        // A sample without a key, and a shuffle, draw by the numbers of the chunks.
        let is_placed = |op: &Op| matches!(op, Op::Sample(Sample { key: None, .. }));
        let is_placed = counting.kind == Units::Whole || plan.ops.iter().any(is_placed);
        let key = |unit: usize| {
            monitor.check()?;
            let mut key = Xxh3Default::new();
            for Portion { file, share, piece, chunk } in counting.portions(unit..unit + 1) {
                key.update(scan.files.identity(*file)?.as_bytes());
                let chunk = if is_placed { *chunk } else { 0 };
                let place = [share.start, share.end, piece.index, piece.count, chunk];
                key.update(place.map(u64::to_le_bytes).as_flattened());
            }
            Ok(key.digest())
        };
        let keys = (0..counting.starts.len() - 1).map(key).collect::<Result<_>>()?;
        Ok(Self { keys, ..counting })
    }

    /// All that a cluster's task needs.
    pub(super) fn without_keys(
        dataset: &Dataset,
        consumer: Consumer,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let origin = (dataset.clone(), consumer);
        let dataset = dataset.as_written(consumer);
        let (plan, ops) = (dataset.plan(), dataset.plan().counted_ops());
        let scan = check_is_repeatable(plan)?;
        let scan = Scan { chunks: scan.chunks.clone().or(Some(0..u64::MAX)), ..scan.clone() };
        let counted = dataset.ancestor(ops).with_scan(scan.clone());
        let counted = counted.then(Op::Indexed(Indexed::default()))?;
        let (window, kind) = (plan.window(), counted.plan().units());
        let watched = watched(&dataset, &counted, monitor)?;
        // Without operators, the columns bear on the count only by making rows bad.
        let is_bare = ops == 0 && scan.files.options.bad_rows != BadRows::Skip;
        let tested = if watched.is_some() { counted.narrowed(Vec::new()) } else { counted.clone() };
        let columns = typed(tested.columns_read(monitor)?.filter(|_| !is_bare));

        let portions = Vec::from_iter(scan.portions());
        let is_joined = |at: &usize| match kind {
            Units::Portions => false,
            Units::Chunks => portions[at - 1].chunk == portions[*at].chunk,
            Units::Whole => true,
        };
        let starts = (0..portions.len()).filter(|at| *at == 0 || !is_joined(at));
        let starts = Vec::from_iter(starts.chain([portions.len()]));
        let digest =
            |all: u64, it: &Arc<dyn Function>| xxh3_64_with_seed(it.code_digest().as_bytes(), all);
        let (keys, code) = (Vec::new(), functions(counted.plan()).iter().fold(0, digest));
        let recipe = recipe(counted.plan(), &scan)?;
        Ok(Self {
            origin,
            counted,
            window,
            watched,
            kind,
            portions,
            starts,
            keys,
            recipe,
            code,
            columns,
        })
    }

    /// Adding files keeps the name, so that their counts join those of the others.
    pub(super) fn file_name(&self) -> Result<String> {
        let manifest = self.counted.scan().map(|scan| &scan.files.manifest);
        let first = self.counted.scan().and_then(|scan| scan.locate(0)?.parent());
        let folder = manifest.and_then(|manifest| manifest.folders().into_iter().next());
        let folder = folder.or(first.map(|folder| folder.url()));
        let functions = functions(self.counted.plan());
        let names = Vec::from_iter(functions.iter().map(|function| function.name()));
        let facts = serde_json::to_vec(&(&self.recipe, &self.columns, names, folder))?;
        Ok(format!("_index-{:032x}", xxh3_128(&facts)))
    }

    /// Whether the schema of the counted rows follows from the plan.
    pub fn has_schema(&self) -> bool {
        self.watched.is_some()
    }

    /// The files of some units, for an error.
    pub fn place(&self, units: Range<usize>) -> String {
        let portions = self.portions(units);
        let name = |portion: &Portion| Some(self.counted.scan()?.locate(portion.file)?.to_string());
        let mut ends =
            Vec::from_iter(portions.first().into_iter().chain(portions.last()).filter_map(name));
        ends.dedup();
        ends.join(" to ")
    }

    pub fn portions(&self, units: Range<usize>) -> &[Portion] {
        &self.portions[self.starts[units.start]..self.starts[units.end]]
    }

    /// The stored bytes of some units.
    pub fn bytes(&self, units: Range<usize>) -> u64 {
        self.portions(units).iter().map(Portion::bytes).sum()
    }

    /// What the counted operators give for some units, with only `columns` if there are any.
    pub fn pass(&self, units: Range<usize>, columns: Option<Vec<String>>) -> Dataset {
        let only = Some(self.portions(units).into());
        let part = self.counted.scan().map(|scan| Scan { only, ..scan.clone() });
        let part = part.map_or(self.counted.clone(), |scan| self.counted.with_scan(scan));
        columns.map_or(part.clone(), |columns| part.narrowed(columns))
    }

    /// A unit's count, if it was made with a look at all the columns that are watched now.
    pub(super) fn count(&self, record: &IndexRecord, unit: usize) -> Option<Count<usize>> {
        let count = record.count(*self.keys.get(unit)?, self.code)?;
        let seen = &record.columns[count.columns].watched;
        self.watched.iter().flatten().all(|name| seen.contains(name)).then_some(count)
    }

    /// The units up to the one that is known to reach the limit, with their counts if they have any.
    pub(super) fn needed<'a>(
        &'a self,
        record: &'a IndexRecord,
    ) -> impl Iterator<Item = (usize, Option<Count<usize>>)> + 'a {
        (0..self.keys.len()).scan(0u64, |before, unit| {
            let count = self.count(record, unit);
            let is_needed = *before < self.window.end;
            *before = before.saturating_add(count.as_ref().map_or(0, |count| count.rows));
            is_needed.then_some((unit, count))
        })
    }
}

/// Metadata tells which columns of Parquet and MDS hold nulls. Text is parsed for a count anyway, so
/// its numbers are looked at on the way.
fn watched(
    whole: &Dataset,
    counted: &Dataset,
    monitor: &dyn Monitor,
) -> Result<Option<Vec<String>>> {
    let (plan, ops) = (whole.plan(), whole.plan().counted_ops());
    let Source::Files(scan) = &plan.source else { return Ok(None) };
    if !plan.ops.iter().all(|op| op.properties().has_schema()) {
        return Ok(None);
    }
    let (schema, marker) = (counted.schema(monitor)?, plan.marker().map_or(ops, |(at, _)| at));
    let kept = plan.ops[ops..marker].iter().rfold(None, |wanted, op| op.needs(wanted, &schema));
    let is_watched = |field: &Field| {
        let is_kept = kept.as_ref().is_none_or(|kept| kept.contains(field.name()));
        is_kept && is_number(field) && !scan.files.format.has_row_counts()
    };
    let mut fields = Vec::from_iter(schema.fields().iter().filter(|field| is_watched(field)));
    // A scan that is asked for no column reads them all.
    if fields.is_empty() && ops == 0 {
        fields.extend(schema.fields().iter().min_by_key(|field| !is_number(field)));
    }
    Ok(Some(fields.into_iter().map(|field| field.name().clone()).collect()))
}

/// Names and types, in words that depend neither on the consumer nor on the version of Arrow.
fn typed(schema: Option<SchemaRef>) -> String {
    let fields = schema.iter().flat_map(|schema| schema.fields());
    let typed =
        |it: &Field| format!("{:?} {},", it.name(), shardmill_values::type_name(it.data_type()));
    BTreeSet::from_iter(fields.map(|field| typed(&as_written::typed(field)))).into_iter().collect()
}

/// Stored indexes and checkpoints are recognised by this text.
fn recipe(plan: &Plan, scan: &Scan) -> Result<String> {
    let mut options = scan.files.row_options();
    options.csv.quote.take_if(|quote| quote == "\"");
    let steps = plan.steps().into_iter().filter(|op| !matches!(op, Op::Indexed(_)));
    let steps = Vec::from_iter(steps.map(|op| op.identity()));
    // A function may look at any column, and any may make a row bad.
    let has_columns = !plan.is_native() || options.bad_rows == BadRows::Skip;
    let columns = scan.columns.as_ref().filter(|_| has_columns);
    Ok(serde_json::to_string(&(options, columns, steps))?)
}
