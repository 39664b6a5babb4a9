//! One attempt at one task: the files that it has stored, and where a resumed run goes on.

use std::collections::{BTreeMap, HashMap};

use futures::{StreamExt, future, stream};
use shardmill_store::{Condition, Location, Stat};

use super::claim::Attempt;
use super::inventory::Inventory;
use super::output::Output;
use super::receipt::{self, Checkpoint, Receipt, StoredFile};
use super::record::{self, CONCURRENT_READS};
use super::report::Report;
use crate::exec::wait;
use crate::source::{Position, Totals};
use crate::{Monitor, Result};

pub struct Task<E> {
    pub output: Output,
    pub attempt: Attempt,
    /// The verified files, in order.
    pub entries: Vec<E>,
    /// Whether it records a checkpoint after each file.
    checkpoints: bool,
    /// The files that an earlier run stored and did not record.
    leftovers: HashMap<String, Stat>,
    /// All that this run has begun to write.
    begun: Vec<Box<str>>,
    /// Whether no other task writes, and the commit follows at once.
    pub(super) is_last: bool,
    /// What the commit needs, if [`Self::is_last`], so that it need not ask the store again.
    pub(super) handover: Option<(Receipt<E>, Inventory)>,
}

impl<E: StoredFile> Task<E> {
    pub fn new(output: Output, attempt: Attempt, checkpoints: bool) -> Self {
        let (entries, leftovers, begun, is_last, handover) = Default::default();
        Self { output, attempt, entries, checkpoints, leftovers, begun, is_last, handover }
    }

    /// Takes over the unbroken run of files that earlier runs verified, and returns where their
    /// rows end.
    pub(super) fn resume(&mut self, monitor: &dyn Monitor) -> Result<Position> {
        let (Output { folder, format, claim }, attempt) = (&self.output, self.attempt);
        let mut own = HashMap::new();
        let visit = |path: &str, stat| {
            let is_own = format.writer_of(path, claim) == Some(attempt);
            own.extend(is_own.then(|| (path.to_owned(), stat)));
        };
        // Listed anew: the earlier run may have gone on until it lost the claim.
        let found = wait(monitor, Inventory::take(folder, format.index(), visit))??;
        let names = (0..).map(|file| attempt.checkpoint(file));
        let names = stream::iter(names.take_while(|name| found.size(name).is_some()));
        let reads = names.map(|name| record::read::<Checkpoint<E>>(folder.join(&name)));
        let (mut reads, mut position) = (reads.buffered(CONCURRENT_READS), Position::default());
        while let Some(stored) = wait(monitor, reads.next())?.transpose()?
            && let Some(Checkpoint { entry, next }) = stored.sound()
            && entry.is_in(&found)
        {
            own.remove(entry.file().0);
            self.entries.push(entry);
            position = next;
        }
        // The claim is checked after the listing, so nothing listed can be a later job's.
        self.output.check_claim(monitor)?;
        self.leftovers = own;
        Ok(position)
    }

    pub fn report(&self) -> Report {
        let mut report = Report::default();
        self.entries.iter().for_each(|entry| report.add_file(entry.rows(), entry.file().1));
        report
    }

    /// The place of a file that the attempt is about to write.
    pub fn begin_file(&mut self, path: &str) -> Location {
        self.begun.push(path.into());
        self.output.folder.join(path)
    }

    /// For a name that other jobs use too: the file may replace only the very one that an earlier
    /// run left. Deleting that first could hit a successor's published file.
    pub fn condition(&self, path: &str) -> Condition {
        self.leftovers.get(path).map_or(Condition::Absent, |stat| Condition::Unchanged(*stat))
    }

    /// Gives a function to call once file `number` is verified. It records that the input goes on
    /// at `next`, and hands the entry back.
    pub fn checkpoint(
        &mut self,
        number: usize,
        next: Option<Position>,
    ) -> impl FnOnce(E) -> future::BoxFuture<'static, Result<E>> + Send + use<E> {
        let next = next.filter(|_| self.checkpoints);
        let place = next.map(|next| (self.begin_file(&self.attempt.checkpoint(number)), next));
        move |entry| {
            Box::pin(async move {
                let Some((place, next)) = place else { return Ok(entry) };
                let checkpoint = Checkpoint { entry, next };
                record::write(&place, &checkpoint, Condition::Any).await?;
                Ok(checkpoint.entry)
            })
        }
    }

    /// Stores the receipt. Not to be interrupted, or it could land after the clean-up.
    pub fn finish(&mut self, totals: Totals) -> Result<Report> {
        let report = self.report().with_totals(totals.clone());
        let (Output { folder, format, .. }, entries) =
            (&self.output, std::mem::take(&mut self.entries));
        let receipt = Receipt { entries, totals, retries: folder.retries() };
        let place = folder.join(&self.attempt.receipt());
        let write = record::write(&place, &receipt, Condition::Any);
        let listing = self.is_last.then(|| Inventory::take(folder, format.index(), |_, _| {}));
        let (written, found) = wait(&(), future::join(write, future::OptionFuture::from(listing)))?;
        match found.and_then(Result::ok).filter(|_| written.is_ok()) {
            Some(found) => self.handover = Some((receipt, found)),
            None => self.entries = receipt.entries,
        }
        written.map(|()| report)
    }

    /// Removes what it has written, unless another run may count on it.
    pub fn withdraw(self) {
        self.output.withdraw(&self.attempt, self.begun).ok();
    }
}

/// By task, an attempt that earlier runs have finished and whose files are whole.
pub(super) fn finished<E: StoredFile>(
    output: &Output,
    is_wanted: impl Fn(usize) -> bool + Sync,
    monitor: &dyn Monitor,
) -> Result<BTreeMap<usize, (Attempt, Report)>> {
    let mut attempts = Vec::new();
    let is_ours = |attempt: &Attempt| output.claim.has_made(attempt) && is_wanted(attempt.task);
    let visit = |path: &str, _| attempts.extend(Attempt::of_receipt(path).filter(is_ours));
    let found = wait(monitor, Inventory::take(&output.folder, output.format.index(), visit))??;
    let (mut receipts, mut finished) = (receipt::fetch::<E>(output, &attempts), BTreeMap::new());
    while let Some((attempt, receipt)) = wait(monitor, receipts.next())?.transpose()? {
        if let Some(Receipt { entries, totals, .. }) = receipt
            && entries.iter().all(|entry| entry.is_in(&found))
        {
            let mut report = Report::default().with_totals(totals);
            entries.iter().for_each(|entry| report.add_file(entry.rows(), entry.file().1));
            finished.insert(attempt.task, (attempt, report));
        }
    }
    Ok(finished)
}
