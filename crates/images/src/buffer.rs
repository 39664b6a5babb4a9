//! Memory for pixels that a thread uses again. Zeroing new memory took a twentieth of the time.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

const MOST_SPARE: usize = 2;
pub(crate) const LARGEST_SPARE: usize = 4 << 20;

thread_local! {
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
pub(crate) struct Buffer {
    memory: Vec<u8>,
    length: usize,
}

impl Buffer {
    /// It holds an earlier image's bytes, so the caller must write all of it.
    pub fn used(length: usize) -> Self {
        let spare = (length <= LARGEST_SPARE).then(|| SPARE.with_borrow_mut(Vec::pop)).flatten();
        let memory = spare.filter(|spare| spare.len() >= length).unwrap_or_else(|| vec![0; length]);
        Self { memory, length }
    }
}

impl From<Vec<u8>> for Buffer {
    fn from(memory: Vec<u8>) -> Self {
        Self { length: memory.len(), memory }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        SPARE.with_borrow_mut(|spare| {
            if spare.len() < MOST_SPARE && (1..=LARGEST_SPARE).contains(&self.memory.len()) {
                spare.push(std::mem::take(&mut self.memory));
                // The decoder asks first, and needs the most.
                spare.sort_by_key(Vec::len);
            }
        });
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[..self.length]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[..self.length]
    }
}
