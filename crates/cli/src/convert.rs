//! `shardmill convert`.

use std::io::IsTerminal;

use clap::builder::PossibleValuesParser;
use clap::{Args, ValueEnum};
use shardmill::cluster::{Executor, Sink};
use shardmill::file::{Destination, FileFormat, FileOptions};
use shardmill::mds::MdsOptions;
use shardmill::mds::format::NullPolicy;
use shardmill::store::Location;
use shardmill::{Error, Existing, Report, Result, Size, counted};

use crate::args::{ResourceFlags, StoreFlags, column_and_kind, pair};
use crate::input::InputFlags;
use crate::output;
use crate::terminal::Terminal;

const MDS: &str = "mds";
const RAY: &str = "ray";

const EXAMPLES: &str = "\
Examples:
  shardmill convert data/ -o out/
  shardmill convert 'data/*.parquet' -o out/ --select id,text --compression zstd:3
  shardmill convert data/ -o out/ --encoding label=uint8 --fill score=0 --dry-run
  shardmill convert s3://bucket/raw -o s3://bucket/mds --resume
  shardmill convert data/ -o all.parquet
  shardmill convert out/ -o - --to jsonl | head";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Convert {
    /// Files, folders, patterns, URLs, MDS datasets, @list-file, or - for standard input
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<String>,
    /// A file, the folder of an MDS dataset, a URL of either, or - for a pipe
    #[arg(short, long)]
    output: String,
    /// The output's format [default: by its extension, and mds without a known one]
    #[arg(long, value_name = "FORMAT")]
    #[arg(value_parser = PossibleValuesParser::new([MDS].into_iter().chain(FileFormat::names())))]
    to: Option<String>,
    /// Stop after this many rows
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// none, zstd, gz, br, bz2, snappy or lz4, as the format allows, with :LEVEL where there are
    /// levels [default: zstd for Parquet, by the extension for text, otherwise none]
    #[arg(long, value_name = "NAME[:LEVEL]")]
    compression: Option<String>,
    /// Replace what the output holds, once the new data is whole
    #[arg(long, conflicts_with = "resume")]
    overwrite: bool,
    /// Go on with this job if it was stopped, start it if it is new, do nothing if it is done
    #[arg(long)]
    resume: bool,
    /// Where the work is done: on this machine, or on the Ray cluster that RAY_ADDRESS names
    #[arg(long, value_name = "NAME", value_parser = ["local", RAY], default_value = "local")]
    executor: String,
    /// Show the columns as they would be written, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    progress: crate::progress::ProgressFlags,
    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    mds: MdsFlags,
    #[command(flatten)]
    file: FileFlags,
    #[command(flatten)]
    store: StoreFlags,
    /// A setting of the input's store alone
    #[arg(long, value_name = "KEY=VALUE", help_heading = "Stores")]
    input_option: Vec<String>,
    /// A setting of the output's store alone
    #[arg(long, value_name = "KEY=VALUE", help_heading = "Stores")]
    output_option: Vec<String>,
    #[command(flatten)]
    resources: ResourceFlags,
}

#[derive(Args)]
#[command(next_help_heading = "File output")]
struct FileFlags {
    /// Write a folder of ordered parts, none larger than this, in place of one file
    #[arg(long, value_name = "SIZE")]
    max_file_size: Option<Size>,
    /// Put an apostrophe before CSV cells that a spreadsheet would run as formulas
    #[arg(long)]
    escape_formulas: bool,
}

#[derive(Args, Default)]
#[command(next_help_heading = "MDS output")]
struct MdsFlags {
    /// The size of a shard before compression [default: 64MiB]
    #[arg(long, value_name = "SIZE")]
    shard_size: Option<Size>,
    /// A hash to record for each shard, or none; may be repeated [default: xxh3_64]
    #[arg(long, value_name = "NAME")]
    hash: Vec<String>,
    /// A column's MDS encoding, such as label=uint8 or image=jpeg; may be repeated
    #[arg(long, value_name = "COLUMN=ENCODING", value_parser = column_and_kind)]
    encoding: Vec<(String, String)>,
    /// What to do about nulls [default: keep]
    #[arg(long, value_name = "POLICY")]
    nulls: Option<Nulls>,
    /// The value that takes the place of a column's nulls; may be repeated
    #[arg(long, value_name = "COLUMN=VALUE", value_parser = pair)]
    fill: Vec<(String, String)>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Nulls {
    /// Store a column that holds nulls as json
    Keep,
    /// Leave out the rows that hold one
    Drop,
    /// Fail at the first
    Error,
}

impl MdsFlags {
    fn given(&self) -> [(&'static str, bool); 5] {
        [
            ("--shard-size", self.shard_size.is_some()),
            ("--hash", !self.hash.is_empty()),
            ("--encoding", !self.encoding.is_empty()),
            ("--nulls", self.nulls.is_some()),
            ("--fill", !self.fill.is_empty()),
        ]
    }

    fn options(self, compression: Option<String>, existing: Existing) -> MdsOptions {
        let mut options = MdsOptions::default();
        options.compression = compression;
        options.existing = existing;
        options.shard_size = self.shard_size.or(options.shard_size);
        if !self.hash.is_empty() {
            options.hashes = self.hash;
        }
        options.mapping.encodings.extend(self.encoding);
        options
            .mapping
            .fill
            .extend(self.fill.into_iter().map(|(column, value)| (column, value.into())));
        options.mapping.nulls = match self.nulls {
            None | Some(Nulls::Keep) => NullPolicy::Keep,
            Some(Nulls::Drop) => NullPolicy::Drop,
            Some(Nulls::Error) => NullPolicy::Error,
        };
        options
    }
}

fn refuse_stray(flags: &[(&str, bool)], remedy: &str) -> Result<()> {
    let stray = flags.iter().find(|(_, given)| *given);
    stray.map_or(Ok(()), |(flag, _)| Err(Error::usage(format!("{flag} {remedy}"))))
}

impl Convert {
    fn sink(&mut self) -> Result<Sink> {
        let existing = match (self.overwrite, self.resume) {
            (true, _) => Existing::Overwrite,
            (_, true) => Existing::Resume,
            _ => Existing::Refuse,
        };
        let storage_options = self.store.output_options(&self.output_option)?;
        let out = Destination::parse(&self.output, &storage_options)?;
        let FileFlags { max_file_size, escape_formulas } = self.file;
        let is_mds = match (self.to.as_deref(), out.location()) {
            (Some(to), _) => to == MDS,
            (None, folder) => folder.is_some() && FileFormat::of_name(out.name()).is_none(),
        };
        if is_mds {
            refuse_stray(
                &[
                    ("-o -", out.location().is_none()),
                    ("--max-file-size", max_file_size.is_some()),
                    ("--escape-formulas", escape_formulas),
                ],
                "does not apply to an MDS dataset; choose another format with --to",
            )?;
        }
        if let Some(folder) = out.location().filter(|_| is_mds) {
            let mut options =
                std::mem::take(&mut self.mds).options(self.compression.take(), existing);
            options.storage_options = storage_options;
            return options.check().map(|()| Sink::Mds(folder.clone(), options));
        }
        refuse_stray(&self.mds.given(), "applies only to an MDS dataset; leave it out")?;
        let mut options = FileOptions::default();
        options.format = self.to.as_deref().map(str::parse).transpose()?;
        options.compression = self.compression.take();
        options.max_file_size = max_file_size;
        options.escape_formulas = escape_formulas;
        options.existing = existing;
        options.storage_options = storage_options;
        options.check(&out)?;
        if out.location().is_none() && !self.dry_run {
            refuse_stray(&[("--json", self.json)], "cannot share standard output with the rows")?;
            if std::io::stdout().is_terminal() {
                return Err(Error::usage(
                    "standard output is a terminal; redirect it, or see rows with shardmill head",
                ));
            }
        }
        Ok(Sink::File(out, options))
    }
}

pub fn convert(
    mut arguments: Convert,
    ray: fn() -> Result<Box<dyn Executor>>,
    terminal: &Terminal,
) -> Result<()> {
    let sink = arguments.sink()?;
    terminal.show_progress(&arguments.progress);
    let executor = (arguments.executor == RAY).then(ray).transpose()?;
    let Convert { inputs, store, json, .. } = arguments;
    let (storage, resources) =
        (store.options(&arguments.input_option)?, arguments.resources.resources());
    let mut dataset = arguments.input.open(&inputs, storage, resources, terminal)?;
    if let Some(rows) = arguments.limit {
        dataset = dataset.limit(rows);
    }

    if arguments.dry_run {
        let columns = match &sink {
            Sink::Mds(out, options) => dataset.plan_mds(out, options, terminal)?,
            Sink::File(out, options) => dataset.plan_file(out, options, terminal)?,
        };
        return match json {
            true => output::json(terminal, &serde_json::json!({ "columns": columns })),
            false => output::columns(terminal, &columns),
        };
    }
    let report = dataset.write(&sink, executor.as_deref(), terminal)?;
    let (out, noun) = match &sink {
        Sink::Mds(out, _) => (Some(out), "shard"),
        Sink::File(out, _) => (out.location(), "file"),
    };
    match out {
        Some(_) if json => output::json(terminal, &report),
        Some(out) => output::line(terminal, &summary(&report, out, noun)),
        None if report.skipped_rows > 0 => {
            terminal.tell("warning", &format!("{} skipped", counted(report.skipped_rows, "row")));
            Ok(())
        }
        None => Ok(()),
    }
}

fn summary(report: &Report, out: &Location, file: &str) -> String {
    let (rows, files) = (counted(report.rows, "row"), counted(report.files, file));
    let mut text =
        format!("{out}: {rows} in {files}, {}, {:.1} s", Size(report.bytes), report.seconds);
    let extras = [
        (report.resumed_rows, "row", "written earlier"),
        (report.skipped_rows, "row", "skipped"),
        (report.retries, "request", "repeated"),
    ];
    for (count, noun, what) in extras.into_iter().filter(|extra| extra.0 > 0) {
        text += &format!("; {} {what}", counted(count, noun));
    }
    text
}
