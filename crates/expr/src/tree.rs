//! A parsed expression.

use arrow_array::ArrayRef;
use arrow_schema::{DataType, Fields};
use shardmill_values::type_name;
use sqlparser::tokenizer::Location;

use crate::error::{Fault, Result};

const MOST_LISTED: usize = 50;

#[derive(Clone)]
pub struct Name {
    pub text: String,
    pub is_quoted: bool,
}

impl Name {
    pub fn may_be(&self, column: &str) -> bool {
        self.text == column || !self.is_quoted && self.text.eq_ignore_ascii_case(column)
    }

    /// The field of this very name or, without quotes, the only one that differs in case alone.
    pub fn find(&self, fields: &Fields) -> Option<usize> {
        let mut alike = (0..fields.len()).filter(|&at| self.may_be(fields[at].name()));
        let exact = alike.clone().find(|&at| *fields[at].name() == self.text);
        exact.or_else(|| alike.next().filter(|_| alike.next().is_none()))
    }

    /// `noun` is what the fields are called.
    pub fn require(&self, fields: &Fields, noun: &str) -> Result<usize> {
        self.find(fields).ok_or_else(|| {
            let listed = fields.iter().take(MOST_LISTED).map(|field| format!("{:?}", field.name()));
            let more = if fields.len() > MOST_LISTED { " and more" } else { "" };
            let hint = if self.is_quoted { ", and text takes single quotes" } else { "" };
            let (name, listed) = (&self.text, Vec::from_iter(listed).join(", "));
            Fault::new(format!("there is no {noun} {name:?}; the {noun}s are {listed}{more}{hint}"))
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
    /// Takes null for a value like any other.
    Distinct,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    DivideWhole,
    Remainder,
}

pub enum Kind {
    Column(Name),
    /// An array of one value.
    Literal(ArrayRef),
    Member(Name),
    /// A list and a number, counted from 1.
    Item,
    Compare(Comparison),
    /// A value, and its lower and upper bound.
    Between,
    /// A value and the choices.
    In,
    And,
    Or,
    Not,
    IsNull,
    Arithmetic(Operation),
    Negate,
    /// Pairs of a condition and a result, and then the result otherwise. With `has_subject`, a value
    /// comes first, and the conditions are values that it may equal.
    Case {
        has_subject: bool,
    },
    Coalesce,
    Cast {
        to: DataType,
        gives_null: bool,
    },
    Call(&'static str),
    Matches(regex::Regex),
}

pub struct Node {
    pub kind: Kind,
    pub operands: Vec<Node>,
    pub at: Location,
}

impl Node {
    pub fn any_name(&self, test: &dyn Fn(&Name) -> bool) -> bool {
        matches!(&self.kind, Kind::Column(name) if test(name))
            || self.operands.iter().any(|operand| operand.any_name(test))
    }

    /// The names that lead to a column or to a field of a struct, if that is all the node is.
    pub fn path(&self) -> Option<Vec<&Name>> {
        match &self.kind {
            Kind::Column(name) => Some(vec![name]),
            Kind::Member(name) => Some([self.operands[0].path()?, vec![name]].concat()),
            _ => None,
        }
    }
}

pub fn wrong_type(needed: &str, found: &DataType) -> Fault {
    Fault::new(format!("{needed} is needed here, not {}", type_name(found)))
}
