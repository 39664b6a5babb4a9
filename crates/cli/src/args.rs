//! The subcommands, and the flags that several share.

use std::ffi::OsString;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use shardmill::store::Options;
use shardmill::{Resources, Size};

use crate::help::{Length, with_help};
use crate::{check, completions, convert, guesses, head, index, info, maintain};

pub const RAY: &str = "ray";

/// Converts, filters, tokenizes and shuffles training data, with verified writes
#[derive(Parser)]
#[command(name = "shardmill", bin_name = "shardmill", version, max_term_width = 100, after_help = EXIT_STATUS)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

const EXIT_STATUS: &str = "Exit status: 0 done, 1 failed, 2 wrong usage, 130 interrupted.";

impl Arguments {
    pub fn parsed(typed: Vec<OsString>) -> Result<Self, clap::Error> {
        let length = if typed.iter().any(|it| it == "-h") { Length::Brief } else { Length::Full };
        let mut command = with_help(Self::command(), length);
        let matches = command.try_get_matches_from_mut(&typed).map_err(|error| {
            match typed.get(1).and_then(|name| command.find_subcommand(name)) {
                Some(subcommand) => guesses::with_tip(error, subcommand),
                None => error,
            }
        })?;
        Self::from_arg_matches(&matches)
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Convert files to an MDS dataset, or to one file
    Convert(Box<convert::Convert>),
    /// Count the rows after some operators, so that a loader can treat them like MDS
    Index(Box<index::Index>),
    /// Show the columns, rows and size of files or of a dataset
    Info(Box<info::Info>),
    /// Show the first rows of files or of a dataset
    Head(Box<head::Head>),
    /// Check the size, hashes and offsets of every shard of an MDS dataset
    Verify(maintain::Verify),
    /// Join the MDS datasets below a folder into one, by writing an index for them all
    MergeIndex(maintain::Folder),
    /// Remove what an unfinished job has written, and leave a published dataset whole
    Clean(maintain::Folder),
    /// Try whether a destination will work: its credential, and each kind of request of a job
    Check(check::Check),
    /// Print a script with which a shell completes these commands and their flags
    Completions(completions::Completions),
}

/// Splits `KEY=VALUE`.
pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("it needs an equals sign")?;
    Ok((key.into(), value.into()))
}

/// Splits `COLUMN=KIND`. A column's name may hold an equals sign; a type or an encoding does not.
pub fn column_and_kind(text: &str) -> Result<(String, String), &'static str> {
    let (column, kind) = text.rsplit_once('=').ok_or("it needs an equals sign")?;
    Ok((column.into(), kind.into()))
}

/// Storage options are not parsed by clap, whose message would repeat a secret.
fn storage_options<'a>(pairs: impl IntoIterator<Item = &'a String>) -> shardmill::Result<Options> {
    let pairs = pairs.into_iter().map(|text| pair(text)).collect::<Result<_, _>>();
    pairs.map_err(|_| shardmill::Error::usage("a storage option is written KEY=VALUE"))
}

#[derive(Args)]
#[command(next_help_heading = "Stores")]
pub struct StoreFlags {
    /// A setting of the store, such as endpoint=URL or profile=NAME; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    storage_option: Vec<String>,
    /// Read a public bucket without credentials
    #[arg(long)]
    anonymous: bool,
}

impl StoreFlags {
    /// These flags, and then the pairs that hold for one side only.
    pub fn options(&self, own: &[String]) -> shardmill::Result<Options> {
        let mut options = storage_options(self.storage_option.iter().chain(own))?;
        if self.anonymous {
            options.entry("anonymous".into()).or_insert("true".into());
        }
        Ok(options)
    }

    /// `--anonymous` is for reading: a public source is seldom written to a public bucket.
    pub fn output_options(&self, own: &[String]) -> shardmill::Result<Options> {
        storage_options(self.storage_option.iter().chain(own))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Resources")]
pub struct ResourceFlags {
    /// The memory to work in [default: 224MiB a thread, within the container's limit]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// The threads to work on [default: all that the container allows]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
}

impl ResourceFlags {
    pub fn resources(&self) -> Resources {
        Resources { threads: self.threads, memory: self.memory }
    }
}
