//! What each command's help opens with: examples, and the flags that most users need.

use clap::{Arg, ArgAction, Command};

/// All of `-h`, and the opening of `--help`. It fits a terminal of 80 by 24.
const CONVERT: &str = "\
Examples:
  shardmill convert data/ -o mds/ --compression zstd
  shardmill convert s3://bucket/raw -o all.parquet --where 'score > 0.5'
  shardmill convert raw/ -o tokens/ --tokenize gpt2 --pack 2048 --shuffle

Common flags:
  -o PATH            A folder for MDS, or a file such as a.parquet or a.csv
  --from, --to       The formats, where the names do not tell them
  --select A,B       Keep these columns
  --where EXPR       Keep the rows for which a SQL expression is true
  --distinct A,B     Remove duplicates
  --tokenize NAME    Turn text into tokens, with a file or a model on the Hub
  --chat-column C    With --tokenize: this column holds conversations
  --pack LENGTH      Pack the tokens into rows of this length
  --shuffle          Put all rows in a random order
  --resume           Start the job, or go on with it if it was stopped
  --overwrite        Replace the output, once the new data is whole
  --dry-run          Show the plan and the columns, and write nothing";

const INDEX: &str = "\
Examples:
  shardmill index raw/ -o index/ --where 'score > 0.5'
  shardmill index raw/ -o index/ --tokenize gpt2 --pack 2048

Common flags:
  -o PATH            The folder that Python's indexed(path) will be given
  --where EXPR       Keep the rows for which a SQL expression is true
  --tokenize NAME    Turn text into tokens, with a file or a model on the Hub
  --pack LENGTH      Pack the tokens into rows of this length";

const INFO: &str = "\
Examples:
  shardmill info data/
  shardmill info out/ --stats --json

Common flags:
  --from FORMAT      The format, where the files' names do not tell it
  --stats            Read all rows, and show nulls, ranges and lengths
  --json             Print JSON";

const HEAD: &str = "\
Examples:
  shardmill head data/ -n 3 --select id,text
  shardmill head data/ --where 'score > 0.5' --tokenize gpt2 --json

Common flags:
  -n N               The number of rows
  --skip N           Leave out this many rows first
  --select A,B       Keep these columns
  --where EXPR       Keep the rows for which a SQL expression is true
  --json             Print one JSON object for each row
  --html FILE        Write a page, with thumbnails of images";

const OVERVIEW: &str = "\
Examples:
  shardmill convert data/ -o mds/
  shardmill convert raw/ -o tokens/ --tokenize gpt2 --pack 2048 --resume
  shardmill head mds/ -n 3";

const COMPLETIONS: &str = "\
Examples:
  eval \"$(shardmill completions bash)\"     # in ~/.bashrc
  eval \"$(shardmill completions zsh)\"      # in ~/.zshrc, after compinit
  shardmill completions fish | source      # in ~/.config/fish/config.fish";

fn opening(command: &str) -> &'static str {
    match command {
        "convert" => CONVERT,
        "index" => INDEX,
        "info" => INFO,
        "head" => HEAD,
        "verify" => "Example:\n  shardmill verify s3://bucket/mds",
        "merge-index" => "Example:\n  shardmill merge-index out/    # joins out/0, out/1, ...",
        "clean" => "Example:\n  shardmill clean s3://bucket/mds",
        "check" => "Example:\n  shardmill check s3://bucket/mds",
        "completions" => COMPLETIONS,
        _ => OVERVIEW,
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Length {
    /// Only the opening, if that lists the common flags.
    Brief,
    Full,
}

pub fn with_help(command: Command, length: Length) -> Command {
    let opening = opening(command.get_name());
    let rest = match length {
        Length::Brief if opening.contains("Common flags:") => "--help lists all the flags.",
        _ => "{all-args}{after-help}",
    };
    // clap's long form would take three lines for each flag.
    let flag = Arg::new("help").short('h').long("help").action(ArgAction::HelpShort);
    command
        .help_template(format!("{{about}}\n\n{opening}\n\n{{usage-heading}} {{usage}}\n\n{rest}"))
        .disable_help_flag(true)
        .arg(flag.help("Print help").help_heading(None))
        .mut_subcommands(|command| with_help(command, length))
}
