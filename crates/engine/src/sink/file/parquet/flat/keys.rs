//! Numbers the distinct values of a column chunk, in the order in which they first occur.

use ahash::RandomState;
use hashbrown::HashTable;
use parquet::file::properties::DEFAULT_DICTIONARY_PAGE_SIZE_LIMIT;

use super::value::Value;

/// A key has 16 bits.
pub(super) const MOST_VALUES: usize = 1 << 16;

pub(super) struct Dictionary<V: Value> {
    pub values: Vec<V>,
    /// One for each row that is not null.
    pub keys: Vec<u16>,
    by_value: HashTable<u16>,
    hasher: RandomState,
    most_values: usize,
    /// At least the size of the dictionary's page.
    bytes: usize,
    /// For each value, the identity that it came with last.
    identities: Vec<u128>,
    /// A guess at the key for each hash of an identity.
    slots: Vec<u16>,
}

impl<V: Value> Dictionary<V> {
    pub fn new(rows: usize) -> Self {
        let slots = rows.next_power_of_two().min(MOST_VALUES);
        Self {
            values: Vec::new(),
            keys: Vec::with_capacity(rows),
            by_value: HashTable::with_capacity(slots / 2),
            hasher: RandomState::new(),
            // Where over a quarter of the rows differ, the sample that chose a dictionary misled.
            most_values: (rows / 4).clamp(1024, MOST_VALUES),
            bytes: 0,
            identities: Vec::new(),
            slots: vec![0; slots],
        }
    }

    /// Adds rows by their identities, which may be equal only where their values are. A value is
    /// looked at only if its identity is new or forgotten. `None` if a value does not fit in.
    #[inline]
    pub fn extend(
        &mut self,
        identities: impl ExactSizeIterator<Item = u128>,
        value: impl Fn(usize) -> V,
    ) -> Option<()> {
        let mut keys = std::mem::take(&mut self.keys);
        let (start, mask) = (keys.len(), self.slots.len() - 1);
        keys.resize(start + identities.len(), 0);
        for (row, (key, identity)) in keys[start..].iter_mut().zip(identities).enumerate() {
            let slot = hash(identity) & mask;
            *key = self.slots[slot];
            if self.identities.get(usize::from(*key)) != Some(&identity) {
                *key = self.key_of(value(row))?;
                (self.slots[slot], self.identities[usize::from(*key)]) = (*key, identity);
            }
        }
        self.keys = keys;
        Some(())
    }

    #[inline(never)]
    fn key_of(&mut self, value: V) -> Option<u16> {
        let Self { values, by_value, hasher, .. } = self;
        let ordinal = |key: &u16| values[usize::from(*key)].ordinal();
        let hash = hasher.hash_one(value.ordinal());
        if let Some(key) = by_value.find(hash, |key| ordinal(key) == value.ordinal()) {
            return Some(*key);
        }
        self.bytes += value.bytes().len() + 4;
        let is_full =
            values.len() == self.most_values || self.bytes > DEFAULT_DICTIONARY_PAGE_SIZE_LIMIT;
        if is_full || !value.can_be_bound() {
            return None;
        }
        let key = values.len() as u16;
        by_value.insert_unique(hash, key, |key| hasher.hash_one(ordinal(key)));
        values.push(value);
        self.identities.push(0);
        Some(key)
    }
}

/// A poor hash costs only a look at `by_value`, so this one is cheap and has no secret.
#[inline(always)]
fn hash(identity: u128) -> usize {
    let (low, high) = (identity as u64, (identity >> 64) as u64);
    let sum = low.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ high.wrapping_mul(0xc2b2_ae3d_27d4_eb4f);
    (sum >> 48) as usize
}
