//! What an attempt records of the files that it has stored.

use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::claim::Attempt;
use super::inventory::Inventory;
use super::output::Output;
use super::record::{self, CONCURRENT_READS};
use super::report::Report;
use crate::exec::wait;
use crate::source::{Position, Totals};
use crate::{Error, ErrorKind, Monitor, Result};

/// A sink's entry for one verified file.
pub trait StoredFile: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Its path in the destination, and its size.
    fn file(&self) -> (&str, u64);

    fn rows(&self) -> u64;

    fn is_in(&self, found: &Inventory) -> bool {
        found.size(self.file().0) == Some(self.file().1)
    }
}

/// One verified file of an attempt that can be continued.
#[derive(Serialize, Deserialize)]
pub(super) struct Checkpoint<E> {
    pub entry: E,
    /// Where the input goes on after this file.
    pub next: Position,
}

/// The files of a finished attempt.
#[derive(Serialize, Deserialize)]
pub struct Receipt<E> {
    pub entries: Vec<E>,
    #[serde(flatten)]
    pub totals: Totals,
    pub retries: u64,
}

type Fetched<E> = Result<(Attempt, Option<Receipt<E>>)>;

/// The attempts' receipts in order, with `None` for one that is lost or damaged.
pub(super) fn fetch<'a, E: StoredFile>(
    output: &'a Output,
    attempts: &'a [Attempt],
) -> BoxStream<'a, Fetched<E>> {
    let read = move |attempt: Attempt| async move {
        Ok((attempt, record::read(output.folder.join(&attempt.receipt())).await?.sound()))
    };
    stream::iter(attempts.iter().copied()).map(read).buffered(CONCURRENT_READS).boxed()
}

/// What a commit is made of. Receipts are streamed, so their number does not matter.
pub struct Receipts<'a, E> {
    output: &'a Output,
    attempts: &'a [Attempt],
    first: Option<Fetched<E>>,
    rest: BoxStream<'a, Fetched<E>>,
    /// The destination, listed after the last task ended.
    pub found: Inventory,
}

impl<'a, E: StoredFile> Receipts<'a, E> {
    pub(super) fn open(
        output: &'a Output,
        attempts: &'a [Attempt],
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let mut rest = fetch(output, attempts);
        let listing = Inventory::take(&output.folder, output.format.index(), |_, _| {});
        let (found, first) = wait(monitor, future::join(listing, rest.next()))?;
        Ok(Self { output, attempts, first, rest, found: found? })
    }

    /// For a job of one attempt, which has handed over its receipt and the listing.
    pub(super) fn of_one(
        output: &'a Output,
        attempts: &'a [Attempt],
        (receipt, found): (Receipt<E>, Inventory),
    ) -> Self {
        let first = attempts.first().map(|attempt| Ok((*attempt, Some(receipt))));
        Self { output, attempts, first, rest: stream::empty().boxed(), found }
    }

    /// The same receipts from the first on.
    pub fn again(&self, monitor: &dyn Monitor) -> Result<Self> {
        Self::open(self.output, self.attempts, monitor)
    }

    /// Visits each task's entries in order, once the listing has shown their files.
    pub fn for_each(
        self,
        monitor: &dyn Monitor,
        mut visit: impl FnMut(&Attempt, Vec<E>) -> Result<()>,
    ) -> Result<Report> {
        let Self { output, first, mut rest, found, .. } = self;
        let (mut report, mut next) = (Report::default(), first);
        let mut gather = || {
            while let Some((attempt, receipt)) = next.take().transpose()? {
                let remedy = || match output.claim.parts {
                    Some(_) => format!("run part {} again", attempt.task),
                    None => "run the job again".into(),
                };
                let Receipt { entries, totals, retries } = receipt.ok_or_else(|| {
                    let place = output.folder.join(&attempt.receipt());
                    Error::new(ErrorKind::Store, format!("{place} is lost; {}", remedy()))
                })?;
                for entry in &entries {
                    let cause = || format!("something else is changing the folder; {}", remedy());
                    let required = found.require(&output.folder, entry.file());
                    required.map_err(|error| error.with_remedy(cause()))?;
                    report.add_file(entry.rows(), entry.file().1);
                }
                report.skipped_rows += totals.skipped_rows;
                report.counts.add(&totals.steps);
                report.retries += retries;
                visit(&attempt, entries)?;
                next = wait(monitor, rest.next())?;
            }
            Ok(())
        };
        // Files go missing when another job takes over, and that is the news then.
        gather().or_else(|error: Error| output.check_claim(monitor).and(Err(error)))?;
        Ok(report)
    }
}
