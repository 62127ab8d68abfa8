//! Pixels in memory, with their depth and their colour profile.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::Error;

/// Rows of pixels, from the top, with 8 or 16 bits for each channel, and perhaps an ICC colour
/// profile. Clones share them.
#[derive(Clone)]
pub struct Image(Arc<Pixels>);

#[derive(Clone)]
struct Pixels {
    width: u32,
    height: u32,
    channels: u8,
    /// Where there are `samples`, these are the same, rounded.
    bytes: Vec<u8>,
    samples: Option<Vec<u16>>,
    /// Grey with alpha has four channels, of which three are alike. This lets a file have two.
    is_grey: bool,
    profile: Option<Box<[u8]>>,
}

impl Image {
    /// An image of 8 bits. `channels` is 1 for grey, 3 for red, green and blue, or 4 for those and
    /// alpha.
    ///
    /// # Errors
    ///
    /// For other channels, for no pixels, or for the wrong number of bytes.
    pub fn new(width: u32, height: u32, channels: u8, bytes: Vec<u8>) -> Result<Self, Error> {
        let needed = u128::from(width) * u128::from(height) * u128::from(channels);
        if ![1, 3, 4].contains(&channels) {
            return Err(Error::new(format_args!(
                "an image has 1, 3 or 4 channels, not {channels}"
            )));
        } else if needed == 0 {
            return Err(Error::new(format_args!("an image of {width}×{height} has no pixels")));
        } else if needed != bytes.len() as u128 {
            let size = format!("{width}×{height}×{channels}");
            return Err(Error::new(format_args!("{} values are no image of {size}", bytes.len())));
        }
        let (samples, is_grey, profile) = (None, channels == 1, None);
        Ok(Self(Arc::new(Pixels { width, height, channels, bytes, samples, is_grey, profile })))
    }

    /// An image of 16 bits.
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new).
    pub fn from_samples(
        width: u32,
        height: u32,
        channels: u8,
        samples: Vec<u16>,
    ) -> Result<Self, Error> {
        let bytes = samples.iter().map(|&sample| ((u32::from(sample) + 128) / 257) as u8);
        let mut image = Self::new(width, height, channels, bytes.collect())?;
        Arc::make_mut(&mut image.0).samples = Some(samples);
        Ok(image)
    }

    /// The same pixels, to be shown by this ICC profile.
    ///
    /// # Errors
    ///
    /// If the profile is for other pixels: for CMYK, for colour where these are grey, or the reverse.
    pub fn with_profile(self, profile: &[u8]) -> Result<Self, Error> {
        if !self.suits(profile) {
            let space = String::from_utf8_lossy(color_space(profile));
            return Err(Error::new(format_args!(
                "a profile for {} does not suit the image",
                space.trim()
            )));
        }
        let is_grey = self.is_grey();
        Ok(self.with_color(is_grey, Some(profile)))
    }

    pub(super) fn suits(&self, profile: &[u8]) -> bool {
        match color_space(profile) {
            b"CMYK" => false,
            b"RGB " => !self.is_grey(),
            b"GRAY" => self.is_grey(),
            _ => true,
        }
    }

    /// Says how pixels that were made from another image's are to be understood.
    pub(crate) fn with_color(mut self, is_grey: bool, profile: Option<&[u8]>) -> Self {
        let pixels = Arc::make_mut(&mut self.0);
        pixels.is_grey = pixels.channels == 1 || (is_grey && pixels.channels == 4);
        pixels.profile = profile.map(Into::into);
        self
    }

    /// In pixels.
    pub fn width(&self) -> u32 {
        self.0.width
    }

    /// In pixels.
    pub fn height(&self) -> u32 {
        self.0.height
    }

    /// 1, 3 or 4. Grey with alpha has 4.
    pub fn channels(&self) -> u8 {
        self.0.channels
    }

    /// The channels of one pixel after another, a byte for each. Those of 16 bits are rounded.
    pub fn bytes(&self) -> &[u8] {
        &self.0.bytes
    }

    /// The same, copied only if they are shared.
    pub fn into_bytes(self) -> Vec<u8> {
        Arc::try_unwrap(self.0).map_or_else(|shared| shared.bytes.clone(), |own| own.bytes)
    }

    /// The channels of one pixel after another, if they have 16 bits.
    pub fn samples(&self) -> Option<&[u16]> {
        self.0.samples.as_deref()
    }

    /// Its ICC profile. An image without one counts as sRGB.
    ///
    /// A grey image that a kernel has coloured still has its grey profile, which then gives the tone
    /// curve of each channel.
    pub fn profile(&self) -> Option<&[u8]> {
        self.0.profile.as_deref()
    }

    pub(crate) fn is_grey(&self) -> bool {
        self.0.is_grey
    }

    fn size(&self) -> (u32, u32, u8) {
        (self.width(), self.height(), self.channels())
    }
}

/// The name that an ICC profile's header gives its pixels, such as `GRAY`.
pub(super) fn color_space(profile: &[u8]) -> &[u8] {
    profile.get(16..20).unwrap_or_default()
}

impl PartialEq for Image {
    fn eq(&self, other: &Self) -> bool {
        (self.size(), self.bytes(), self.samples(), self.profile())
            == (other.size(), other.bytes(), other.samples(), other.profile())
    }
}

impl Eq for Image {}

/// Keys are placed on replicas by it and their state is saved, so it must never change.
impl Hash for Image {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.size(), self.bytes()).hash(state);
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (width, height, channels) = self.size();
        let depth = if self.samples().is_some() { ", 16 bits" } else { "" };
        write!(f, "Image({width}×{height}×{channels}{depth})")
    }
}
