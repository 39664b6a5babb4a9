//! Shard compression. A shard is cut into pieces that compress apart, and so in parallel.

use std::fmt;
use std::io::{self, Read, Write};
use std::ops::{Range, RangeInclusive};
use std::str::FromStr;

use bytes::Bytes;

use crate::{MdsError, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Family {
    Zstd,
    Gzip,
    Brotli,
    Bzip2,
    Snappy,
}

/// Name, levels and default level, in the order of [`Family`].
static FAMILIES: [(&str, Family, RangeInclusive<u32>, u32); 5] = [
    ("zstd", Family::Zstd, 1..=22, 3),
    ("gz", Family::Gzip, 0..=9, 9),
    ("br", Family::Brotli, 0..=11, 11),
    ("bz2", Family::Bzip2, 1..=9, 9),
    ("snappy", Family::Snappy, 0..=0, 0),
];

const MIB: usize = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Codec {
    family: Family,
    level: Option<u32>,
}

impl Codec {
    pub fn extension(self) -> &'static str {
        FAMILIES[self.family as usize].0
    }

    fn level(self) -> u32 {
        self.level.unwrap_or(FAMILIES[self.family as usize].3)
    }

    fn piece_size(self, shard_size: usize) -> usize {
        match (self.family, self.level()) {
            // The reference reader takes one brotli stream only.
            (Family::Brotli, _) => shard_size,
            (Family::Zstd, 10..) => 16 * MIB,
            _ => 4 * MIB,
        }
        .min(shard_size)
    }

    /// The memory that compressing one piece takes, beyond the shard itself.
    pub fn working_memory(self, shard_size: usize) -> usize {
        let piece = self.piece_size(shard_size);
        let tables = match (self.family, self.level()) {
            (Family::Zstd, 20..) => 17 * piece,
            (Family::Zstd, 10..) => 6 * piece,
            (Family::Brotli, 10..) => (30 * piece).min(128 * MIB),
            (Family::Brotli, 5..) => 48 * MIB,
            (Family::Brotli | Family::Bzip2, _) | (Family::Zstd, 5..) => 12 * MIB,
            _ => 2 * MIB,
        };
        2 * piece + tables
    }

    /// Near-equal ranges that cover a shard. They depend on its size alone.
    pub fn pieces(self, size: usize) -> Vec<Range<usize>> {
        let count = size.div_ceil(self.piece_size(size).max(1));
        (0..count).map(|piece| size * piece / count..size * (piece + 1) / count).collect()
    }

    /// A shard's file is the [`Self::opening`], its compressed pieces, and the [`Self::closing`].
    pub fn compress_piece(self, piece: &[u8]) -> io::Result<Bytes> {
        let level = self.level();
        let mut out = match self.family {
            Family::Zstd => zstd::bulk::compress(piece, level as i32)?,
            Family::Snappy => snap::raw::Encoder::new().compress_vec(piece)?,
            Family::Gzip => {
                let level = flate2::Compression::new(level);
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level);
                encoder.write_all(piece)?;
                encoder.finish()?
            }
            Family::Bzip2 => {
                let level = bzip2::Compression::new(level);
                let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), level);
                encoder.write_all(piece)?;
                encoder.finish()?
            }
            Family::Brotli => {
                let mut encoder = brotli::CompressorWriter::new(Vec::new(), 1 << 16, level, 22);
                encoder.write_all(piece)?;
                encoder.into_inner()
            }
        };
        out.shrink_to_fit();
        // Raw snappy is a length and then operations, so pieces join under one length.
        let length_bytes = match self.family {
            Family::Snappy => 1 + out.iter().take_while(|&&byte| byte >= 0x80).count(),
            _ => 0,
        };
        Ok(Bytes::from(out).slice(length_bytes..))
    }

    pub fn opening(self, shard_size: usize) -> Bytes {
        if self.family == Family::Snappy { varint(shard_size).into() } else { Bytes::new() }
    }

    /// What follows compressed pieces of these lengths.
    pub fn closing(self, lengths: &[usize]) -> Bytes {
        zstd_padding(lengths).filter(|_| self.family == Family::Zstd).unwrap_or_default()
    }

    /// Expands a file that should hold `size` bytes. `check_start` sees the first of them, so that
    /// nonsense is refused before it takes memory.
    pub fn decompress(
        self,
        file: &[u8],
        size: usize,
        check_start: impl FnOnce(&[u8]) -> Result<()>,
    ) -> Result<Vec<u8>> {
        let damaged = |error: io::Error| {
            MdsError::new(format!("it does not decompress as {}: {error}", self.extension()))
        };
        let wrong_size =
            || MdsError::new(format!("it does not expand to the index's {size} bytes"));
        let mut reader: Box<dyn Read> = match self.family {
            Family::Zstd => Box::new(zstd::Decoder::with_buffer(file).map_err(damaged)?),
            Family::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
            Family::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(file)),
            Family::Brotli => Box::new(brotli::Decompressor::new(file, 1 << 16)),
            Family::Snappy => {
                // Snappy cannot shrink anything more than 22 times.
                if snap::raw::decompress_len(file).ok() != Some(size) || size > 22 * file.len() {
                    return Err(wrong_size());
                }
                let raw = snap::raw::Decoder::new().decompress_vec(file);
                return raw.map_err(|error| damaged(error.into()));
            }
        };
        let mut raw = Vec::new();
        reader.by_ref().take(MIB.min(size) as u64).read_to_end(&mut raw).map_err(damaged)?;
        check_start(&raw)?;
        raw.reserve_exact(size.min(64 * file.len()).saturating_sub(raw.len()) + 1);
        reader.take((size - raw.len()) as u64 + 1).read_to_end(&mut raw).map_err(damaged)?;
        if raw.len() == size { Ok(raw) } else { Err(wrong_size()) }
    }
}

fn varint(mut value: usize) -> Vec<u8> {
    let mut out = Vec::new();
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
    out
}

/// Python's `zstd` package, which the reference reader uses, stops adding up frame sizes at a
/// frame that is as long as all that follows it. A skippable frame at the end keeps every frame
/// but the last two shorter than that. Equal pieces seldom need it.
fn zstd_padding(frames: &[usize]) -> Option<Bytes> {
    const HEADER: usize = 8;
    let (mut following, mut missing) = (0, 0);
    for (from_end, frame) in frames.iter().rev().enumerate() {
        if from_end >= 2 {
            missing = missing.max((frame + 1).saturating_sub(following));
        }
        following += frame;
    }
    (missing > 0).then(|| {
        let mut padding = vec![0; missing.max(HEADER)];
        let length = (padding.len() - HEADER) as u32;
        padding[..4].copy_from_slice(&0x184D_2A50_u32.to_le_bytes());
        padding[4..HEADER].copy_from_slice(&length.to_le_bytes());
        padding.into()
    })
}

impl FromStr for Codec {
    type Err = MdsError;

    fn from_str(text: &str) -> Result<Self> {
        let (name, level) = text.split_once(':').map_or((text, None), |(n, l)| (n, Some(l)));
        // The names that one-file output takes too.
        let name = match name {
            "gzip" => "gz",
            "brotli" => "br",
            "bzip2" => "bz2",
            other => other,
        };
        let known = FAMILIES.iter().find(|family| family.0 == name);
        let codec = known.and_then(|(_, family, levels, _)| {
            let valid = |level: &u32| levels.contains(level) && *family != Family::Snappy;
            let level = match level {
                Some(level) => Some(level.parse().ok().filter(valid)?),
                None => None,
            };
            Some(Self { family: *family, level })
        });
        codec.ok_or_else(|| {
            MdsError::new(format!(
                "{text:?} is not an MDS compression; use zstd[:1-22], gz[:0-9], br[:0-11], \
                 bz2[:1-9] or snappy"
            ))
        })
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.extension())?;
        self.level.map_or(Ok(()), |level| write!(f, ":{level}"))
    }
}
