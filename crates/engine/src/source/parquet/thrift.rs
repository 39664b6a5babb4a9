//! What the `parquet` crate does not tell of a footer, or only after recursing into it: how deep
//! its schema nests, and which columns are encrypted. The footer is in Thrift's compact protocol.

use bytes::Bytes;

/// Parquet's own structs nest less than half as deep.
const MOST_DEPTH: usize = 16;
/// Paths of field ids from `FileMetaData` on, as `parquet.thrift` numbers them.
const SCHEMA_ELEMENT: &[i64] = &[2];
const REPETITION: &[i64] = &[2, 3];
const CHILD_COUNT: &[i64] = &[2, 5];
const ROW_GROUP: &[i64] = &[4];
const COLUMN_CHUNK: &[i64] = &[4, 1];
const CRYPTO_METADATA: &[i64] = &[4, 1, 8];
const BLOOM_FILTER_LENGTH: &[i64] = &[4, 1, 3, 15];
const LIST: u8 = 9;
const REPEATED: i64 = 2;

#[derive(Default)]
pub(super) struct Hazards {
    /// The most structs, lists and maps around any value, or fewer.
    pub nesting: usize,
    /// The encrypted leaf columns.
    pub encrypted: Vec<usize>,
    /// How many bytes follow the header of each list that Dremio has put under an id which Parquet
    /// has since given to a number.
    pub foreign_fields: Vec<usize>,
}

#[derive(Default)]
struct Walk<'a> {
    rest: &'a [u8],
    path: Vec<i64>,
    hazards: Hazards,
    /// For each open group of the schema: its children still to come, and its nesting.
    groups: Vec<(i64, usize)>,
    /// Whether the current element of the schema is repeated, and how many children it has.
    element: (bool, i64),
    leaf: usize,
}

/// Stops at damage, which the decoder then reports.
pub(super) fn hazards(footer: &[u8]) -> Hazards {
    let mut walk = Walk { rest: footer, ..Walk::default() };
    walk.members(0);
    walk.hazards.encrypted.sort_unstable();
    walk.hazards.encrypted.dedup();
    walk.hazards
}

/// Raises the ids of the [`Hazards::foreign_fields`] past those that the decoder knows.
pub(super) fn with_unknown_ids(footer: Bytes, foreign_fields: &[usize]) -> Bytes {
    if foreign_fields.is_empty() {
        return footer;
    }
    let mut changed = footer.to_vec();
    foreign_fields.iter().for_each(|after| changed[footer.len() - after - 1] |= 0xf0);
    changed.into()
}

impl Walk<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    fn signed(&mut self) -> Option<i64> {
        self.varint().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    fn pass(&mut self, bytes: u64) -> Option<()> {
        self.rest.split_off(..usize::try_from(bytes).ok()?).map(drop)
    }

    fn members(&mut self, depth: usize) -> Option<()> {
        let mut id = 0i64;
        while let header @ 1.. = self.byte()? {
            id = if header < 16 { self.signed()? } else { id.wrapping_add((header >> 4).into()) };
            self.path.push(id);
            if self.path == BLOOM_FILTER_LENGTH && header & 15 == LIST && header >= 16 {
                self.hazards.foreign_fields.push(self.rest.len());
            }
            // A member's header holds its truth value.
            if !matches!(header & 15, 1 | 2) {
                self.value(header & 15, depth + 1)?;
            }
            self.path.pop();
        }
        match &self.path[..] {
            SCHEMA_ELEMENT => self.end_element(),
            ROW_GROUP => self.leaf = 0,
            COLUMN_CHUNK => self.leaf += 1,
            CRYPTO_METADATA => self.hazards.encrypted.push(self.leaf),
            _ => {}
        }
        Some(())
    }

    fn value(&mut self, kind: u8, depth: usize) -> Option<()> {
        match kind {
            _ if depth > MOST_DEPTH => return None,
            1..=3 => self.pass(1)?,
            4..=6 => match (self.signed()?, &self.path[..]) {
                (repetition, REPETITION) => self.element.0 = repetition == REPEATED,
                (children, CHILD_COUNT) => self.element.1 = children,
                _ => {}
            },
            7 => self.pass(8)?,
            8 => self.varint().and_then(|length| self.pass(length))?,
            9 | 10 => {
                let header = self.byte()?;
                let count = if header >> 4 == 15 { self.varint()? } else { (header >> 4).into() };
                (0..count).try_for_each(|_| self.value(header & 15, depth + 1))?;
            }
            12 => self.members(depth)?,
            _ => return None,
        }
        Some(())
    }

    /// The schema lists its elements depth first. A list's repeated group is no level of its own.
    fn end_element(&mut self) {
        let (is_repeated, children) = std::mem::take(&mut self.element);
        let nesting = self.groups.last_mut().map_or(0, |(left, nesting)| {
            *left -= 1;
            *nesting + usize::from(!is_repeated && children > 0)
        });
        self.hazards.nesting = self.hazards.nesting.max(nesting).max(self.groups.len() / 3);
        self.groups.push((children, nesting));
        while self.groups.pop_if(|(left, _)| *left <= 0).is_some() {}
    }
}
