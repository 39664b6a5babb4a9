//! The `shardmill` command: arguments, progress and messages. The work is the engine's.

mod args;
mod check;
mod completions;
mod convert;
mod flags;
mod guesses;
mod head;
mod help;
mod index;
mod info;
mod input;
mod maintain;
mod operators;
mod output;
mod page;
mod progress;
mod terminal;

use std::ffi::OsString;

use shardmill::exec::guard;
use shardmill::job::Cluster;
use shardmill::{Error, ErrorKind, Result};

use args::{Arguments, Command};
use terminal::Terminal;

/// Runs the command and returns its exit status.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    run_with(arguments, || {
        Err(Error::usage(
            "--executor ray needs the Python package; run pip install 'shardmill[ray]', and use the \
             shardmill command that it installs",
        ))
    })
}

/// As [`run`], in a program that can reach Ray.
pub fn run_with(
    arguments: impl IntoIterator<Item = OsString>,
    ray: fn() -> Result<Box<dyn Cluster>>,
) -> u8 {
    let command = match Arguments::parsed(Vec::from_iter(arguments)) {
        Ok(arguments) => arguments.command,
        Err(error) => {
            error.print().ok();
            return if error.use_stderr() { 2 } else { 0 };
        }
    };
    let terminal = Terminal::new();
    let outcome = guard(|| match command {
        Command::Convert(arguments) => convert::convert(*arguments, ray, &terminal),
        Command::Index(arguments) => index::index(*arguments, ray, &terminal),
        Command::Info(arguments) => info::info(*arguments, &terminal),
        Command::Head(arguments) => head::head(*arguments, &terminal),
        Command::Verify(arguments) => maintain::verify(arguments, &terminal),
        Command::MergeIndex(arguments) => maintain::merge_index(arguments, &terminal),
        Command::Clean(arguments) => maintain::clean(arguments, &terminal),
        Command::Check(arguments) => check::check(arguments, &terminal),
        Command::Completions(arguments) => completions::print(arguments, &terminal),
    });
    terminal.clear();
    let Err(error) = outcome else { return 0 };
    terminal.tell("error", &error.worded(flags::flag));
    match error.kind() {
        ErrorKind::Usage => 2,
        ErrorKind::Interrupted => 130,
        _ => 1,
    }
}
