//! The few lines that Git leaves in the place of a large file that it has not fetched.

pub(super) const START: &[u8] = b"version https://git-lfs.github.com/spec/";
pub(super) const MESSAGE: &str =
    "it is a Git LFS pointer, not the data; run git lfs pull, or download the file itself";

pub(super) fn is_pointer(opening: &[u8]) -> bool {
    opening.starts_with(START)
}
