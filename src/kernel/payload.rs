//! Arrays and images as the 32-bit words that kernels work on: a float's bits, or channels.

use super::steps::Written;
use crate::media::{Array, Image};

/// An array is one row.
#[derive(Clone, Copy)]
pub struct Size {
    pub(super) width: usize,
    pub(super) height: usize,
    pub(super) depth: Depth,
}

/// How the four channels of a pixel lie in words. An element of an array takes one, as `Eight` does.
#[derive(Clone, Copy)]
pub(super) enum Depth {
    Eight = 8,
    Sixteen = 16,
}

impl Depth {
    /// For each element.
    pub fn words(self) -> usize {
        self as usize / 8
    }

    /// A channel's word within its pixel, and its lowest bit there.
    pub fn place(self, channel: usize) -> (usize, usize) {
        (channel * self as usize / 32, channel * self as usize % 32)
    }

    /// A channel's highest level.
    pub fn white(self) -> u32 {
        (1 << self as u32) - 1
    }

    /// A channel's lowest level above zero, where white is 1.
    pub fn level(self) -> f32 {
        1.0 / self.white() as f32
    }
}

/// What a [`Kernel`](super::Kernel) works on: an [`Array`] or an [`Image`]. It is sealed.
pub trait Payload: Clone + Send + Sync + 'static {
    #[doc(hidden)]
    const IS_IMAGE: bool;

    #[doc(hidden)]
    fn __words(&self) -> (Vec<u32>, Size);

    #[doc(hidden)]
    fn __with_words(&self, words: Vec<u32>, written: Written) -> Self;
}

impl Payload for Array {
    const IS_IMAGE: bool = false;

    fn __words(&self) -> (Vec<u32>, Size) {
        let size = Size { width: self.values().len(), height: 1, depth: Depth::Eight };
        (self.values().iter().map(|value| value.to_bits()).collect(), size)
    }

    fn __with_words(&self, words: Vec<u32>, _: Written) -> Self {
        let values = words.into_iter().map(f32::from_bits).collect();
        Self::new(self.shape(), values).expect("a kernel keeps the count of elements")
    }
}

impl Payload for Image {
    const IS_IMAGE: bool = true;

    fn __words(&self) -> (Vec<u32>, Size) {
        let (words, depth) = match self.samples() {
            Some(samples) => {
                let pair = |low: u16, high: u16| u32::from(low) | (u32::from(high) << 16);
                let pack = |[r, g, b, a]: [u16; 4]| [pair(r, g), pair(b, a)];
                (widen(samples, self.channels(), u16::MAX, pack).into_flattened(), Depth::Sixteen)
            }
            None => (widen(self.bytes(), self.channels(), 255, u32::from_le_bytes), Depth::Eight),
        };
        (words, Size { width: self.width() as usize, height: self.height() as usize, depth })
    }

    fn __with_words(&self, words: Vec<u32>, Written { color, alpha }: Written) -> Self {
        let channels = self.channels().max(if alpha {
            4
        } else if color {
            3
        } else {
            1
        });
        let image = if self.samples().is_some() {
            let unpack = |&[a, b]: &[u32; 2]| [a, a >> 16, b, b >> 16].map(|it| it as u16);
            let samples = narrow(words.as_chunks().0.iter().map(unpack), channels);
            Self::from_samples(self.width(), self.height(), channels, samples)
        } else {
            let bytes = narrow(words.into_iter().map(u32::to_le_bytes), channels);
            Self::new(self.width(), self.height(), channels, bytes)
        };
        let image = image.expect("a kernel keeps the count of pixels");
        image.with_color(self.is_grey() && !color, self.profile())
    }
}

/// Packs each pixel as red, green, blue and alpha.
fn widen<T: Copy, P>(levels: &[T], channels: u8, opaque: T, pack: impl Fn([T; 4]) -> P) -> Vec<P> {
    match channels {
        1 => levels.iter().map(|&grey| pack([grey, grey, grey, opaque])).collect(),
        3 => levels.as_chunks().0.iter().map(|&[r, g, b]| pack([r, g, b, opaque])).collect(),
        _ => levels.as_chunks().0.iter().copied().map(pack).collect(),
    }
}

fn narrow<T>(pixels: impl Iterator<Item = [T; 4]>, channels: u8) -> Vec<T> {
    match channels {
        1 => pixels.map(|[grey, ..]| grey).collect(),
        3 => pixels.flat_map(|[r, g, b, _]| [r, g, b]).collect(),
        _ => pixels.flatten().collect(),
    }
}
