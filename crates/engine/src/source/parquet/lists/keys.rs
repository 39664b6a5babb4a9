//! A page's dictionary keys, in Parquet's mix of runs and packed groups of eight.
//!
//! They are looked up as they are unpacked, where arrow-rs goes through a buffer. That makes a pass
//! over the benchmarks' tokens 1.3 times as fast, on an AMD EPYC. A table's flat columns would gain
//! only 7%, since they wait for their dictionaries to reach the cache, so arrow-rs reads those.

use std::ops::Range;

use bytes::{Buf, Bytes};

use super::levels::varint;

const WIDEST: usize = 32;

pub(super) struct Keys {
    /// What follows the current run.
    rest: Bytes,
    width: usize,
    /// The places in the current run that have yet to be read.
    unread: Range<usize>,
    run: Run,
}

enum Run {
    Repeated(usize),
    /// The run and all that follows it, since a key is read as part of a longer word.
    Packed(Bytes),
}

impl Keys {
    pub fn new(mut bytes: Bytes) -> Option<Self> {
        let width = Some(usize::from(bytes.try_get_u8().ok()?)).filter(|width| *width <= WIDEST)?;
        Some(Self { rest: bytes, width, unread: 0..0, run: Run::Repeated(0) })
    }

    /// Appends the values of the next `count` keys. `None` if the page lacks one, or the dictionary.
    pub fn look_up<T: Copy>(
        &mut self,
        mut count: usize,
        dictionary: &[T],
        out: &mut Vec<T>,
    ) -> Option<()> {
        while count > 0 {
            if self.unread.is_empty() {
                self.next_run()?;
                continue;
            }
            let places = self.unread.start..self.unread.end.min(self.unread.start + count);
            (self.unread.start, count) = (places.end, count - places.len());
            match &self.run {
                Run::Repeated(key) => out.resize(out.len() + places.len(), *dictionary.get(*key)?),
                Run::Packed(bytes) => unpack(bytes, self.width, places, dictionary, out)?,
            }
        }
        Some(())
    }

    fn next_run(&mut self) -> Option<()> {
        let (header, width) = (varint(&mut self.rest)?, self.width);
        if header & 1 == 0 {
            let key = self.rest.try_get_uint_le(width.div_ceil(8)).ok()?;
            (self.run, self.unread) = (Run::Repeated(key as usize), 0..header >> 1);
            return Some(());
        }
        // Some writers cut the last group short.
        let length = ((header >> 1) * width).min(self.rest.len());
        self.unread = 0..(8 * length).checked_div(width).unwrap_or(8 * (header >> 1));
        self.run = Run::Packed(self.rest.clone());
        self.rest.advance(length);
        Some(())
    }
}

fn unpack<T: Copy>(
    bytes: &[u8],
    width: usize,
    places: Range<usize>,
    dictionary: &[T],
    out: &mut Vec<T>,
) -> Option<()> {
    let mask = (1u64 << width) - 1;
    let value = |word: [u8; 8], bit: usize| {
        dictionary.get((u64::from_le_bytes(word) >> (bit % 8) & mask) as usize).copied()
    };
    let mut place = places.start;
    while place < places.end {
        // Whole groups, for as long as the bytes go on well beyond them.
        while place.is_multiple_of(8)
            && place + 8 <= places.end
            && let Some(group) = bytes[place / 8 * width..].first_chunk::<{ WIDEST + 8 }>()
        {
            let mut values = [*dictionary.first()?; 8];
            for (index, slot) in values.iter_mut().enumerate() {
                let bit = index * width % (8 * WIDEST);
                *slot = value(*group[bit / 8..].first_chunk()?, bit)?;
            }
            out.extend_from_slice(&values);
            place += 8;
        }
        if place < places.end {
            let (bit, mut word) = (place * width, [0; 8]);
            word.iter_mut().zip(&bytes[bit / 8..]).for_each(|(to, from)| *to = *from);
            out.push(value(word, bit)?);
            place += 1;
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs of either kind, written a bit at a time, and the keys that they hold.
    fn page(width: usize, count: u64, random: &mut fastrand::Rng) -> (Vec<u8>, Vec<u64>) {
        let (mut bytes, mut keys) = (vec![width as u8], Vec::new());
        for _ in 0..random.usize(1..8) {
            let length = random.usize(..60);
            if random.bool() {
                let key = random.u64(..count);
                bytes.push((length << 1) as u8);
                bytes.extend(&key.to_le_bytes()[..width.div_ceil(8)]);
                keys.resize(keys.len() + length, key);
                continue;
            }
            let packed = Vec::from_iter((0..8 * length).map(|_| random.u64(..count)));
            let bit = |at: usize| (packed[at / width] >> (at % width) & 1) as u8;
            bytes.push((length << 1 | 1) as u8);
            bytes.extend(
                (0..length * width).map(|at| (0..8).map(|n| bit(8 * at + n) << n).sum::<u8>()),
            );
            keys.extend(packed);
        }
        (bytes, keys)
    }

    #[test]
    fn keys_of_every_width_are_found_in_steps_of_any_size() {
        for seed in 0..330 {
            let (width, mut random) = (seed % 33, fastrand::Rng::with_seed(seed as u64));
            let dictionary = Vec::from_iter(0..1u64 << width.min(17));
            let (bytes, expected) = page(width, dictionary.len() as u64, &mut random);
            let (mut keys, mut found) = (Keys::new(bytes.into()).unwrap(), Vec::new());
            while found.len() < expected.len() {
                let count = random.usize(..100).min(expected.len() - found.len());
                keys.look_up(count, &dictionary, &mut found).unwrap();
            }
            assert_eq!(found, expected, "seed {seed}");
            assert_eq!(keys.look_up(1, &dictionary, &mut found), None, "seed {seed}");
        }
    }

    #[test]
    fn a_key_outside_the_dictionary_is_refused() {
        for seed in 0..100 {
            let (bytes, keys) = page(9, 300, &mut fastrand::Rng::with_seed(seed));
            let Some(&greatest) = keys.iter().max() else { continue };
            let (dictionary, mut page) = (Vec::from_iter(0..greatest), Keys::new(bytes.into()));
            assert!(
                page.as_mut().unwrap().look_up(keys.len(), &dictionary, &mut Vec::new()).is_none()
            );
        }
    }

    #[test]
    fn any_bytes_give_values_or_a_refusal() {
        let (mut random, mut refused) = (fastrand::Rng::with_seed(0), 0);
        for _ in 0..5000 {
            let width = std::iter::once(random.u8(..10));
            let bytes = Vec::from_iter(width.chain((0..random.usize(..80)).map(|_| random.u8(..))));
            let mut found = Vec::new();
            match Keys::new(bytes.into()).unwrap().look_up(100, &[7; 200], &mut found) {
                Some(()) => assert_eq!(found, [7; 100]),
                None => refused += 1,
            }
        }
        assert!((1..5000).contains(&refused));
    }
}
