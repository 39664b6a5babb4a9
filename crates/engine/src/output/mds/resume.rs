//! Finds how far an earlier run of a local job came.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use shardmill_mds::Layout;
use shardmill_mds::index::ShardEntry;
use shardmill_store::Condition;

use super::destination::{Inventory, each_file};
use super::job::Job;
use super::records::{self, Checkpoint};
use crate::exec::wait;
use crate::source::Cursor;
use crate::{Monitor, Result};

const CONCURRENT_CHECKPOINTS: usize = 32;

impl Job {
    /// The unbroken run of verified shards, and where its rows end.
    pub fn progress(
        &mut self,
        layout: &Layout,
        monitor: &dyn Monitor,
    ) -> Result<(Vec<ShardEntry>, Cursor)> {
        let (out, attempt) = (&self.out, self.claim.local_attempt());
        let prefix = format!("{}shard.", self.claim.folder(&attempt));
        let packed = layout.codec().map(|codec| format!(".{}", codec.extension()));
        let suffix = format!(".mds{}", packed.unwrap_or_default());
        // Listed anew: the earlier run may have gone on until it lost the claim.
        let (mut found, mut shards) = (Inventory::default(), BTreeMap::new());
        let visit = |path: &str, stat| {
            found.add(path, stat);
            let number = path.strip_prefix(&prefix).and_then(|rest| rest.strip_suffix(&suffix));
            shards.extend(number.and_then(|number| Some((number.parse::<usize>().ok()?, stat))));
        };
        wait(monitor, each_file(out, visit))??;
        found.sort();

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

        drop(checkpoints);
        shards.retain(|number, _| *number >= entries.len());
        // The claim is checked after the listing, so nothing listed can be a later job's.
        self.check_claim(monitor)?;
        self.leftovers = shards;
        Ok((entries, cursor))
    }

    /// Names beside the index are the same for every job, so a shard may replace only the very file
    /// that an earlier run left. Deleting that first could hit a successor's published shard.
    pub fn shard_condition(&self, number: usize) -> Condition {
        match self.leftovers.get(&number) {
            _ if !self.claim.at_root => Condition::Any,
            Some(stat) => Condition::Unchanged(*stat),
            None => Condition::Absent,
        }
    }
}
