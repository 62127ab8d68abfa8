//! Changing the size of an image.

use std::ops::Range;

use ::image::imageops::FilterType;

use crate::media::{Error, Image};

impl Image {
    /// Scales it to exactly this size, with a bicubic filter.
    ///
    /// # Errors
    ///
    /// If a side is 0, or the image or the result is beyond [`MAX_BYTES`](Self::MAX_BYTES).
    pub fn resize(&self, width: u32, height: u32) -> Result<Self, Error> {
        Self::check_size(width, height)?;
        if (width, height) == (self.width(), self.height()) {
            return Ok(self.clone());
        }
        // The height is scaled first.
        Self::check_size(self.width(), height)
            .map_err(|why| Error::new(format_args!("on the way to {width}×{height}, {why}")))?;
        self.with_pixels(self.to_dynamic()?.resize_exact(width, height, FilterType::CatmullRom))
    }

    /// Cuts out a rectangle, whose top left pixel is `x` from the left and `y` from the top.
    ///
    /// # Errors
    ///
    /// If the rectangle is empty, or not all within the image.
    pub fn crop(&self, x: u32, y: u32, width: u32, height: u32) -> Result<Self, Error> {
        Self::check_size(width, height)?;
        let fits = |start: u32, length, side| start.checked_add(length).is_some_and(|e| e <= side);
        if !fits(x, width, self.width()) || !fits(y, height, self.height()) {
            return Err(Error::new(format_args!(
                "{width}×{height} at ({x}, {y}) is not within an image of {}×{}",
                self.width(),
                self.height()
            )));
        }
        let index = |pixels: u32| pixels as usize * usize::from(self.channels());
        let rows = (y as usize..(y + height) as usize).map(|row| row * index(self.width()));
        let parts = rows.map(|row| row + index(x)..row + index(x + width));
        let cut = match self.samples() {
            Some(all) => Self::from_samples(width, height, self.channels(), gather(all, parts)),
            None => Self::new(width, height, self.channels(), gather(self.bytes(), parts)),
        };
        Ok(cut?.with_color(self.is_grey(), self.profile()))
    }
}

fn gather<T: Copy>(all: &[T], parts: impl Iterator<Item = Range<usize>>) -> Vec<T> {
    parts.map(|part| &all[part]).collect::<Vec<_>>().concat()
}
