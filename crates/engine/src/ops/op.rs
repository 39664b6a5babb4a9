//! The list of operators.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

use super::apply::Apply;
use super::operator::Operator;
use super::select::Select;
use super::slice::{Limit, Skip};

/// One operator with its arguments. Pickles and jobs' identities hold its JSON, so a name never
/// changes.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    Select(Select),
    Limit(Limit),
    Skip(Skip),
    /// The start and the length of a part that `split` has cut by counting rows.
    PartSkip(Skip),
    PartLimit(Limit),
    /// Only Python can carry the function to another process.
    #[serde(skip_deserializing)]
    Apply(Apply),
}

impl Deref for Op {
    type Target = dyn Operator;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Select(operator) => operator,
            Self::Limit(operator) | Self::PartLimit(operator) => operator,
            Self::Skip(operator) | Self::PartSkip(operator) => operator,
            Self::Apply(operator) => operator,
        }
    }
}
