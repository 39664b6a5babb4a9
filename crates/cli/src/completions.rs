//! `shardmill completions`.

use clap::{Args, CommandFactory};
use clap_complete::Shell;
use shardmill::Result;

use crate::args::Arguments;
use crate::output;
use crate::terminal::Terminal;

#[derive(Args)]
pub struct Completions {
    /// The shell that will run the script
    shell: Shell,
}

pub fn print(Completions { shell }: Completions, terminal: &Terminal) -> Result<()> {
    // The generator panics if a write fails, as one to a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "shardmill", &mut script);
    output::bytes(terminal, &script).map(drop)
}
