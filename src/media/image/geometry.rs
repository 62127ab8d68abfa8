//! Changing the size of an image.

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
        Self::from_dynamic(self.to_dynamic()?.resize_exact(width, height, FilterType::CatmullRom))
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
        let bytes_of = |pixels: u32| pixels as usize * usize::from(self.channels());
        let rows = self.bytes().chunks_exact(bytes_of(self.width())).skip(y as usize);
        let parts = rows.take(height as usize).map(|row| &row[bytes_of(x)..bytes_of(x + width)]);
        Self::new(width, height, self.channels(), parts.collect::<Vec<_>>().concat())
    }
}
