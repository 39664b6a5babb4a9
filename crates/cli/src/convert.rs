//! `shardmill convert`.

use clap::{Args, ValueEnum};
use shardmill::mds::MdsOptions;
use shardmill::mds::format::NullPolicy;
use shardmill::store::Location;
use shardmill::{Existing, Report, Result, Size, counted};

use crate::args::{ResourceFlags, StoreFlags, pair};
use crate::input::InputFlags;
use crate::output;
use crate::terminal::Terminal;

const EXAMPLES: &str = "\
Examples:
  shardmill convert data/ -o out/
  shardmill convert 'data/*.parquet' -o out/ --select id,text --compression zstd:3
  shardmill convert data/ -o out/ --encoding label=uint8 --fill score=0 --dry-run
  shardmill convert s3://bucket/raw -o s3://bucket/mds --resume";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Convert {
    /// Files, folders, patterns or URLs
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<String>,
    /// The folder or URL of the MDS dataset
    #[arg(short, long)]
    output: String,
    /// Stop after this many rows
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// none, zstd, gz, br, bz2 or snappy, with :LEVEL where there are levels [default: none]
    #[arg(long, value_name = "NAME[:LEVEL]")]
    compression: Option<String>,
    /// Replace what the output holds, once the new data is whole
    #[arg(long, conflicts_with = "resume")]
    overwrite: bool,
    /// Go on with this job if it was stopped, start it if it is new, do nothing if it is done
    #[arg(long)]
    resume: bool,
    /// Show each column's encoding, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    mds: MdsFlags,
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
#[command(next_help_heading = "MDS output")]
struct MdsFlags {
    /// The size of a shard before compression [default: 64MiB]
    #[arg(long, value_name = "SIZE")]
    shard_size: Option<Size>,
    /// A hash to record for each shard, or none; may be repeated [default: xxh3_64]
    #[arg(long, value_name = "NAME")]
    hash: Vec<String>,
    /// A column's MDS encoding, such as label=uint8 or image=jpeg; may be repeated
    #[arg(long, value_name = "COLUMN=ENCODING", value_parser = encoding)]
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

/// A column's name may hold an equals sign; an encoding does not.
fn encoding(text: &str) -> Result<(String, String), &'static str> {
    let (column, encoding) = text.rsplit_once('=').ok_or("it needs an equals sign")?;
    Ok((column.into(), encoding.into()))
}

impl MdsFlags {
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

pub fn convert(arguments: Convert, terminal: &Terminal) -> Result<()> {
    let Convert { inputs, store, json, .. } = arguments;
    let existing = match (arguments.overwrite, arguments.resume) {
        (true, _) => Existing::Overwrite,
        (_, true) => Existing::Resume,
        _ => Existing::Refuse,
    };
    let options = arguments.mds.options(arguments.compression, existing);
    options.check()?;
    let out = Location::parse(&arguments.output, &store.output_options(&arguments.output_option)?)?;
    let (storage, resources) =
        (store.options(&arguments.input_option)?, arguments.resources.resources());
    let mut dataset = arguments.input.open(&inputs, storage, resources, terminal)?;
    if let Some(rows) = arguments.limit {
        dataset = dataset.limit(rows);
    }

    if arguments.dry_run {
        let columns = dataset.plan_mds(&out, &options, terminal)?;
        return match json {
            true => output::json(terminal, &serde_json::json!({ "columns": columns })),
            false => output::columns(terminal, &columns),
        };
    }
    let report = dataset.write_mds(&out, &options, terminal)?;
    if json {
        output::json(terminal, &report)
    } else {
        output::line(terminal, &summary(&report, &out, "shard"))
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
