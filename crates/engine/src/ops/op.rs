//! The list of operators.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

use super::apply::Apply;
use super::chat::TokenizeChat;
use super::distinct::Distinct;
use super::exchange::Exchange;
use super::filter::Filter;
use super::images::{DecodeImages, ResizeImages};
use super::indexed::Indexed;
use super::operator::Operator;
use super::pack::Pack;
use super::sample::Sample;
use super::select::Select;
use super::shuffle::Shuffle;
use super::slice::{Limit, Skip};
use super::tokenize::Tokenize;
use super::with_columns::WithColumns;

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
    Filter(Filter),
    WithColumns(WithColumns),
    Sample(Sample),
    Distinct(Distinct),
    Tokenize(Tokenize),
    TokenizeChat(TokenizeChat),
    Pack(Pack),
    DecodeImages(DecodeImages),
    ResizeImages(ResizeImages),
    Shuffle(Shuffle),
    Indexed(Indexed),
    /// Only Python can carry the function to another process.
    #[serde(skip_deserializing)]
    Apply(Apply),
}

impl Op {
    /// The same without what has no bearing on the rows, and with a tokenizer's digest for its files.
    pub(crate) fn identity(&self) -> Self {
        let mut op = self.clone();
        match &mut op {
            Self::Tokenize(Tokenize { tokenizer, .. })
            | Self::TokenizeChat(TokenizeChat { tokenizer, .. }) => {
                *tokenizer = tokenizer.identity();
            }
            Self::Distinct(Distinct { exchange, .. }) | Self::Shuffle(Shuffle { exchange, .. }) => {
                *exchange = Exchange::default();
            }
            Self::Indexed(indexed) => *indexed = Indexed::default(),
            _ => {}
        }
        op
    }

    /// Whether it gives other values in each of a loader's epochs.
    pub(crate) fn is_random(&self) -> bool {
        matches!(self, Self::DecodeImages(decode) if decode.decoding.is_random())
    }

    pub(crate) fn exchange(&self) -> Option<&Exchange> {
        match self {
            Self::Distinct(Distinct { exchange, .. }) | Self::Shuffle(Shuffle { exchange, .. }) => {
                Some(exchange)
            }
            _ => None,
        }
    }

    pub(crate) fn with_exchange(mut self, change: impl FnOnce(&mut Exchange)) -> Self {
        if let Self::Distinct(Distinct { exchange, .. }) | Self::Shuffle(Shuffle { exchange, .. }) =
            &mut self
        {
            change(exchange);
        }
        self
    }

    /// As a line of a plan.
    pub fn line(&self) -> String {
        let (name, arguments) = self.describe();
        format!("{name}({arguments})")
    }
}

impl Deref for Op {
    type Target = dyn Operator;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Select(operator) => operator,
            Self::Limit(operator) | Self::PartLimit(operator) => operator,
            Self::Skip(operator) | Self::PartSkip(operator) => operator,
            Self::Filter(operator) => operator,
            Self::WithColumns(operator) => operator,
            Self::Sample(operator) => operator,
            Self::Distinct(operator) => operator,
            Self::Tokenize(operator) => operator,
            Self::TokenizeChat(operator) => operator,
            Self::Pack(operator) => operator,
            Self::DecodeImages(operator) => operator,
            Self::ResizeImages(operator) => operator,
            Self::Shuffle(operator) => operator,
            Self::Indexed(operator) => operator,
            Self::Apply(operator) => operator,
        }
    }
}
