//! Compression, as the user names it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Family {
    None,
    Zstd,
    Gzip,
    Snappy,
    Lz4,
    Brotli,
}

impl Family {
    fn names(self) -> &'static [&'static str] {
        match self {
            Self::None => &["none", "uncompressed"],
            Self::Zstd => &["zstd", "zst"],
            Self::Gzip => &["gz", "gzip"],
            Self::Snappy => &["snappy"],
            Self::Lz4 => &["lz4"],
            Self::Brotli => &["br", "brotli"],
        }
    }

    /// The lowest, the default and the highest.
    fn levels(self) -> Option<[u32; 3]> {
        match self {
            Self::Zstd => Some([1, 3, 22]),
            Self::Gzip => Some([0, 6, 9]),
            Self::Brotli => Some([0, 4, 11]),
            Self::None | Self::Snappy | Self::Lz4 => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Codec {
    pub family: Family,
    pub chosen_level: Option<u32>,
}

impl Codec {
    /// `families` are those that `format` can be written with.
    pub fn parse(text: &str, format: &str, families: &[Family]) -> Result<Self> {
        let (name, level) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b)));
        let is_named = |family: &&Family| family.names().contains(&&*name.to_ascii_lowercase());
        let Some(&family) = families.iter().find(is_named) else {
            let names: Vec<_> = families.iter().map(|family| family.names()[0]).collect();
            return Err(Error::usage(format!(
                "{format} cannot be written with {name:?} compression; use one of {}",
                names.join(", ")
            )));
        };
        let check = |level: &str| match family.levels() {
            Some([least, _, most]) => {
                level.parse().ok().filter(|level| (least..=most).contains(level)).ok_or_else(|| {
                    Error::usage(format!("the levels of {name} go from {least} to {most}"))
                })
            }
            None => Err(Error::usage(format!("{name} has no levels; leave out \":{level}\""))),
        };
        Ok(Self { family, chosen_level: level.map(check).transpose()? })
    }

    pub fn level(self) -> u32 {
        self.chosen_level.or(self.family.levels().map(|levels| levels[1])).unwrap_or(0)
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.family.names()[0])
    }
}
