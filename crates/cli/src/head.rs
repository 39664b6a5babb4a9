//! `shardmill head`.

use arrow_array::{Array, ArrayRef, RecordBatch, StructArray};
use clap::Args;
use shardmill::index::indexed;
use shardmill::job::Executor;
use shardmill::loader::RandomAccess;
use shardmill::ops::{Limit, Op};
use shardmill::plan::RowOrder;
use shardmill::source::Consumer;
use shardmill::values::json::{Dialect, json_renderer};
use shardmill::{Dataset, Monitor, Preview, Result};

use crate::input::Source;
use crate::operators::{OperatorFlags, applied};
use crate::output;
use crate::page::Page;
use crate::terminal::Terminal;

const ROWS_AT_A_TIME: usize = 256;
const SHUFFLED_BYTES: u64 = 64 << 20;
const SHUFFLED_ROWS: u64 = 5000;

#[derive(Args)]
pub struct Head {
    /// The number of rows
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    rows: u64,
    /// The folder of an index, which is built if need be; --skip then reads no earlier rows
    #[arg(long, value_name = "PATH")]
    index: Option<String>,
    /// Write the rows as one page, with thumbnails of images; - for standard output
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    html: Option<String>,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    operators: OperatorFlags,
}

/// A shuffle gives no row before it has read all, so that of a large input gets only its first rows.
fn with_shuffle_limited(mut ops: Vec<Op>, input: &Dataset, terminal: &Terminal) -> Vec<Op> {
    let is_large = input.scan().is_none_or(|scan| scan.bytes() > SHUFFLED_BYTES);
    if let Some(at) = ops.iter().position(|op| matches!(op, Op::Shuffle(_))).filter(|_| is_large) {
        terminal.warn(
            format!("head shuffles only the first {SHUFFLED_ROWS} rows; convert shuffles all")
                .into(),
        );
        ops.insert(at, Op::Limit(Limit(SHUFFLED_ROWS)));
    }
    ops
}

pub fn head(arguments: Head, terminal: &Terminal) -> Result<()> {
    let Head { rows, index, html, mut source, operators } = arguments;
    let page =
        html.map(|url| Page::at(&url, &source.store.output_options(&[])?, terminal)).transpose()?;
    let ops = operators.ops(source.input.select.take(), &source.store.options(&[])?, terminal)?;
    // A URL's query may hold a secret.
    let title =
        Vec::from_iter(source.paths.iter().take(3).filter_map(|it| it.split('?').next())).join(" ");
    let (json, input) = (source.json, source.open(terminal)?);
    let ops = if index.is_some() { ops } else { with_shuffle_limited(ops, &input, terminal) };
    let is_far = index.is_some() || ops.iter().any(|op| matches!(op, Op::Skip(_)));
    let mut dataset = applied(input, ops)?.limit(rows);
    dataset.warn_of_file_order(RowOrder::Kept, terminal);
    if index.is_some() {
        dataset = indexed(&dataset, index.as_deref(), Executor::Local, terminal)?.0;
    }
    let open = || RandomAccess::of(&dataset, Consumer::Values, terminal);
    let (schema, mut next): (_, Box<dyn FnMut() -> _>) = match is_far
        .then(open)
        .transpose()?
        .flatten()
    {
        Some(all) => {
            let mut starts = (0..all.rows()).step_by(ROWS_AT_A_TIME);
            let numbers = |start: u64, end: u64| Vec::from_iter((start..end).take(ROWS_AT_A_TIME));
            (
                all.schema(),
                Box::new(move || {
                    starts.next().map(|at| all.take(&numbers(at, all.rows()), terminal)).transpose()
                }),
            )
        }
        None => {
            let dataset = dataset.as_written(Consumer::Values);
            let (schema, mut batches) = (dataset.schema(terminal)?, dataset.batches(terminal)?);
            (schema, Box::new(move || batches.next(terminal)))
        }
    };
    let mut preview =
        if page.is_some() { Preview::for_html(&schema) } else { Preview::for_text(&schema) };
    while let Some(batch) = next()? {
        if batch.num_rows() == 0 {
            continue;
        } else if !json {
            preview.add(&batch)?;
        } else if !output::bytes(terminal, &json_lines(batch)?)? {
            return Ok(());
        }
    }
    match page {
        Some(page) => page.write(preview.page(&title)?, terminal),
        None if json => Ok(()),
        None => output::table(terminal, &preview.table()),
    }
}

fn json_lines(batch: RecordBatch) -> Result<Vec<u8>> {
    let rows: ArrayRef = std::sync::Arc::new(StructArray::from(batch));
    let field = shardmill::values::json_field("").with_data_type(rows.data_type().clone());
    let (mut render, mut text) = (json_renderer(&field, &rows, Dialect::Compact)?, Vec::new());
    for row in 0..rows.len() {
        render(row, &mut text)?;
        text.push(b'\n');
    }
    Ok(text)
}
