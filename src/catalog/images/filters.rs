//! The stage types that make one image from another.

use schemars::JsonSchema;
use serde::Deserialize;

use super::work::{FAMILY, derive_field, deriving, image, image_of};
use crate::config::{Build, Effects, Problem, Registry, StageType};
use crate::media::image::{check_sigma, check_thresholds, check_weight};
use crate::media::{Error, Image};
use crate::record::Text;

pub(super) fn register(registry: &mut Registry) {
    registry.register::<Grey>(FAMILY, "grey").register::<Resize>(FAMILY, "resize");
    registry.register::<Crop>(FAMILY, "crop").register::<Blur>(FAMILY, "blur");
    registry.register::<Threshold>(FAMILY, "threshold").register::<Equalize>(FAMILY, "equalize");
    registry.register::<Edges>(FAMILY, "edges").register::<Blend>(FAMILY, "blend");
}

/// What a stage type does to the image in one field.
trait Filter {
    fn validate(&self) -> Result<(), Problem> {
        Ok(())
    }

    fn apply(&self, image: &Image) -> Result<Image, Error>;
}

/// Adds `field` and `into` to the settings of a [`Filter`], and makes it a stage type.
macro_rules! filter {
    ($(#[$about:meta])* struct $name:ident { $($settings:tt)* }) => {
        $(#[$about])*
        #[derive(Clone, Deserialize, JsonSchema)]
        struct $name {
            $($settings)*
            /// The field that holds the image.
            #[serde(default = "image")]
            field: Text,
            /// The field that gets the result. By default it takes the image's place.
            into: Option<Text>,
        }

        impl StageType for $name {
            const IS_STATELESS: bool = true;

            fn effects(&self) -> Effects {
                deriving([&self.field], self.into.as_ref().unwrap_or(&self.field))
            }

            fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
                self.validate()?;
                let filter = self.clone();
                derive_field(cx, self.into.as_ref().unwrap_or(&self.field), move |record| {
                    let made = filter.apply(image_of(&filter.field, record)?);
                    made.map(Into::into).map_err(|why| why.to_string())
                })
            }
        }
    };
}

fn check_size(width: u32, height: u32) -> Result<(), Problem> {
    let setting = if width == 0 || (1..width).contains(&height) { "width" } else { "height" };
    Image::check_size(width, height).map_err(|why| Problem::of_setting(setting, why))
}

filter! {
    /// Turns an image grey, and drops its alpha.
    struct Grey {}
}

impl Filter for Grey {
    fn apply(&self, image: &Image) -> Result<Image, Error> {
        image.grey()
    }
}

filter! {
    /// Scales an image.
    ///
    /// With only `width` or only `height`, it keeps its proportions.
    struct Resize {
        /// The new width, in pixels.
        width: Option<u32>,
        /// The new height, in pixels.
        height: Option<u32>,
    }
}

impl Filter for Resize {
    fn validate(&self) -> Result<(), Problem> {
        match (self.width, self.height) {
            (None, None) => Err(Problem::new("`resize` needs `width`, `height` or both")),
            (width, height) => check_size(width.unwrap_or(1), height.unwrap_or(1)),
        }
    }

    fn apply(&self, image: &Image) -> Result<Image, Error> {
        let in_proportion = |side: u32, other: u32, new_other: Option<u32>| {
            let scale = new_other.map_or(1.0, |new| f64::from(new) / f64::from(other));
            (f64::from(side) * scale).round().max(1.0) as u32
        };
        image.resize(
            self.width.unwrap_or(in_proportion(image.width(), image.height(), self.height)),
            self.height.unwrap_or(in_proportion(image.height(), image.width(), self.width)),
        )
    }
}

filter! {
    /// Cuts a rectangle out of an image.
    ///
    /// An image that does not hold all of it is an error.
    struct Crop {
        /// How many pixels are left of the rectangle.
        #[serde(default)]
        x: u32,
        /// How many pixels are above it.
        #[serde(default)]
        y: u32,
        /// Its width, in pixels.
        width: u32,
        /// Its height, in pixels.
        height: u32,
    }
}

impl Filter for Crop {
    fn validate(&self) -> Result<(), Problem> {
        check_size(self.width, self.height)
    }

    fn apply(&self, image: &Image) -> Result<Image, Error> {
        image.crop(self.x, self.y, self.width, self.height)
    }
}

filter! {
    /// Blurs an image with a Gaussian.
    struct Blur {
        /// The standard deviation, from 0.1 to 100 pixels.
        sigma: f32,
    }
}

impl Filter for Blur {
    fn validate(&self) -> Result<(), Problem> {
        check_sigma(self.sigma).map_err(|why| Problem::of_setting("sigma", why))
    }

    fn apply(&self, image: &Image) -> Result<Image, Error> {
        image.blur(self.sigma)
    }
}

fn middle() -> u8 {
    127
}

filter! {
    /// Turns an image black and white.
    struct Threshold {
        /// What is brighter than this, from 0 to 255, becomes white.
        #[serde(default = "middle")]
        level: u8,
    }
}

impl Filter for Threshold {
    fn apply(&self, image: &Image) -> Result<Image, Error> {
        image.threshold(self.level)
    }
}

filter! {
    /// Turns an image grey, and spreads its levels evenly from black to white.
    struct Equalize {}
}

impl Filter for Equalize {
    fn apply(&self, image: &Image) -> Result<Image, Error> {
        image.equalize()
    }
}

fn low() -> f32 {
    50.0
}

fn high() -> f32 {
    100.0
}

filter! {
    /// Draws the edges of an image, white on black, by Canny's method.
    struct Edges {
        /// An edge goes on while the gradient reaches this.
        #[serde(default = "low")]
        low: f32,
        /// An edge begins where the gradient reaches this. No gradient is above 1,141.
        #[serde(default = "high")]
        high: f32,
    }
}

impl Filter for Edges {
    fn validate(&self) -> Result<(), Problem> {
        check_thresholds(self.low, self.high).map_err(|why| Problem::of_setting("low", why))
    }

    fn apply(&self, image: &Image) -> Result<Image, Error> {
        image.edges(self.low, self.high)
    }
}

fn half() -> f32 {
    0.5
}

/// Mixes two images of one size, which are fields of one record.
#[derive(Deserialize, JsonSchema)]
struct Blend {
    /// The field that holds the second image.
    with: Text,
    /// The second image's share, from 0 to 1.
    #[serde(default = "half")]
    weight: f32,
    /// The field that holds the first image.
    #[serde(default = "image")]
    field: Text,
    /// The field that gets the result. By default it takes the first image's place.
    into: Option<Text>,
}

impl StageType for Blend {
    const IS_STATELESS: bool = true;

    fn effects(&self) -> Effects {
        deriving([&self.field, &self.with], self.into.as_ref().unwrap_or(&self.field))
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        check_weight(self.weight).map_err(|why| Problem::of_setting("weight", why))?;
        let (field, with, weight) = (self.field.clone(), self.with.clone(), self.weight);
        derive_field(cx, self.into.as_ref().unwrap_or(&self.field), move |record| {
            let mixed = image_of(&field, record)?.blend(image_of(&with, record)?, weight);
            mixed.map(Into::into).map_err(|why| why.to_string())
        })
    }
}
