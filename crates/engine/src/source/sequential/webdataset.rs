//! WebDataset samples as rows, with a column for each extension.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_array::builder::BinaryBuilder;
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Field, Schema};
use shardmill_values::{ColumnBuilder, cast_exact, is_binary, is_json, json_field, plain_type};

use super::tar::{GROUPING, Sample, TarSamples};
use super::tar_columns::KEY;
use super::{ByteStream, SequentialFormat};
use crate::exec::{BLOCK_BYTES, Step};
use crate::source::schema::Evidence;
use crate::source::steps::{self, Boxed};
use crate::source::{BadRows, Block, Wanted};
use crate::{Error, Message, Monitor, Result, Setting, message};

pub(super) struct WebDataset(pub BadRows);

/// The column that a member's name stands for, where the archive does not tell.
fn field(name: &str) -> Field {
    match name.rsplit('.').next() {
        Some("json") => json_field(name),
        Some("txt" | KEY) => Field::new(name, DataType::Utf8, true),
        Some("cls") => Field::new(name, DataType::Int64, true),
        _ => Field::new(name, DataType::Binary, true),
    }
}

impl SequentialFormat for WebDataset {
    fn sample(&self, stream: ByteStream, bytes: u64) -> Result<Boxed<Evidence>> {
        let (mut samples, mut seen) = (TarSamples::new(stream.bytes), HashSet::new());
        Ok(steps::from_fn(0, move |_| {
            let (mut fields, start) = (vec![field(KEY)], samples.position());
            while samples.position() < bytes.min(start + BLOCK_BYTES as u64)
                && let Some(sample) = samples.next(|_| false)?
            {
                let names = sample.members.into_iter().map(|(name, _)| name);
                fields.extend(names.filter(|name| seen.insert(name.clone())).map(|n| field(&n)));
            }
            if let Some(columns) = &samples.columns {
                fields.retain(|field| columns.schema.fields().find(field.name()).is_none());
                fields.splice(1..1, columns.schema.fields().iter().map(|it| Field::clone(it)));
            }
            let evidence = Evidence::Schema(Schema::new(fields).into());
            Ok(if samples.position() == start { Step::Done } else { Step::ready(evidence) })
        }))
    }

    fn split(&self, stream: ByteStream, wanted: &Wanted, _: &dyn Monitor) -> Result<Boxed<Block>> {
        let ByteStream { bytes, part, mut meter, .. } = stream;
        let mut samples = TarSamples::new(bytes);
        let index = wanted.schema.fields().iter().map(|f| f.name().clone()).zip(0..).collect();
        let rows = Arc::new(RowBuilder { wanted: wanted.clone(), index, bad_rows: self.0 });
        let mut done = part.is_empty();
        Ok(steps::from_fn(0, move |monitor| {
            let (mut taken, mut start) = (Vec::new(), samples.position());
            while !done && samples.position() - start < BLOCK_BYTES as u64 {
                monitor.check()?;
                match samples.next(|name| rows.index.contains_key(name))? {
                    Some(sample) if sample.start < part.start => start = samples.position(),
                    Some(sample) if sample.start < part.end => taken.push(sample),
                    _ => done = true,
                }
            }
            let (rows, stray, input_bytes) = (rows.clone(), samples.stray.take(), meter.advance());
            if taken.is_empty() && stray.is_none() {
                return Ok(Step::Done);
            }
            let is_own = samples.columns.is_some();
            Ok(Step::work(move || {
                let mut block = rows.block(&taken, is_own)?;
                block.tally.input_bytes = input_bytes;
                let note = |name| message!["left out files without an extension, such as {name:?}"];
                block.tally.warnings.extend(stray.map(note));
                Ok(block)
            }))
        }))
    }
}

/// A warning if a sample's files look like several samples whose keys hold dots: their names are
/// numbered after the first dot, or several of them have a dot more and end alike.
fn dotted_key_note(sample: &Sample) -> Option<Message> {
    let dotted = || sample.members.iter().filter_map(|(name, _)| name.rsplit_once('.'));
    let is_numbered = |(rest, _): &(&str, &str)| rest.contains(|c: char| c.is_ascii_digit());
    let is_one_of_several = |(_, last): &(&str, &str)| {
        dotted().count() == sample.members.len() && dotted().filter(|it| it.1 == *last).count() > 1
    };
    dotted().take(8).find(|it| is_numbered(it) || is_one_of_several(it)).map(|_| {
        let cause = format!("some names hold several dots, and {GROUPING}");
        message![
            "{cause}; if a key holds a dot, rename its files, and if not, name the columns with ",
            Setting::Select
        ]
    })
}

struct RowBuilder {
    wanted: Wanted,
    index: HashMap<String, usize>,
    bad_rows: BadRows,
}

/// A sample's content for each wanted column.
type Cells<'a> = Vec<Option<&'a [u8]>>;
/// The cause and the remedy.
type BadSample = (String, Message);

impl RowBuilder {
    /// An archive that `is_own` has its samples grouped as they were meant.
    fn block(&self, samples: &[Sample], is_own: bool) -> Result<Block> {
        let schema = &self.wanted.schema;
        let builder = |field: &Field| {
            (!is_binary(plain_type(field.data_type())))
                .then(|| ColumnBuilder::new(field))
                .transpose()
        };
        let mut parsed =
            schema.fields().iter().map(|f| builder(f)).collect::<Result<Vec<_>, _>>()?;
        let (mut rows, mut warnings) = (Vec::new(), Vec::new());
        for sample in samples {
            match self.row(sample).and_then(|row| self.parse(&row, &mut parsed).map(|()| row)) {
                Ok(row) => rows.push(row),
                Err((cause, remedy)) if self.bad_rows == BadRows::Error => {
                    let key = &sample.key;
                    return Err(Error::data(message!["sample {key:?}, {cause}; ", remedy]));
                }
                Err((cause, _)) => {
                    parsed.iter_mut().flatten().for_each(|column| column.truncate(rows.len()));
                    warnings.push(format!("skipped sample {:?}, {cause}", sample.key).into());
                }
            }
        }
        warnings.extend(
            samples.first().filter(|_| !self.wanted.chosen && !is_own).and_then(dotted_key_note),
        );
        let mut arrays = Vec::new();
        for (index, (field, column)) in schema.fields().iter().zip(parsed).enumerate() {
            let cells = || rows.iter().map(|row| row[index]);
            let name = field.name();
            if !is_own && cells().any(|cell| cell.is_none()) {
                let cause = format!("samples without a file for {name:?} get a null there");
                warnings.push(message!["{cause}; {GROUPING}"]);
            }
            arrays.push(match column {
                Some(column) => column.finish()?,
                None => {
                    let size = cells().flatten().map(<[u8]>::len).sum();
                    let mut bytes = BinaryBuilder::with_capacity(rows.len(), size);
                    bytes.extend(cells());
                    cast_exact(&(Arc::new(bytes.finish()) as ArrayRef), field.data_type())?
                }
            });
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        let batch = RecordBatch::try_new_with_options(schema.clone(), arrays, &options)?;
        let mut block = Block::new(batch, 0);
        block.tally.skipped = (samples.len() - rows.len()) as u64;
        block.tally.warnings = warnings;
        Ok(block)
    }

    fn row<'a>(&self, sample: &'a Sample) -> Result<Cells<'a>, BadSample> {
        let mut row = vec![None; self.index.len()];
        if let Some(&index) = self.index.get(KEY) {
            row[index] = Some(sample.key.as_bytes());
        }
        let widen = |name: &str| {
            let dots = if name.contains('.') {
                format!("{GROUPING}, so take dots out of keys, or ")
            } else {
                String::new()
            };
            message!["{dots}pass ", Setting::InferAll, ", or declare it with ", Setting::Schema]
        };
        for (name, content) in &sample.members {
            let (cause, remedy) = match self.index.get(name) {
                None if self.wanted.chosen => continue,
                None => ("it is not in the schema", widen(name)),
                Some(&index) if row[index].replace(content).is_none() => continue,
                Some(_) => (
                    "the archive holds it twice",
                    message!["remove one, or pass ", Setting::SkipBadRows],
                ),
            };
            return Err((format!("column {name:?}: {cause}"), remedy));
        }
        Ok(row)
    }

    fn parse(&self, row: &Cells, columns: &mut [Option<ColumnBuilder>]) -> Result<(), BadSample> {
        for ((field, column), cell) in self.wanted.schema.fields().iter().zip(columns).zip(row) {
            let Some(column) = column else { continue };
            let pushed = match cell.map(simdutf8::basic::from_utf8) {
                None => {
                    column.push_null();
                    continue;
                }
                Some(Err(_)) => Err("the text is not UTF-8".into()),
                Some(Ok(text)) => {
                    let verbatim = plain_type(field.data_type()).is_string() && !is_json(field);
                    let text = if verbatim { text } else { text.trim() };
                    column.push_text(text.as_bytes()).map_err(|error| error.cause)
                }
            };
            let remedy = || {
                message![
                    "declare it as binary with ",
                    Setting::Schema,
                    ", or pass ",
                    Setting::SkipBadRows
                ]
            };
            pushed.map_err(|cause| (format!("column {:?}: {cause}", field.name()), remedy()))?;
        }
        Ok(())
    }
}
