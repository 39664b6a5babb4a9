//! A seeded permutation that takes no memory. Checkpoints depend on it, so it can never change.

const ROUNDS: u64 = 6;
/// A Feistel network over fewer bits reaches some orders much more often than others.
const LEAST_BITS: u32 = 6;

/// The seed of one permutation. Each stage of an order derives its key from the epoch's.
#[derive(Debug, Clone, Copy)]
pub(super) struct Key(u64);

impl Key {
    pub fn of_epoch(seed: u64, epoch: u64) -> Self {
        Self(0).with(seed).with(epoch)
    }

    pub fn with(self, label: u64) -> Self {
        Self(scramble(scramble(self.0.wrapping_add(0x9e37_79b9_7f4a_7c15)) ^ label))
    }

    /// Where `index` goes among `count` places.
    pub fn permute(self, index: u64, count: u64) -> u64 {
        debug_assert!(index < count);
        let bits = (u64::BITS - (count - 1).leading_zeros()).max(LEAST_BITS);
        let mut place = index;
        // The network permutes a power of two, so following its cycle leads back below `count`.
        loop {
            place = self.feistel(place, bits);
            if place < count {
                return place;
            }
        }
    }

    fn feistel(self, mut value: u64, bits: u32) -> u64 {
        let (low_bits, high_bits) = (bits / 2, bits - bits / 2);
        for round in 0..ROUNDS {
            let low = value & ((1 << low_bits) - 1);
            let noise = scramble(self.0 ^ (round << 32 | low)) >> (u64::BITS - high_bits);
            value = low << high_bits | (value >> low_bits ^ noise);
        }
        value
    }
}

/// The finaliser of SplitMix64.
fn scramble(mut value: u64) -> u64 {
    value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn order(key: Key, count: u64) -> Vec<u64> {
        (0..count).map(|index| key.permute(index, count)).collect()
    }

    #[test]
    fn every_place_is_taken_once() {
        for count in (1..70).chain([127, 128, 129, 7919, (1 << 16) + 1]) {
            let mut places = order(Key::of_epoch(count, 0), count);
            places.sort_unstable();
            assert!(places.into_iter().eq(0..count), "{count}");
        }
    }

    #[test]
    fn no_seed_and_epoch_repeat_the_order_of_another_pair() {
        let pairs = (0..40).flat_map(|seed| (0..40).map(move |epoch| Key::of_epoch(seed, epoch)));
        assert_eq!(pairs.map(|key| order(key, 20)).collect::<HashSet<_>>().len(), 1600);
    }

    #[test]
    fn the_orders_of_three_things_are_equally_likely() {
        let mut seen = [0; 9];
        for seed in 0..6000 {
            let order = order(Key::of_epoch(seed, 0), 3);
            seen[(order[0] * 3 + order[1]) as usize] += 1;
        }
        assert_eq!(seen.iter().filter(|count| (880..1120).contains(*count)).count(), 6, "{seen:?}");
    }
}
