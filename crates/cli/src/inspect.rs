//! `shardmill info` and `shardmill head`.

use arrow_array::{Array, ArrayRef, RecordBatch, StructArray};
use clap::Args;
use shardmill::index::indexed;
use shardmill::job::{self, Executor, Unfinished};
use shardmill::loader::RandomAccess;
use shardmill::ops::{Limit, Op};
use shardmill::source::Consumer;
use shardmill::store::Location;
use shardmill::values::json::{Dialect, json_renderer};
use shardmill::{
    ColumnInfo, ColumnStats, Dataset, Error, ErrorKind, Format, Monitor, Preview, Result, Size,
    counted,
};

use crate::args::{ResourceFlags, StoreFlags};
use crate::input::InputFlags;
use crate::operators::{OperatorFlags, applied};
use crate::output;
use crate::page::Page;
use crate::terminal::Terminal;

const MOST_CLASSES: usize = 10;
const ROWS_AT_A_TIME: usize = 256;
const SHUFFLED_BYTES: u64 = 64 << 20;
const SHUFFLED_ROWS: u64 = 5000;

#[derive(Args)]
pub struct Info {
    /// Read all rows, and show each column's nulls, range and lengths
    #[arg(long)]
    stats: bool,
    #[command(flatten)]
    source: Source,
}

#[derive(Args)]
struct Source {
    /// Files, folders, patterns, URLs, MDS datasets, @list-file, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    store: StoreFlags,
    #[command(flatten)]
    resources: ResourceFlags,
}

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

impl Source {
    fn open(self, terminal: &Terminal) -> Result<Dataset> {
        self.input.open(&self.paths, self.store.options(&[])?, self.resources.resources(), terminal)
    }
}

/// What a job of several parts is waiting for.
fn state_of_parts(folder: &Location, missing: &[usize], count: usize) -> String {
    let state = match missing.len() {
        0 => "all are done, but none has published; run any of them again".into(),
        _ => format!("{} missing, and the last to finish will publish", output::parts(missing)),
    };
    format!("{folder} holds an unfinished job of {}: {state}", counted(count as u64, "part"))
}

pub fn info(Info { stats, source: arguments }: Info, terminal: &Terminal) -> Result<()> {
    let (json, paths, storage) =
        (arguments.json, arguments.paths.clone(), arguments.store.options(&[])?);
    let dataset = arguments.open(terminal);
    let info = dataset.clone().and_then(|dataset| shardmill::Info::of(&dataset, terminal));
    let is_output = info.as_ref().map_or(true, |info| info.format == Some(Format::Mds));
    if let ([path], true) = (&paths[..], is_output)
        && let Ok(folder) = Location::parse(path, &storage)
        && let Ok(Some(job)) = job::unfinished(&folder, terminal)
    {
        let state = match &job {
            Unfinished::Parts { missing, count } => state_of_parts(&folder, missing, *count),
            Unfinished::Whole => {
                format!("{folder} also holds a job that is running or was stopped")
            }
        };
        match (&info, job) {
            (Ok(_), _) => terminal.warn(state.into()),
            (Err(_), Unfinished::Whole) => {}
            (Err(_), _) => return Err(Error::new(ErrorKind::NotFound, state)),
        }
    }
    let (mut info, mut columns) = (info?, Vec::new());
    if stats {
        let rows;
        (rows, columns) = shardmill::column_stats(&dataset?, terminal)?;
        info.rows = Some(rows);
    }
    if json {
        let mut all = serde_json::to_value(&info)?;
        for (index, own) in columns.iter().enumerate() {
            all["columns"][index]["stats"] = serde_json::to_value(own)?;
        }
        return output::json(terminal, &all);
    }
    let rows = info.rows.map(|rows| format!("{} in ", counted(rows, "row"))).unwrap_or_default();
    let files =
        counted(info.files, if info.format == Some(Format::Mds) { "shard" } else { "file" });
    let compression = info.compression.map(|name| format!(", {name}")).unwrap_or_default();
    let version = info.version.map(|version| format!(", version {version}")).unwrap_or_default();
    let format = info.format.map_or("", Format::name).to_owned() + &version;
    output::line(terminal, &format!("{format}: {rows}{files}, {}{compression}", Size(info.bytes)))?;
    match stats {
        true => output::table(terminal, &stats_table(&info.columns, &columns))?,
        false => output::columns(terminal, &info.columns)?,
    }
    info.columns.iter().filter_map(classes).try_for_each(|line| output::line(terminal, &line))
}

fn classes(column: &ColumnInfo) -> Option<String> {
    let names = column.classes.as_ref()?;
    let shown = names[..names.len().min(MOST_CLASSES)].join(", ");
    let more = if names.len() > MOST_CLASSES { ", …" } else { "" };
    Some(format!("{} numbers {} classes from 0: {shown}{more}", column.name, names.len()))
}

fn stats_table(columns: &[ColumnInfo], stats: &[ColumnStats]) -> Vec<Vec<String>> {
    let heading = ["column", "type", "nulls", "min", "max", "length: min / p50 / p90 / p99 / max"];
    let plain =
        |value: &serde_json::Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let row = |(column, own): (&ColumnInfo, &ColumnStats)| {
        let [least, most] =
            [&own.min, &own.max].map(|end| end.as_ref().map(plain).unwrap_or_default());
        let lengths =
            Vec::from_iter(own.length.iter().flat_map(|all| all.values().map(plain))).join(" / ");
        vec![
            column.name.clone(),
            column.type_name.clone(),
            own.nulls.to_string(),
            least,
            most,
            lengths,
        ]
    };
    [heading.map(String::from).to_vec()]
        .into_iter()
        .chain(columns.iter().zip(stats).map(row))
        .collect()
}

/// A shuffle gives no row before it has read all, so that of a large input gets only its first rows.
fn at_once(mut ops: Vec<Op>, input: &Dataset, terminal: &Terminal) -> Vec<Op> {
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
    let ops = if index.is_some() { ops } else { at_once(ops, &input, terminal) };
    let is_far = index.is_some() || ops.iter().any(|op| matches!(op, Op::Skip(_)));
    let mut dataset = applied(input, ops)?.limit(rows);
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
