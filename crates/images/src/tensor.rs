//! An image as a square tensor of red, green and blue planes.

use serde::{Deserialize, Serialize};

use crate::geometry::{Draws, Region};
use crate::pixels::{Needed, Pixels};
use crate::{Crop, Image, Result};

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Decoding {
    pub size: u32,
    /// Without one, the whole image is stretched to the square.
    pub crop: Option<Crop>,
    /// Whether half of the images are mirrored.
    pub flip: bool,
}

impl Decoding {
    pub fn tensor_bytes(&self) -> usize {
        3 * (self.size as usize).pow(2)
    }

    pub fn is_random(&self) -> bool {
        self.flip || self.crop == Some(Crop::Random)
    }

    /// Appends the tensor to `out`. `key` decides all that is left to chance.
    pub fn append(&self, image: &Image, key: u64, out: &mut Vec<u8>) -> Result<()> {
        let (mut draws, square) = (Draws::new(key), (self.size, self.size));
        let is_flipped = draws.between(0.0, 1.0) < 0.5 && self.flip;
        let region = match self.crop {
            None => Region::whole(image.size()),
            Some(Crop::Center) => Region::center(image.size(), self.size),
            Some(Crop::Random) => Region::random(image.size(), &mut draws),
        };
        // PIL's `convert("RGB")` drops alpha too.
        let pixels = image.decode(Needed::of(region, square, image.height))?;
        let mut pixels = Pixels { has_alpha: false, ..pixels }.resized(region, square)?;
        let pixels = pixels.bytes.as_chunks_mut().0;
        if is_flipped {
            pixels.chunks_exact_mut(self.size as usize).for_each(<[_]>::reverse);
        }
        for shift in [0, 8, 16] {
            out.extend(pixels.iter().map(|&pixel| (u32::from_le_bytes(pixel) >> shift) as u8));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{encode, shrunk};

    fn files(random: &mut fastrand::Rng) -> [Vec<u8>; 2] {
        let [width, height] = [(); 2].map(|()| 1 + random.u32(..9) * random.u32(..40));
        let bytes = Vec::from_iter((0..4 * width * height).map(|at| (at % 251) as u8));
        let pixels = Pixels::of_channels(bytes, 4, width);
        [encode::jpeg(&pixels, 90).unwrap(), encode::png(&pixels).unwrap()]
    }

    #[test]
    fn any_shape_gives_a_whole_tensor_and_a_smaller_file() {
        for seed in 0..400 {
            let mut random = fastrand::Rng::with_seed(seed);
            let crop = [None, Some(Crop::Center), Some(Crop::Random)][seed as usize % 3];
            let decoding = Decoding { size: random.u32(1..60), crop, flip: true };
            for file in files(&mut random) {
                let (image, mut out) = (Image::open(&file).unwrap(), Vec::new());
                decoding.append(&image, seed, &mut out).unwrap();
                assert_eq!(out.len(), decoding.tensor_bytes(), "seed {seed}");
                let small = shrunk(&image, decoding.size, 90).unwrap().unwrap_or(file.clone());
                let Image { width, height, .. } = Image::open(&small).unwrap();
                assert_eq!(width.min(height), image.width.min(image.height).min(decoding.size));
            }
        }
    }

    #[test]
    fn a_file_that_is_cut_short_fails_whatever_the_crop() {
        let decoding = Decoding { size: 8, crop: Some(Crop::Random), flip: false };
        for seed in 0..400 {
            let mut random = fastrand::Rng::with_seed(seed);
            for file in files(&mut random) {
                let open = Image::open(&file[..random.usize(..file.len() - 24)]);
                let decoded = open.and_then(|image| decoding.append(&image, seed, &mut Vec::new()));
                assert!(decoded.is_err(), "seed {seed}");
            }
        }
    }
}
