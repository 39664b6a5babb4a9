//! Which part of an image a crop takes. The formulas are torchvision's.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// A random crop's share of the area, and its width over its height.
const AREA: (f64, f64) = (0.08, 1.0);
const ASPECT: (f64, f64) = (3.0 / 4.0, 4.0 / 3.0);
const ATTEMPTS: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Crop {
    Center,
    Random,
}

/// In pixels of the whole image.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Region {
    pub left: f64,
    pub top: f64,
    pub width: f64,
    pub height: f64,
}

/// Random numbers that follow from a key. A resumed run depends on them, so they never change.
pub(crate) struct Draws {
    key: u64,
    count: u64,
}

impl Draws {
    pub fn new(key: u64) -> Self {
        Self { key, count: 0 }
    }

    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        self.count += 1;
        let bits = xxh3_64_with_seed(&self.count.to_le_bytes(), self.key) >> 11;
        low + (high - low) * (bits as f64 / (1u64 << 53) as f64)
    }
}

/// The size that has `shorter` as its shorter side, and the same shape.
pub(crate) fn with_shorter_side((width, height): (u32, u32), shorter: u32) -> (u32, u32) {
    let scaled = |side| u64::from(side) * u64::from(shorter) / u64::from(width.min(height));
    let side = |side| u32::try_from(scaled(side)).unwrap_or(u32::MAX);
    (side(width), side(height))
}

impl Region {
    pub fn whole((width, height): (u32, u32)) -> Self {
        Self { left: 0.0, top: 0.0, width: width.into(), height: height.into() }
    }

    /// What `Resize(size)` and then `CenterCrop(size)` keep.
    pub fn center(image: (u32, u32), size: u32) -> Self {
        let axis = |whole: u32, resized: u32| {
            let scale = f64::from(whole) / f64::from(resized);
            ((f64::from(resized - size) / 2.0).round_ties_even() * scale, f64::from(size) * scale)
        };
        let resized = with_shorter_side(image, size);
        let ((left, width), (top, height)) = (axis(image.0, resized.0), axis(image.1, resized.1));
        Self { left, top, width, height }
    }

    /// What `RandomResizedCrop` keeps.
    pub fn random(image: (u32, u32), draws: &mut Draws) -> Self {
        let whole = Self::whole(image);
        for _ in 0..ATTEMPTS {
            let area = whole.width * whole.height * draws.between(AREA.0, AREA.1);
            let aspect = draws.between(ASPECT.0.ln(), ASPECT.1.ln()).exp();
            let (width, height) = ((area * aspect).sqrt().round(), (area / aspect).sqrt().round());
            if (1.0..=whole.width).contains(&width) && (1.0..=whole.height).contains(&height) {
                let left = draws.between(0.0, whole.width - width + 1.0).floor();
                let top = draws.between(0.0, whole.height - height + 1.0).floor();
                return Self { left, top, width, height };
            }
        }
        let width = whole.width.min((whole.height * ASPECT.1).round());
        let height = whole.height.min((whole.width / ASPECT.0).round());
        let margin = |all: f64, kept: f64| ((all - kept) / 2.0).floor();
        Self { left: margin(whole.width, width), top: margin(whole.height, height), width, height }
    }
}
