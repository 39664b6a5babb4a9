//! Why an image cannot be used. The caller adds the place and the remedy.

use std::fmt::Display;

#[derive(Debug)]
pub struct ImageError(pub String);

pub type Result<T> = std::result::Result<T, ImageError>;

pub(crate) fn damaged(cause: impl Display) -> ImageError {
    let cause = cause.to_string();
    ImageError(format!("the image is damaged ({})", cause.trim().trim_matches(['"', '.'])))
}
