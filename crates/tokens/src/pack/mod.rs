//! Documents of any length to rows of one length. A [`Layout`] says which tokens go where, and is
//! made from the documents' lengths alone; [`Shape::fill`] then copies them.

mod documents;
mod layout;

pub use documents::{Documents, Shape};
pub use layout::{Layout, Segment, best_fit};
