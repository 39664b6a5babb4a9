//! The flags that say how to read, which `convert`, `info` and `head` share.

use arrow_array::cast::AsArray;
use clap::{Args, ValueEnum};
use shardmill::ops::{Op, Select};
use shardmill::source::{BadRows, CsvOptions};
use shardmill::store::Options;
use shardmill::{Dataset, Error, Format, Monitor, ReadOptions, Resources, Result};

use crate::args::{ResourceFlags, StoreFlags, column_and_kind};

#[derive(Args)]
#[command(next_help_heading = "Input")]
pub struct InputFlags {
    /// parquet, jsonl, csv, tsv, ipc, text, binary, webdataset, images, delta or mds [default: by the files' names]
    #[arg(long, value_name = "FORMAT")]
    from: Option<Format>,
    /// Read only these columns
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub select: Option<Vec<String>>,
    /// Read part.2 before part.10
    #[arg(long)]
    natural_order: bool,
    /// A column's type, such as score=float32 or 'tokens=list<int32>'; may be repeated
    #[arg(long, value_name = "COLUMN=TYPE", value_parser = column_and_kind)]
    schema: Vec<(String, String)>,
    /// Take the columns and types from all the data, in a pass of its own, and not from a sample
    #[arg(long)]
    infer_all: bool,
    /// What to do about a row that is broken or does not fit the schema [default: error]
    #[arg(long, value_name = "POLICY")]
    bad_rows: Option<BadRowPolicy>,
    /// Add a column of this name with each row's file
    #[arg(long, value_name = "NAME")]
    file_column: Option<String>,
    /// The encoding of text files, such as shift_jis [default: as each file's opening shows]
    #[arg(long, value_name = "NAME")]
    text_encoding: Option<String>,
    /// Pass over this many lines at the top of each text file
    #[arg(long, value_name = "N")]
    skip_lines: Option<u64>,
    /// Read the rows that a JSON object holds under this key
    #[arg(long, value_name = "KEY")]
    field: Option<String>,
    /// The version of a Delta table to read [default: the newest]
    #[arg(long, value_name = "N")]
    delta_version: Option<u64>,
    /// The URL of what the command writes, which is no input.
    #[arg(skip)]
    pub written: Option<String>,
    #[command(flatten)]
    csv: CsvFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum BadRowPolicy {
    /// Fail at the first
    Error,
    /// Leave them out and count them
    Skip,
}

#[derive(Args)]
#[command(next_help_heading = "CSV input")]
struct CsvFlags {
    /// The character between cells, or tab [default: comma, tab, semicolon or bar, as found]
    #[arg(long, value_name = "CHAR")]
    delimiter: Option<String>,
    /// The character around cells, or none [default: "]
    #[arg(long, value_name = "CHAR")]
    quote: Option<String>,
    /// The character that escapes a quote inside quotes, besides doubling it
    #[arg(long, value_name = "CHAR")]
    escape: Option<String>,
    /// Pass over lines that start with this character
    #[arg(long, value_name = "CHAR")]
    comment: Option<String>,
    /// The first row holds values, not names
    #[arg(long)]
    no_header: bool,
    /// The columns' names, in place of the header's
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    names: Option<Vec<String>>,
    /// Text that stands for null, besides an empty cell; may be repeated
    #[arg(long, value_name = "TEXT", allow_negative_numbers = true)]
    null_value: Vec<String>,
    /// The decimal mark, . or , [default: as found in files with semicolons, otherwise .]
    #[arg(long, value_name = "CHAR")]
    decimal: Option<String>,
    /// Read a row without values as a row of nulls
    #[arg(long)]
    keep_blank_rows: bool,
}

impl CsvFlags {
    fn options(self) -> CsvOptions {
        let mut csv = CsvOptions::default();
        (csv.delimiter, csv.quote, csv.escape) = (self.delimiter, self.quote, self.escape);
        (csv.comment, csv.decimal, csv.null_values) = (self.comment, self.decimal, self.null_value);
        (csv.no_header, csv.names) = (self.no_header, self.names);
        csv.keep_blank_rows = self.keep_blank_rows;
        csv
    }
}

impl InputFlags {
    pub fn open(
        self,
        inputs: &[String],
        storage: Options,
        resources: Resources,
        monitor: &dyn Monitor,
    ) -> Result<Dataset> {
        let inputs = with_lists(inputs, &storage, resources, monitor)?;
        let mut options = ReadOptions::default();
        options.format = self.from;
        options.natural_order = self.natural_order;
        options.types = self.schema;
        options.infer_all = self.infer_all;
        options.bad_rows = match self.bad_rows {
            None | Some(BadRowPolicy::Error) => BadRows::Error,
            Some(BadRowPolicy::Skip) => BadRows::Skip,
        };
        options.file_column = self.file_column;
        (options.text_encoding, options.skip_lines) = (self.text_encoding, self.skip_lines);
        (options.field, options.delta_version) = (self.field, self.delta_version);
        options.output = self.written;
        options.csv = self.csv.options();
        options.storage_options = storage;
        let dataset = Dataset::read(&inputs, options, resources, monitor)?;
        self.select.map_or(Ok(dataset.clone()), |columns| dataset.then(Op::Select(Select(columns))))
    }
}

// The arguments that `info` and `head` share. A doc comment would become their help.
#[derive(Args)]
pub struct Source {
    /// Files, folders, patterns, URLs, MDS datasets, @list-file, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub input: InputFlags,
    #[command(flatten)]
    pub store: StoreFlags,
    #[command(flatten)]
    resources: ResourceFlags,
}

impl Source {
    pub fn open(self, monitor: &dyn Monitor) -> Result<Dataset> {
        self.input.open(&self.paths, self.store.options(&[])?, self.resources.resources(), monitor)
    }
}

/// Puts the lines of the file in the place of each `@file`.
fn with_lists(
    inputs: &[String],
    storage: &Options,
    resources: Resources,
    monitor: &dyn Monitor,
) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for input in inputs {
        let Some(list) = input.strip_prefix('@') else {
            paths.push(input.clone());
            continue;
        };
        let mut options = ReadOptions::default();
        (options.format, options.storage_options) = (Some(Format::Text), storage.clone());
        let list = Dataset::read(&[list.into()], options, resources, monitor)?;
        let (mut lines, before) = (list.batches(monitor)?, paths.len());
        while let Some(batch) = lines.next(monitor)? {
            let lines = batch.columns().iter().take(1).flat_map(|text| text.as_string::<i32>());
            let lines = lines.flatten().map(str::trim).filter(|line| !line.is_empty());
            paths.extend(lines.map(String::from));
        }
        if paths.len() == before {
            return Err(Error::data("a list of inputs is empty; put one path or URL on each line"));
        }
    }
    Ok(paths)
}
