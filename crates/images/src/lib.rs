//! Image files to tensors, and to smaller files. No I/O, no threads.

mod buffer;
mod encode;
mod error;
mod geometry;
mod image;
mod jpeg;
mod pixels;
mod raster;
mod shrink;
mod tensor;

pub use error::{ImageError, Result};
pub use geometry::Crop;
pub use image::{Format, Image, MOST_PIXELS};
pub use shrink::{shrunk, tensor_thumbnail, thumbnail};
pub use tensor::Decoding;
