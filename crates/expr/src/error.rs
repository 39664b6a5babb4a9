//! What is wrong with an expression, and where in its text.

use std::fmt;

use arrow_schema::ArrowError;
use shardmill_values::ValueError;
use sqlparser::tokenizer::Location;

const SHOWN_CHARACTERS: usize = 120;

pub type Result<T, E = Fault> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct ExprError(String);

impl fmt::Display for ExprError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ExprError {}

#[derive(Debug)]
pub struct Fault {
    at: Option<Location>,
    cause: String,
}

impl Fault {
    pub fn new(cause: impl Into<String>) -> Self {
        Self { at: None, cause: cause.into() }
    }

    /// The innermost place is kept.
    pub fn at(self, place: Location) -> Self {
        Self { at: self.at.or(Some(place).filter(|place| place.line > 0)), ..self }
    }

    pub fn within(self, text: &str) -> ExprError {
        let shown = shortened(text);
        let place = match self.at {
            None => String::new(),
            Some(Location { line: 1, column }) => format!(", at character {column}"),
            Some(Location { line, column }) => format!(", at line {line}, character {column}"),
        };
        ExprError(format!("the expression {shown:?}{place}: {}", self.cause))
    }
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(SHOWN_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

impl From<ArrowError> for Fault {
    fn from(error: ArrowError) -> Self {
        Self::new(match error {
            ArrowError::ArithmeticOverflow(what) => {
                let what = what.trim_start_matches("Overflow happened on: ");
                format!("overflow in {what}; cast a side to bigint or double first")
            }
            ArrowError::DivideByZero => "division by zero; test the divisor with case".into(),
            ArrowError::CastError(cause) | ArrowError::ParseError(cause) => {
                format!("{}; use try_cast, which gives null for such a value", shortened(&cause))
            }
            other => other.to_string(),
        })
    }
}

impl From<ValueError> for Fault {
    fn from(error: ValueError) -> Self {
        Self::new(error.cause)
    }
}
