//! What the user asks of a job, whatever its sink.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

use crate::{Error, Result, Setting, message};

/// With more, the numbers in files' names would no longer sort in order.
const MOST_PARTS: usize = 100_000;

/// What to do about a destination that is not empty.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Existing {
    #[default]
    Refuse,
    Overwrite,
    /// Goes on with the same job, and does nothing if that has finished.
    Resume,
}

/// This process's share of a job that `count` processes run together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub struct Part {
    pub index: usize,
    pub count: usize,
}

#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JobOptions {
    pub existing: Existing,
    /// Adds to what the destination holds.
    pub append: bool,
    pub part: Option<Part>,
}

impl JobOptions {
    /// Whether the job goes on with its earlier work. A part always does.
    pub(crate) fn resumes(&self) -> bool {
        self.existing == Existing::Resume || self.part.is_some()
    }

    /// Whether a run that comes after the job has finished would do harm by starting it again.
    pub(super) fn is_done_once(&self) -> bool {
        self.part.is_some() || (self.append && self.resumes())
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.append && self.existing == Existing::Overwrite {
            let both = message!["pass ", Setting::Append, " or ", Setting::Overwrite, ", not both"];
            return Err(Error::usage(both));
        }
        self.part.map_or(Ok(()), Part::check)
    }
}

impl Part {
    fn check(self) -> Result<()> {
        let Self { index, count } = self;
        Err(Error::usage(match count {
            1..=MOST_PARTS if index < count => return Ok(()),
            1..=MOST_PARTS => {
                format!("there is no {self}; parts count from 0, so the last is {}", count - 1)
            }
            _ => format!("the number of parts must be from 1 to {MOST_PARTS}"),
        }))
    }
}

impl FromStr for Part {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = |text: &str| text.trim().parse().ok();
        let numbers = text.split_once('/').and_then(|(a, b)| number(a).zip(number(b)));
        let part = numbers.map(|(index, count)| Self { index, count });
        let part = part.ok_or_else(|| Error::usage("write it like 2/8, for the third of eight"))?;
        part.check().map(|()| part)
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "part {} of {}", self.index, self.count)
    }
}
