//! The positions of a few byte values, found 64 bytes at a time.
//!
//! Where matches lie a few bytes apart, this is several times faster than one `memchr` for each.

use wide::u8x16;

#[derive(Clone, Copy)]
pub(crate) struct Marks<'a, const N: usize> {
    text: &'a [u8],
    wanted: [u8x16; N],
    /// Where the block that `mask` describes starts.
    base: usize,
    mask: u64,
}

impl<'a, const N: usize> Marks<'a, N> {
    pub fn new(text: &'a [u8], wanted: [u8; N]) -> Self {
        let mut marks = Self { text, wanted: wanted.map(u8x16::splat), base: 0, mask: 0 };
        marks.load(0);
        marks
    }

    /// Passes over the marks before `at`.
    #[inline(always)]
    pub fn seek(&mut self, at: usize) {
        match at.checked_sub(self.base) {
            Some(passed @ ..64) => self.mask &= u64::MAX << passed,
            _ => self.load(at),
        }
    }

    #[inline(always)]
    fn load(&mut self, base: usize) {
        let rest = self.text.get(base..).unwrap_or_default();
        self.base = base;
        self.mask = match rest.first_chunk() {
            Some(block) => Self::matches(self.wanted, block),
            None => Self::last_matches(self.wanted, rest),
        };
    }

    #[cold]
    fn last_matches(wanted: [u8x16; N], rest: &[u8]) -> u64 {
        let mut block = [0; 64];
        block[..rest.len()].copy_from_slice(rest);
        Self::matches(wanted, &block) & !(u64::MAX << rest.len())
    }

    #[inline(always)]
    fn matches(wanted: [u8x16; N], block: &[u8; 64]) -> u64 {
        block.as_chunks().0.iter().rev().fold(0, |mask, &lane| {
            let lane = u8x16::from_array(lane);
            let hits = wanted.iter().fold(u8x16::splat(0), |hits, &b| hits | lane.simd_eq(b));
            mask << 16 | u64::from(hits.to_bitmask())
        })
    }
}

impl<const N: usize> Iterator for Marks<'_, N> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.mask == 0 {
            if self.base + 64 >= self.text.len() {
                return None;
            }
            self.load(self.base + 64);
        }
        let at = self.base + self.mask.trailing_zeros() as usize;
        self.mask &= self.mask - 1;
        Some(at)
    }
}
