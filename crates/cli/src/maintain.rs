//! `shardmill verify`, `shardmill merge-index` and `shardmill clean`.

use clap::Args;
use shardmill::sink::mds;
use shardmill::store::Location;
use shardmill::{Error, Monitor, Result, Size, counted, message, sink};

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
    let verdict =
        mds::verify(&folder.path, folder.store.options(&[])?, resources.resources(), terminal)?;
    if verdict.unhashed_files > 0 {
        let shards = counted(verdict.unhashed_files, "shard");
        terminal.warn(message![
            "the index has no hash for {shards}, so a changed value would go unseen"
        ]);
    }
    let (rows, shards) = (counted(verdict.rows, "row"), counted(verdict.files, "shard"));
    let problems = Vec::from_iter(verdict.problems.iter().map(|problem| problem.worded(flag)));
    if problems.is_empty() || folder.json {
        let mut json = serde_json::to_value(&verdict)?;
        json["problems"] = problems.as_slice().into();
        folder.report(
            terminal,
            &json,
            format!("sound, {rows} in {shards}, {}", Size(verdict.bytes)),
        )?;
    }
    problems.iter().for_each(|problem| terminal.tell("bad shard", problem));
    match problems.len() {
        0 => Ok(()),
        bad => {
            Err(Error::data(format!("{} is damaged in {bad} of its {shards}", folder.location()?)))
        }
    }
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
