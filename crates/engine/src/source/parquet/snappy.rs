//! Snappy, the usual codec of Parquet and half the cost of converting text.
//!
//! A page is expanded inside its own buffer, with the unread input kept ahead of the output. So a
//! huge page is not held twice, and literals and copies are one operation, with no branch between
//! them to mispredict.
//!
//! Alone on one core of an AMD EPYC, it expands the benchmarks' text 1.26 times as fast as the `snap`
//! crate, their table 1.14 times, and bytes that hardly compress as fast.

use std::hint::select_unpredictable;

/// The longest copy, and so the most that [`Expansion::fast_path`] reads or writes at a time.
const WINDOW: usize = 64;
/// Three bytes of input give at most [`WINDOW`] of output.
const LARGEST_RATIO: usize = 22;

/// For each tag: its length, the high bits of its offset, a mask for the low bits that follow it,
/// and the least offset that the fast path takes. Tags with longer operands always fall below it.
static TAGS: [(u16, u16, u16, u16); 256] = {
    let mut tags = [(0, 0, 0, 1); 256];
    let mut tag = 0u16;
    while tag < 256 {
        let (high, short) = (tag >> 2, (tag >> 2 & 7) + 4);
        match tag & 3 {
            0 if high < 60 => tags[tag as usize] = (high + 1, 0, 0, 0),
            1 => tags[tag as usize] = (short, tag >> 5 << 8, 0xff, short),
            2 => tags[tag as usize] = (high + 1, 0, 0xffff, high + 1),
            _ => {}
        }
        tag += 1;
    }
    tags
};

/// Expands what follows the first `start` bytes. `None` if that is no sound Snappy stream.
pub(super) fn expand(buffer: Vec<u8>, start: usize) -> Option<Vec<u8>> {
    let input = buffer.get(start..)?;
    let digits = &input[..=input.iter().take(5).position(|&byte| byte < 0x80)?];
    let size = digits.iter().rfold(0, |size, &byte| size << 7 | usize::from(byte & 0x7f));
    if size > LARGEST_RATIO * input.len() || size > i32::MAX as usize {
        return None;
    }
    let (read, end) = (start + digits.len(), start + size);
    let mut state = Expansion { buffer, start, end, written: start, read };
    while state.read < state.buffer.len() {
        state.fast_path();
        state.step()?;
    }
    state.buffer.truncate(end);
    (state.written == end).then_some(state.buffer)
}

struct Expansion {
    buffer: Vec<u8>,
    /// The bounds of the output, once it is whole.
    start: usize,
    end: usize,
    written: usize,
    read: usize,
}

impl Expansion {
    /// Takes common tags until a rare one or the buffer's end is near. Leaves the last to `step`.
    #[inline(never)]
    fn fast_path(&mut self) {
        let buffer = &mut self.buffer[self.start..];
        let (mut read, mut written) = (self.read - self.start, self.written - self.start);
        let last = buffer.len().saturating_sub(WINDOW);
        while read < last && written + WINDOW <= read {
            let &[tag, low, next, _] = &buffer[read..read + 4] else { break };
            let (tag, (length, high, mask, least)) = (usize::from(tag), TAGS[usize::from(tag)]);
            let offset = high | u16::from_le_bytes([low, next]) & mask;
            if offset < least || usize::from(offset) > written {
                break;
            }
            let is_literal = tag & 3 == 0;
            let from = select_unpredictable(is_literal, read + 1, written - usize::from(offset));
            buffer.copy_within(from..from + 16, written);
            if length > 16 {
                buffer.copy_within(from + 16..from + WINDOW, written + 16);
            }
            written += usize::from(length);
            read += select_unpredictable(is_literal, (tag >> 2) + 2, (tag & 3) + 1);
        }
        (self.read, self.written) = (read + self.start, written + self.start);
    }

    /// Takes one tag of any kind.
    fn step(&mut self) -> Option<()> {
        let tag = self.number(1)?;
        let (length, offset) = match (tag & 3, tag >> 2) {
            (0, high @ ..60) => (high + 1, None),
            (0, high) => (self.number(high - 59)? + 1, None),
            (1, high) => ((high & 7) + 4, Some(tag >> 5 << 8 | self.number(1)?)),
            (kind, high) => (high + 1, Some(self.number(2 * kind - 2)?)),
        };
        let (to, stop) = (self.written, self.written + length);
        if stop > self.end {
            return None;
        }
        if let Some(offset) = offset {
            let from = to.checked_sub(offset).filter(|from| (self.start..to).contains(from))?;
            if stop + WINDOW > self.read {
                self.make_room(stop);
            }
            // A copy that overlaps itself repeats a pattern, of which there is more each time.
            while self.written < stop {
                let run = (self.written - from).min(stop - self.written);
                self.buffer.copy_within(from..from + run, self.written);
                self.written += run;
            }
        } else {
            self.buffer.get(self.read..self.read + length)?;
            self.buffer.copy_within(self.read..self.read + length, to);
            (self.read, self.written) = (self.read + length, stop);
        }
        Some(())
    }

    fn number(&mut self, width: usize) -> Option<usize> {
        let bytes = self.buffer.get(self.read..self.read + width)?;
        self.read += width;
        Some(bytes.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// Moves the unread input to just past the end of the output, which is seldom needed twice.
    fn make_room(&mut self, needed: usize) {
        let unread = self.read..self.buffer.len();
        self.read = self.end.saturating_sub(unread.len()).max(needed) + WINDOW + unread.len() / 64;
        self.buffer.reserve_exact(self.read - unread.start);
        self.buffer.resize(self.read + unread.len(), 0);
        self.buffer.copy_within(unread, self.read);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Noise, runs and repeats of what came before.
    fn sample(random: &mut fastrand::Rng) -> Vec<u8> {
        let mut data = vec![7];
        for _ in 0..random.usize(..200) {
            let longest = 1 << random.usize(1..10);
            let (length, from) = (random.usize(..longest), random.usize(..data.len()));
            match random.u8(..3) {
                0 => data.extend((0..length).map(|_| random.u8(..))),
                1 => data.resize(data.len() + length, random.u8(..)),
                _ => (from..from + length).for_each(|at| data.push(data[at])),
            }
        }
        data
    }

    #[test]
    fn sound_and_damaged_streams_expand_as_the_snap_crate_has_it() {
        for seed in 0..1000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut stream = snap::raw::Encoder::new().compress_vec(&sample(&mut random)).unwrap();
            let levels = vec![9; random.usize(..3)];
            for _ in 0..4 {
                let expected = snap::raw::Decoder::new().decompress_vec(&stream).ok();
                let expected = expected.map(|data| [&levels[..], &data].concat());
                let found = expand([&levels[..], &stream].concat(), levels.len());
                assert!(found == expected, "seed {seed}");
                let at = random.usize(..stream.len());
                stream[at] = random.u8(..);
            }
        }
    }

    #[test]
    fn input_that_outgrows_its_output_is_never_overwritten() {
        // A literal, 16 long copies by a four-byte offset, and 1,023 literals of six bytes each.
        let mut stream = vec![0x80, 0x10, 0, 1];
        stream.extend([0xff, 1, 0, 0, 0].repeat(16));
        stream.extend([0xfc, 0, 0, 0, 0, 2].repeat(1023));
        assert_eq!(expand(stream, 0).unwrap(), [vec![1; 1025], vec![2; 1023]].concat());
    }
}
