//! Text and conversations to token ids, and token ids to rows of one length. It does no I/O.

mod chat;
mod dtype;
mod encoder;
mod missing_bytes;
pub mod pack;
mod python_text;
mod special;
mod template;

pub use chat::Chat;
pub use dtype::TokenType;
pub use encoder::{Encoder, Ids};
use shardmill_message::Message;
pub use special::{Marker, Settings, Special};
pub use template::Template;

/// The names of the columns that tokenising and packing give.
pub const TOKENS: &str = "tokens";
pub const LOSS_MASK: &str = "loss_mask";
pub const LENGTHS: &str = "lengths";

#[derive(Debug, Clone)]
pub struct TokenError {
    /// The row within the array, where one row is to blame.
    pub row: Option<usize>,
    pub cause: Message,
}

pub type Result<T, E = TokenError> = std::result::Result<T, E>;

impl TokenError {
    pub fn new(cause: impl Into<Message>) -> Self {
        Self { row: None, cause: cause.into() }
    }

    pub fn at(self, row: usize) -> Self {
        Self { row: Some(row), ..self }
    }
}
