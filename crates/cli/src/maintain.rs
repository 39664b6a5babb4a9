//! `shardmill verify`, `shardmill merge-index` and `shardmill clean`.

use clap::Args;
use shardmill::sink::mds;
use shardmill::store::Location;
use shardmill::{Result, Size, counted, sink};

use crate::args::{ResourceFlags, StoreFlags};
use crate::flags::flag;
use crate::output;
use crate::terminal::Terminal;

#[derive(Args)]
pub struct Folder {
    /// The dataset's folder or URL
    path: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    store: StoreFlags,
}

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    folder: Folder,
    #[command(flatten)]
    resources: ResourceFlags,
}

impl Folder {
    fn location(&self) -> Result<Location> {
        Ok(Location::parse(&self.path, &self.store.options(&[])?)?)
    }

    fn report(
        &self,
        terminal: &Terminal,
        json: &impl serde::Serialize,
        text: String,
    ) -> Result<()> {
        match self.json {
            true => output::json(terminal, json),
            false => output::line(terminal, &format!("{}: {text}", self.location()?)),
        }
    }
}

pub fn verify(Verify { folder, resources }: Verify, terminal: &Terminal) -> Result<()> {
    let verification =
        mds::verify(&folder.path, folder.store.options(&[])?, resources.resources(), terminal)?;
    let (rows, shards) = (counted(verification.rows, "row"), counted(verification.files, "shard"));
    let problems = Vec::from_iter(verification.problems.iter().map(|problem| problem.worded(flag)));
    if problems.is_empty() || folder.json {
        let mut json = serde_json::to_value(&verification)?;
        json["problems"] = problems.as_slice().into();
        folder.report(
            terminal,
            &json,
            format!("sound, {rows} in {shards}, {}", Size(verification.bytes)),
        )?;
    }
    problems.iter().for_each(|problem| terminal.tell("bad shard", problem));
    verification.failure(&folder.location()?).map_or(Ok(()), Err)
}

pub fn merge_index(folder: Folder, terminal: &Terminal) -> Result<()> {
    let report = mds::merge_index(None, &folder.location()?, terminal)?;
    let (rows, shards) = (counted(report.rows, "row"), counted(report.files, "shard"));
    folder.report(terminal, &report, format!("{rows} in {shards}, {}", Size(report.bytes)))
}

pub fn clean(folder: Folder, terminal: &Terminal) -> Result<()> {
    let deleted = sink::clean(&folder.location()?, terminal)?;
    let text = match deleted {
        Some(files) => format!("removed an unfinished job, {}", counted(files, "file")),
        None => "no unfinished job".into(),
    };
    folder.report(terminal, &serde_json::json!({ "files": deleted.unwrap_or(0) }), text)
}
