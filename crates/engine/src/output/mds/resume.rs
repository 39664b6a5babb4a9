//! Finds how far an earlier run of a local job came.

use futures::{StreamExt, stream};
use shardmill_mds::index::ShardEntry;

use super::destination::{Inventory, Published, each_file};
use super::job::Job;
use super::records::{self, Checkpoint};
use super::sweep::delete;
use crate::flow::wait;
use crate::input::Cursor;
use crate::{ErrorKind, Monitor, Result};

const CONCURRENT_CHECKPOINTS: usize = 32;

impl Job {
    /// The unbroken run of verified shards, and where its rows end. Later shards are deleted.
    pub fn progress(
        &self,
        found: &Inventory,
        monitor: &dyn Monitor,
    ) -> Result<(Vec<ShardEntry>, Cursor)> {
        let (out, attempt) = (&self.out, self.claim.local_attempt());
        let (mut entries, mut cursor) = (Vec::new(), Cursor::default());
        let names = (0..)
            .map(|shard| attempt.checkpoint(shard))
            .take_while(|name| found.size(name).is_some());
        let checkpoints =
            stream::iter(names).map(|name| records::read::<Checkpoint>(out.join(&name)));
        let mut checkpoints = checkpoints.buffered(CONCURRENT_CHECKPOINTS);
        while let Some(record) = wait(monitor, checkpoints.next())?.transpose()?
            && let Some(Checkpoint { entry, next }) =
                record.sound().filter(|record| found.holds(&record.entry))
        {
            entries.push(entry);
            cursor = next;
        }

        let published = match Published::read(out, monitor, |_| {}) {
            Err(error) if error.kind() == ErrorKind::Data => return Ok((entries, cursor)),
            published => published?.names,
        };
        let (prefix, mut unverified) =
            (format!("{}shard.", self.claim.folder(&attempt)), Vec::new());
        let visit = |path: &str, _| {
            let number = path
                .strip_prefix(&prefix)
                .and_then(|rest| rest.split_once(".mds")?.0.parse::<usize>().ok());
            let later = number.is_some_and(|number| number >= entries.len());
            unverified.extend((later && !published.contains(path)).then(|| path.into()));
        };
        wait(monitor, each_file(out, visit))??;
        self.check_claim(monitor)?;
        delete(out, &unverified, monitor)?;
        Ok((entries, cursor))
    }
}
