//! The stage types that make one image from another.

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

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

/// The settings of a stage type that works on the image in one field.
trait Filter: Clone + DeserializeOwned + JsonSchema + Send + Sync + 'static {
    /// `field` and `into`.
    fn fields(&self) -> (&Text, Option<&Text>);

    fn validate(&self) -> Result<(), Problem> {
        Ok(())
    }

    fn apply(&self, image: &Image) -> Result<Image, Error>;
}

impl<F: Filter> StageType for F {
    const IS_STATELESS: bool = true;

    fn effects(&self) -> Effects {
        let (field, into) = self.fields();
        deriving([field], into.unwrap_or(field))
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        self.validate()?;
        let ((field, into), filter) = (self.fields(), self.clone());
        derive_field(cx, into.unwrap_or(field), move |record| {
            let made = filter.apply(image_of(filter.fields().0, record)?);
            made.map(Into::into).map_err(|why| why.to_string())
        });
        Ok(())
    }
}

fn check_size(width: u32, height: u32) -> Result<(), Problem> {
    let setting = if width == 0 || (1..width).contains(&height) { "width" } else { "height" };
    Image::check_size(width, height).map_err(|why| Problem::of_setting(setting, why))
}

/// Turns an image grey, and drops its alpha.
#[derive(Clone, Deserialize, JsonSchema)]
struct Grey {
    /// The field that holds the image.
    #[serde(default = "image")]
    field: Text,
    /// The field that gets the result. By default it takes the image's place.
    into: Option<Text>,
}

impl Filter for Grey {
    fn fields(&self) -> (&Text, Option<&Text>) {
        (&self.field, self.into.as_ref())
    }

    fn apply(&self, image: &Image) -> Result<Image, Error> {
        image.grey()
    }
}

/// Scales an image.
///
/// With only `width` or only `height`, it keeps its proportions.
#[derive(Clone, Deserialize, JsonSchema)]
struct Resize {
    /// The new width, in pixels.
    width: Option<u32>,
    /// The new height, in pixels.
    height: Option<u32>,
    /// The field that holds the image.
    #[serde(default = "image")]
    field: Text,
    /// The field that gets the result. By default it takes the image's place.
    into: Option<Text>,
}

impl Filter for Resize {
    fn fields(&self) -> (&Text, Option<&Text>) {
        (&self.field, self.into.as_ref())
    }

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

/// Cuts a rectangle out of an image.
///
/// An image that does not hold all of it is an error.
#[derive(Clone, Deserialize, JsonSchema)]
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
    /// The field that holds the image.
    #[serde(default = "image")]
    field: Text,
    /// The field that gets the result. By default it takes the image's place.
    into: Option<Text>,
}

impl Filter for Crop {
    fn fields(&self) -> (&Text, Option<&Text>) {
        (&self.field, self.into.as_ref())
    }

    fn validate(&self) -> Result<(), Problem> {
        check_size(self.width, self.height)
    }

    fn apply(&self, image: &Image) -> Result<Image, Error> {
        image.crop(self.x, self.y, self.width, self.height)
    }
}

/// Blurs an image with a Gaussian.
#[derive(Clone, Deserialize, JsonSchema)]
struct Blur {
    /// The standard deviation, from 0.1 to 100 pixels.
    sigma: f32,
    /// The field that holds the image.
    #[serde(default = "image")]
    field: Text,
    /// The field that gets the result. By default it takes the image's place.
    into: Option<Text>,
}

impl Filter for Blur {
    fn fields(&self) -> (&Text, Option<&Text>) {
        (&self.field, self.into.as_ref())
    }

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

/// Turns an image black and white.
#[derive(Clone, Deserialize, JsonSchema)]
struct Threshold {
    /// What is brighter than this, from 0 to 255, becomes white.
    #[serde(default = "middle")]
    level: u8,
    /// The field that holds the image.
    #[serde(default = "image")]
    field: Text,
    /// The field that gets the result. By default it takes the image's place.
    into: Option<Text>,
}

impl Filter for Threshold {
    fn fields(&self) -> (&Text, Option<&Text>) {
        (&self.field, self.into.as_ref())
    }

    fn apply(&self, image: &Image) -> Result<Image, Error> {
        image.threshold(self.level)
    }
}

/// Turns an image grey, and spreads its levels evenly from black to white.
#[derive(Clone, Deserialize, JsonSchema)]
struct Equalize {
    /// The field that holds the image.
    #[serde(default = "image")]
    field: Text,
    /// The field that gets the result. By default it takes the image's place.
    into: Option<Text>,
}

impl Filter for Equalize {
    fn fields(&self) -> (&Text, Option<&Text>) {
        (&self.field, self.into.as_ref())
    }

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

/// Draws the edges of an image, white on black, by Canny's method.
#[derive(Clone, Deserialize, JsonSchema)]
struct Edges {
    /// An edge goes on while the gradient reaches this.
    #[serde(default = "low")]
    low: f32,
    /// An edge begins where the gradient reaches this. No gradient is above 1,141.
    #[serde(default = "high")]
    high: f32,
    /// The field that holds the image.
    #[serde(default = "image")]
    field: Text,
    /// The field that gets the result. By default it takes the image's place.
    into: Option<Text>,
}

impl Filter for Edges {
    fn fields(&self) -> (&Text, Option<&Text>) {
        (&self.field, self.into.as_ref())
    }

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
        });
        Ok(())
    }
}
