//! The names of parts: `part-NUMBER[-INDEX][-GENERATION][-ATTEMPT].EXTENSION`.
//!
//! One process numbers its parts. In a job of several tasks the number is the task's, and the index
//! counts its parts. Each job over earlier parts has the next generation, so that those stay whole
//! until the new ones all are. An attempt adds its id if another might write other rows.

use std::fmt;

use crate::sink::file::FileFormat;

/// With more, numbers of six digits would no longer sort in order.
pub(super) const MOST_PARTS: usize = 1_000_000;

#[derive(Debug, PartialEq)]
pub(super) struct PartName<'a> {
    pub number: usize,
    pub index: Option<usize>,
    pub generation: u32,
    pub attempt: Option<u128>,
    pub extension: &'a str,
}

impl<'a> PartName<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        FileFormat::of_name(name).filter(|_| !name.contains('/'))?;
        let (stem, extension) = name.strip_prefix("part-")?.split_once('.')?;
        let mut fields = stem.split('-').peekable();
        let number = fields.next()?.parse().ok()?;
        let index = fields.next_if(|field| field.len() == 6).and_then(|field| field.parse().ok());
        let generation = fields.next_if(|field| field.len() < 32).map_or(Ok(0), str::parse).ok()?;
        let attempt = fields.next().and_then(|field| u128::from_str_radix(field, 16).ok());
        let part = Self { number, index, generation, attempt, extension };
        (part.to_string() == name).then_some(part)
    }
}

impl fmt::Display for PartName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "part-{:06}", self.number)?;
        self.index.iter().try_for_each(|index| write!(f, "-{index:06}"))?;
        if self.generation > 0 {
            write!(f, "-{}", self.generation)?;
        }
        self.attempt.iter().try_for_each(|id| write!(f, "-{id:032x}"))?;
        write!(f, ".{}", self.extension)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_read_as_it_was_written_and_other_tools_names_are_not() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let part = PartName {
                number: random.usize(..MOST_PARTS),
                index: random.bool().then(|| random.usize(..MOST_PARTS)),
                generation: random.u32(..3) * random.u32(..9999),
                attempt: random.bool().then(|| random.u128(..)),
                extension: ["parquet", "jsonl.zst"][random.usize(..2)],
            };
            assert_eq!(PartName::parse(&part.to_string()).as_ref(), Some(&part), "seed {seed}");
        }
        for name in ["part-00000-c0.snappy.parquet", "part-000000.txt", "a/part-000000.csv"] {
            assert_eq!(PartName::parse(name), None);
        }
    }
}
