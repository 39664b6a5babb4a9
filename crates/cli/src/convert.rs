//! `shardmill convert`.

use std::io::IsTerminal;

use clap::builder::PossibleValuesParser;
use clap::{Args, ValueEnum};
use shardmill::job::{Address, Cluster, Executor, Existing, JobOptions, Part};
use shardmill::ops::Op;
use shardmill::plan::StepReport;
use shardmill::sink::Target;
use shardmill::sink::file::{Destination, FileFormat, FileOptions};
use shardmill::sink::mds::MdsOptions;
use shardmill::sink::mds::format::NullPolicy;
use shardmill::store::Location;
use shardmill::{Error, Report, Result, Size, counted};

use crate::args::{RAY, ResourceFlags, StoreFlags, column_and_kind, pair};
use crate::input::InputFlags;
use crate::operators::{OperatorFlags, applied};
use crate::output;
use crate::terminal::Terminal;

const MDS: &str = "mds";
const MEGATRON: &str = "megatron";

#[derive(Args)]
pub struct Convert {
    /// Files, folders, patterns, URLs, MDS datasets, @list-file, or - for standard input
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<String>,
    /// A file, the folder of an MDS dataset, a URL of either, or - for a pipe
    #[arg(short, long)]
    output: String,
    /// The output's format [default: by its extension, and mds without a known one]
    #[arg(long, value_name = "FORMAT")]
    #[arg(value_parser = PossibleValuesParser::new([MDS, MEGATRON].into_iter().chain(FileFormat::names())))]
    to: Option<String>,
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
    /// Add the rows to an MDS dataset, in one step; with --resume, only once
    #[arg(long, conflicts_with = "overwrite")]
    append: bool,
    /// Do part I, counted from 0, of a job that N processes share; the last to finish publishes
    #[arg(long, value_name = "I/N")]
    part: Option<Part>,
    /// Where the work is done: on this machine, or on the Ray cluster that RAY_ADDRESS names
    #[arg(long, value_name = "NAME", value_parser = ["local", RAY], default_value = "local")]
    executor: String,
    /// Show the plan and the columns as they would be written, and write nothing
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
    operators: OperatorFlags,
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
    /// Write a folder of ordered parts, none larger than this, in place of one file [default: 1GiB for
    /// webdataset]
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
    /// keep stores a column with nulls as json; drop leaves their rows out; error fails [default: keep]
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

    fn options(self, compression: Option<String>) -> MdsOptions {
        let mut options = MdsOptions::default();
        options.compression = compression;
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
    /// The target, its place unless that is a pipe, and what its files are called.
    fn target(&mut self) -> Result<(Target, Option<Location>, &'static str)> {
        let existing = match (self.overwrite, self.resume) {
            (true, _) => Existing::Overwrite,
            (_, true) => Existing::Resume,
            _ => Existing::Refuse,
        };
        let job = JobOptions { existing, append: self.append, part: self.part };
        let storage_options = self.store.output_options(&self.output_option)?;
        let out = Destination::parse(&self.output, &storage_options)?;
        let FileFlags { max_file_size, escape_formulas } = self.file;
        if self.to.as_deref() == Some(MEGATRON) {
            let own = [
                ("-o -", out.location().is_none()),
                ("--max-file-size", max_file_size.is_some()),
                ("--escape-formulas", escape_formulas),
                ("--compression", self.compression.is_some()),
            ];
            refuse_stray(
                &[&own[..], &self.mds.given()].concat(),
                "does not apply to Megatron's format; leave it out",
            )?;
            return Ok((
                Target::megatron(&self.output, &storage_options, job)?,
                out.location().cloned(),
                "file",
            ));
        }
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
            let options = std::mem::take(&mut self.mds).options(self.compression.take());
            let target =
                Target::mds(Address::parse(&self.output, &storage_options)?, options, job)?;
            return Ok((target, out.location().cloned(), "shard"));
        }
        refuse_stray(&self.mds.given(), "applies only to an MDS dataset; leave it out")?;
        let mut options = FileOptions::default();
        options.format = self.to.as_deref().map(str::parse).transpose()?;
        options.compression = self.compression.take();
        options.max_file_size = max_file_size;
        options.escape_formulas = escape_formulas;
        let target = Target::file(out.clone(), &storage_options, &options, job)?;
        if out.location().is_none() && !self.dry_run {
            refuse_stray(&[("--json", self.json)], "cannot share standard output with the rows")?;
            if std::io::stdout().is_terminal() {
                return Err(Error::usage(
                    "standard output is a terminal; redirect it, or see rows with shardmill head",
                ));
            }
        }
        Ok((target, out.location().cloned(), "file"))
    }
}

pub fn convert(
    mut arguments: Convert,
    ray: fn() -> Result<Box<dyn Cluster>>,
    terminal: &Terminal,
) -> Result<()> {
    let (target, out, noun) = arguments.target()?;
    arguments.input.written = out.as_ref().map(Location::url);
    terminal.show_progress(&arguments.progress);
    let cluster = (arguments.executor == RAY).then(ray).transpose()?;
    let Convert { inputs, store, json, .. } = arguments;
    let (storage, resources) =
        (store.options(&arguments.input_option)?, arguments.resources.resources());
    let ops = arguments.operators.ops(arguments.input.select.take(), &storage, terminal)?;
    let plan = Vec::from_iter(ops.iter().map(Op::line));
    let has_steps = ops.iter().any(|op| !matches!(op, Op::Select(_) | Op::Limit(_)));
    let dataset = applied(arguments.input.open(&inputs, storage, resources, terminal)?, ops)?;

    if arguments.dry_run {
        let columns = target.dry_run(&dataset, terminal)?;
        return match (json, has_steps) {
            (true, false) => output::json(terminal, &serde_json::json!({ "columns": columns })),
            (true, true) => {
                output::json(terminal, &serde_json::json!({ "plan": plan, "columns": columns }))
            }
            (false, _) => {
                let mut lines = (1..).zip(&plan).filter(|_| has_steps);
                lines.try_for_each(|(number, step)| {
                    output::line(terminal, &format!("{number}. {step}"))
                })?;
                output::columns(terminal, &columns)
            }
        };
    }
    let executor = cluster.as_deref().map_or(Executor::Local, Executor::Cluster);
    let report = target.write(&dataset, executor, terminal)?;
    match out {
        Some(_) if json => output::json(terminal, &report),
        Some(out) => {
            output::line(terminal, &summary(&report, &out, noun, arguments.part))?;
            steps(&report).iter().try_for_each(|line| output::line(terminal, line))
        }
        None => {
            let dropped = report.tokens.map_or(0, |tokens| tokens.dropped_tokens);
            let losses = [(report.skipped_rows, "row", "skipped"), (dropped, "token", "dropped")];
            for (count, noun, what) in losses.into_iter().filter(|loss| loss.0 > 0) {
                terminal.tell("warning", &format!("{} {what}", counted(count, noun)));
            }
            Ok(())
        }
    }
}

/// A line for each step, and one for the tokens.
fn steps(report: &Report) -> Vec<String> {
    let step = |it: &StepReport| {
        format!(
            "  {}: {} in, {} out",
            it.name,
            counted(it.rows_in, "row"),
            counted(it.rows_out, "row")
        )
    };
    let tokens = report.tokens.map(|it| {
        let [written, padding, dropped] =
            [it.tokens, it.padded_tokens, it.dropped_tokens].map(|count| counted(count, "token"));
        format!("  {written} written, with {padding} of padding; {dropped} dropped")
    });
    report.steps.iter().map(step).chain(tokens).collect()
}

fn summary(report: &Report, out: &Location, file: &str, part: Option<Part>) -> String {
    let waiting = part.filter(|_| !report.missing_parts.is_empty());
    let subject = waiting.map_or(out.to_string(), |part| format!("{out}, {part}"));
    let (rows, files) = (counted(report.rows, "row"), counted(report.files, file));
    let mut text =
        format!("{subject}: {rows} in {files}, {}, {:.1} s", Size(report.bytes), report.seconds);
    let extras = [
        (report.resumed_rows, "row", "written earlier"),
        (report.skipped_rows, "row", "skipped"),
        (report.retries, "request", "repeated"),
    ];
    for (count, noun, what) in extras.into_iter().filter(|extra| extra.0 > 0) {
        text += &format!("; {} {what}", counted(count, noun));
    }
    if waiting.is_some() {
        text += &format!("; not published until {} done", output::parts(&report.missing_parts));
    }
    text
}
