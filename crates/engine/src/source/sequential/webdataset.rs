//! WebDataset samples as rows, with a column for each extension.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_array::builder::BinaryBuilder;
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Field, Schema};
use shardmill_values::{ColumnBuilder, cast_exact, is_binary, is_json, json_field};

use super::tar::{Sample, TarSamples};
use super::{ByteStream, SequentialFormat};
use crate::exec::{BLOCK_BYTES, Step};
use crate::source::schema::Evidence;
use crate::source::steps::{self, Boxed};
use crate::source::{BadRows, Block, Wanted};
use crate::{Error, Message, Monitor, Result, Setting, message};

const KEY: &str = "__key__";

pub(super) struct WebDataset(pub BadRows);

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
            Ok(Step::work(move || {
                let mut block = rows.block(&taken)?;
                block.tally.input_bytes = input_bytes;
                let note = |name| message!["left out files without an extension, such as {name:?}"];
                block.tally.warnings.extend(stray.map(note));
                Ok(block)
            }))
        }))
    }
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
    fn block(&self, samples: &[Sample]) -> Result<Block> {
        let schema = &self.wanted.schema;
        let builder = |field: &Field| {
            (!is_binary(field.data_type())).then(|| ColumnBuilder::new(field)).transpose()
        };
        let mut parsed =
            schema.fields().iter().map(|f| builder(f)).collect::<Result<Vec<_>, _>>()?;
        let (mut rows, mut warnings) = (Vec::new(), Vec::new());
        for sample in samples {
            match self.row(sample).and_then(|row| self.parse(&row, &mut parsed).map(|()| row)) {
                Ok(row) => rows.push(row),
                Err((cause, remedy)) if self.bad_rows == BadRows::Error => {
                    let (key, skip) = (&sample.key, message![", or pass ", Setting::SkipBadRows]);
                    return Err(Error::data(message!["sample {key:?}, {cause}; ", remedy, skip]));
                }
                Err((cause, _)) => {
                    parsed.iter_mut().flatten().for_each(|column| column.truncate(rows.len()));
                    warnings.push(format!("skipped sample {:?}, {cause}", sample.key).into());
                }
            }
        }
        let mut arrays = Vec::new();
        for (index, (field, column)) in schema.fields().iter().zip(parsed).enumerate() {
            let cells = || rows.iter().map(|row| row[index]);
            if cells().any(|cell| cell.is_none()) {
                let name = field.name();
                warnings.push(message!["samples without a file for {name:?} get a null there"]);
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
        let widen = || message!["pass ", Setting::InferAll, ", declare it with ", Setting::Schema];
        for (name, content) in &sample.members {
            let (cause, remedy) = match self.index.get(name) {
                None if self.wanted.chosen => continue,
                None => ("it is not in the schema", widen()),
                Some(&index) if row[index].replace(content).is_none() => continue,
                Some(_) => ("the archive holds it twice", "remove one".into()),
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
                    let verbatim = field.data_type().is_string() && !is_json(field);
                    let text = if verbatim { text } else { text.trim() };
                    column.push_text(text.as_bytes()).map_err(|error| error.cause)
                }
            };
            let remedy = || message!["declare it as binary with ", Setting::Schema];
            pushed.map_err(|cause| (format!("column {:?}: {cause}", field.name()), remedy()))?;
        }
        Ok(())
    }
}
