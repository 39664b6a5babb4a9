//! Byte counts as people write and read them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;

const UNITS: [&str; 6] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub struct Size(pub u64);

impl Size {
    pub fn bytes(self) -> usize {
        self.0.try_into().unwrap_or(usize::MAX)
    }
}

/// Every unit is a power of 1,024, as in mosaicml-streaming, so `64mb` means the same in both.
impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let lower = text.trim().to_lowercase();
        let number = lower.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let power = ["", "k", "m", "g", "t", "p"].iter().position(|prefix| {
            let rest = lower[number.len()..].strip_prefix(prefix);
            matches!(rest, Some("" | "b")) || (rest == Some("ib") && !prefix.is_empty())
        });
        let bytes = number.trim().parse::<f64>().ok().zip(power);
        let bytes = bytes.map(|(number, power)| number * 1024f64.powi(power as i32));
        let size =
            bytes.filter(|bytes| (1.0..1e18).contains(bytes)).map(|bytes| Self(bytes as u64));
        size.ok_or_else(|| {
            Error::usage(format!("{text:?} is not a size; write it like 64MiB or 2GiB"))
        })
    }
}

impl TryFrom<serde_json::Value> for Size {
    type Error = Error;

    fn try_from(value: serde_json::Value) -> Result<Self, Error> {
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let power = (self.0.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
        let number = format!("{:.1}", self.0 as f64 / 1024f64.powi(power as i32));
        write!(f, "{} {}", number.trim_end_matches(".0"), UNITS[power])
    }
}

/// `1 row`, `12,000 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    let mut digits = count.to_string();
    for at in (1..=digits.len().saturating_sub(3)).rev().step_by(3) {
        digits.insert(at, ',');
    }
    format!("{digits} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for text in ["64MiB", "64mb", " 64 M ", "65536k", "67108864", "0.0625GB"] {
            assert_eq!(text.parse::<Size>().unwrap(), Size(64 << 20), "{text}");
        }
        for text in ["", "MiB", "-1", "0", "1ib", "1,5GB", "nan", "inf", "3 apples"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
        assert_eq!(Size(1536).to_string(), "1.5 KiB");
        assert_eq!(counted(1_234_567, "row"), "1,234,567 rows");
    }
}
