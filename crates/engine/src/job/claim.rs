//! The claim on a destination, and the names of a job's attempts and records. No record's name ends
//! in `.json`, which other tools would take for an index.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Result;
use crate::id::random;

pub const RECORDS: &str = "_shardmill/";
pub const CLAIM: &str = "_shardmill/claim";
/// How many hexadecimal digits at the end of an attempt's id are its own. The rest are the job's.
const ATTEMPT_DIGITS: u32 = 20;

/// The right to write to a destination, and to delete there.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Claim {
    /// New each time that the claim changes hands.
    pub run: String,
    /// Kept when a job is resumed.
    pub job: String,
    /// Equal for jobs that write the same output. `None` for one that cannot be resumed.
    pub identity: Option<String>,
    /// Whether the files go straight into the destination, under names that other jobs use too.
    pub at_root: bool,
    /// Whether unpublished files with such names are shardmill's to delete.
    pub owns_root: bool,
    /// Whether the commit may replace what is published.
    pub replaces: bool,
    /// Whether the claim was taken from another job, which may be publishing at this moment.
    pub supersedes: bool,
    pub made_folder: bool,
    // The first release wrote none of the fields below.
    /// The name of the folder's format. `None` stands for MDS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<String>,
    /// Tells this job's files from earlier jobs', in a format that numbers its jobs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generation: Option<u32>,
    /// Whether the commit adds to what is published.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub appends: bool,
    /// How many processes share this claim, each with a part of the input.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parts: Option<usize>,
    /// What planning has decided, so that other parts and later runs do not plan again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub columns: Option<Value>,
    /// The version of each Delta table that is read, which later runs and other parts read too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub table_versions: Vec<u64>,
}

/// One try at one task. Its name is all that a task hands back to the driver.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Attempt {
    pub task: usize,
    pub id: u128,
}

impl Attempt {
    /// Stands for the writer of a file whose name tells only that it is an earlier job's.
    pub const EARLIER: Self = Self { task: 0, id: 0 };

    /// Reads a [`Self::name`].
    pub fn parse(name: &str) -> Option<Self> {
        let (task, id) = name.strip_prefix("part-")?.split_once('-')?;
        let attempt = Self { task: task.parse().ok()?, id: u128::from_str_radix(id, 16).ok()? };
        (attempt.name() == name).then_some(attempt)
    }

    /// The attempt whose folder holds a file.
    pub fn holding(path: &str) -> Option<Self> {
        Self::parse(path.split_once('/')?.0)
    }

    /// Reads a [`Self::receipt`].
    pub fn of_receipt(path: &str) -> Option<Self> {
        Self::parse(path.strip_prefix(RECORDS)?.strip_prefix("receipt-")?)
    }

    pub fn name(&self) -> String {
        format!("part-{:05}-{:032x}", self.task, self.id)
    }

    pub fn receipt(&self) -> String {
        format!("{RECORDS}receipt-{}", self.name())
    }

    pub fn checkpoint(&self, file: usize) -> String {
        format!("{RECORDS}progress-{}-{file:05}", self.name())
    }
}

impl Claim {
    /// The attempt that every run of this task shares, and so can continue.
    pub fn shared_attempt(&self, task: usize) -> Attempt {
        Attempt { task, id: u128::from_str_radix(&self.job, 16).unwrap_or_default() }
    }

    /// An attempt whose files meet no other's.
    pub fn new_attempt(&self, task: usize) -> Result<Attempt> {
        let own = random()? >> (128 - 4 * ATTEMPT_DIGITS);
        Ok(Attempt { task, id: self.shared_attempt(task).id ^ own })
    }

    pub fn is_shared(&self, attempt: &Attempt) -> bool {
        *attempt == self.shared_attempt(attempt.task)
    }

    pub fn has_made(&self, attempt: &Attempt) -> bool {
        (self.shared_attempt(0).id ^ attempt.id) >> (4 * ATTEMPT_DIGITS) == 0
    }

    /// The record in which tasks agree on columns that the driver could not decide.
    pub fn columns_record(&self) -> String {
        format!("{RECORDS}columns-{}", self.job)
    }

    /// A file in which an attempt keeps rows that do not fit its memory.
    pub fn spill_record(&self, attempt: &Attempt, number: usize) -> String {
        format!("{RECORDS}spill-{}-{}-{number:05}", self.run, attempt.name())
    }

    /// Any other claim that supersedes one is an overwrite's, or a resumed run's.
    pub fn is_cleaning(&self) -> bool {
        self.supersedes && !self.replaces && self.identity.is_none()
    }
}
