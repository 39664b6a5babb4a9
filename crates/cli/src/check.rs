//! `shardmill check`.

use clap::Args;
use shardmill::exec::wait;
use shardmill::sink::file::FileFormat;
use shardmill::store::{self, Finding, Location};
use shardmill::{Error, ErrorKind, Result};

use crate::args::StoreFlags;
use crate::output;
use crate::terminal::Terminal;

#[derive(Args)]
pub struct Check {
    /// The folder, file or URL that a job is to write
    destination: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    store: StoreFlags,
    /// The same as --storage-option, so that a job's flags can be copied
    #[arg(long, value_name = "KEY=VALUE", help_heading = "Stores")]
    output_option: Vec<String>,
}

pub fn check(arguments: Check, terminal: &Terminal) -> Result<()> {
    let options = arguments.store.output_options(&arguments.output_option)?;
    let place = Location::parse(&arguments.destination, &options)?;
    let is_file = match place.local_path().filter(|path| path.exists()) {
        Some(path) => !path.is_dir(),
        None => FileFormat::of_name(place.name()).is_some(),
    };
    let folder = place.parent().filter(|_| is_file).unwrap_or(place.clone());
    // Not to be interrupted, or its file could stay behind.
    let report = wait(&(), store::check(&folder))?;
    if arguments.json {
        output::json(terminal, &report)?;
    } else {
        output::line(terminal, &format!("{:18} {}", "credential", report.credential))?;
        for store::Check { name, result, detail } in &report.checks {
            let result = format!("{result:?}").to_lowercase();
            let detail = detail.as_ref().map(|text| format!(": {text}")).unwrap_or_default();
            output::line(terminal, &format!("{name:18} {result}{detail}"))?;
        }
    }
    let failed = report.checks.iter().filter(|check| check.result == Finding::Failed);
    match Vec::from_iter(failed.map(|check| check.name)).join(", ") {
        none if none.is_empty() => Ok(()),
        names => {
            let message =
                format!("{place} is not ready to be a destination; these failed: {names}");
            Err(Error::new(ErrorKind::Store, message))
        }
    }
}
