//! The operators on a column of image files.

mod column;
mod decode;
mod resize;

pub(crate) use column::ImageColumn;
pub use decode::{DecodeImages, Round};
pub use resize::ResizeImages;
