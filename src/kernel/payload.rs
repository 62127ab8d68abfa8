//! Arrays and images as the 32-bit words that kernels work on: a float's bits, or four channels.

use super::steps::Written;
use crate::media::{Array, Image};

/// An array is one row.
#[derive(Clone, Copy)]
pub struct Size {
    pub(super) width: usize,
    pub(super) height: usize,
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
        let size = Size { width: self.values().len(), height: 1 };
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
        let (bytes, word) = (self.bytes(), u32::from_le_bytes);
        let words = match self.channels() {
            1 => bytes.iter().map(|&grey| word([grey, grey, grey, 255])).collect(),
            3 => bytes.as_chunks().0.iter().map(|&[r, g, b]| word([r, g, b, 255])).collect(),
            _ => bytes.as_chunks().0.iter().copied().map(word).collect(),
        };
        (words, Size { width: self.width() as usize, height: self.height() as usize })
    }

    fn __with_words(&self, words: Vec<u32>, Written { color, alpha }: Written) -> Self {
        let channels = self.channels().max(if alpha {
            4
        } else if color {
            3
        } else {
            1
        });
        let pixels = words.into_iter().map(u32::to_le_bytes);
        let bytes = match channels {
            1 => pixels.map(|[grey, ..]| grey).collect(),
            3 => pixels.flat_map(|[r, g, b, _]| [r, g, b]).collect(),
            _ => pixels.flatten().collect(),
        };
        Self::new(self.width(), self.height(), channels, bytes)
            .expect("a kernel keeps the count of pixels")
    }
}
