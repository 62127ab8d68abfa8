//! Moving pixels from one colour profile to another, where a profile cannot stay as it is.
//!
//! It reads the ICC profiles that are tone curves and a matrix, as those of cameras, displays and
//! editors are. One that consists of lookup tables can be carried, but not converted.
//!
//! Not `moxcms`: version 0.8 overflows on the flat curve of a damaged profile.

use std::array::from_fn;

use crate::media::Image;
use crate::media::picture::color_space;

/// The red, green and blue of sRGB, in the XYZ of profiles.
const SRGB: [[f64; 3]; 3] =
    [[0.43607, 0.22249, 0.01392], [0.38515, 0.71687, 0.09708], [0.14307, 0.06061, 0.71410]];

/// What the levels of an image mean.
pub(super) struct ColorSpace {
    curves: [Curve; 3],
    primaries: [[f64; 3]; 3],
}

/// From a level to light, both from 0 to 1.
#[derive(Clone)]
enum Curve {
    /// Evenly spaced, and at least two.
    Points(Vec<f64>),
    /// `[g, a, b, c, d, e, f]`, for `(ax + b)^g + e` from `d` on, and `cx + f` below.
    Formula([f64; 7]),
}

impl ColorSpace {
    pub fn srgb() -> Self {
        let formula = [2.4, 1.0 / 1.055, 0.055 / 1.055, 1.0 / 12.92, 0.04045, 0.0, 0.0];
        Self::with_curve(Curve::Formula(formula))
    }

    fn with_curve(curve: Curve) -> Self {
        Self { curves: from_fn(|_| curve.clone()), primaries: SRGB }
    }

    /// `None` for a profile that is damaged, or not of curves and a matrix.
    pub fn of(profile: Option<&[u8]>) -> Option<Self> {
        let Some(profile) = profile else { return Some(Self::srgb()) };
        let curve = |name| Curve::parse(tag(profile, name)?).filter(|it| it.at(0.0) < it.at(1.0));
        let primary = |name| fixed_points(tag(profile, name)?.get(8..20)?).try_into().ok();
        if profile.get(20..24)? != b"XYZ " {
            return None;
        } else if color_space(profile) == b"GRAY" {
            return curve(b"kTRC").map(Self::with_curve);
        }
        let primaries = [primary(b"rXYZ")?, primary(b"gXYZ")?, primary(b"bXYZ")?];
        let curves = [curve(b"rTRC")?, curve(b"gTRC")?, curve(b"bTRC")?];
        (determinant(primaries).abs() > 1e-6).then_some(Self { curves, primaries })
    }

    /// That of the brightness of its pixels, which is mostly their green.
    pub fn of_luma(self) -> Self {
        let [_, green, _] = self.curves;
        Self::with_curve(green)
    }

    /// Within half a level of 8 bits, as the many profiles of sRGB are.
    fn is_like(&self, other: &Self) -> bool {
        let mut primaries =
            self.primaries.as_flattened().iter().zip(other.primaries.as_flattened());
        let is_near = |ours: &Curve, theirs: &Curve, level: f64| {
            let [low, high] = [-0.5, 0.5].map(|half| theirs.at((level + half) / 255.0));
            (low..=high).contains(&ours.at(level / 255.0))
        };
        primaries.all(|(ours, theirs)| (ours - theirs).abs() < 5e-4)
            && (self.curves.iter().zip(&other.curves))
                .all(|(ours, theirs)| (1..255).all(|level| is_near(ours, theirs, level.into())))
    }

    /// The same colours in the levels of `to`, as far as that has them, and with no profile.
    pub fn convert(&self, image: &Image, to: &Self) -> Image {
        let (width, height, channels) = (image.width(), image.height(), image.channels());
        let converted = match image.samples() {
            _ if self.is_like(to) => Ok(image.clone()),
            Some(samples) => {
                let samples = self.convert_levels(samples, channels, u16::MAX, to).collect();
                Image::from_samples(width, height, channels, samples)
            }
            None => {
                let levels = self.convert_levels(image.bytes(), channels, 255, to);
                Image::new(width, height, channels, levels.map(|level| level as u8).collect())
            }
        };
        converted.expect("a conversion keeps the size").with_color(image.is_grey(), None)
    }

    fn convert_levels<T: Copy + Into<u16>>(
        &self,
        levels: &[T],
        channels: u8,
        white: u16,
        to: &Self,
    ) -> impl Iterator<Item = u16> {
        let [ours, theirs] = [self, to].map(|it| it.curves.each_ref().map(|it| it.table(white)));
        // By Cramer's rule: how much of each of our primaries goes to each of theirs.
        let shares: [[f64; 3]; 3] = from_fn(|target| {
            self.primaries.map(|primary| {
                let mut replaced = to.primaries;
                replaced[target] = primary;
                determinant(replaced) / determinant(to.primaries)
            })
        });
        levels.chunks_exact(channels.into()).flat_map(move |pixel| {
            let level = |channel: usize| -> u16 { pixel[channel % pixel.len()].into() };
            let light: [f64; 3] = from_fn(|channel| ours[channel][usize::from(level(channel))]);
            let [red, green, blue] = from_fn(|channel| {
                let mixed = shares[channel].iter().zip(light).map(|(share, light)| share * light);
                nearest_level(&theirs[channel], mixed.sum())
            });
            [red, green, blue, level(3)].into_iter().take(pixel.len())
        })
    }
}

impl Curve {
    fn parse(tag: &[u8]) -> Option<Self> {
        let (kind, values) = (tag.get(..4)?, tag.get(12..)?);
        let power = |g| Self::Formula([g, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
        if kind == b"curv" {
            let points = values.as_chunks().0.get(..number(tag, 8)?)?;
            let points = points.iter().map(|&point| f64::from(u16::from_be_bytes(point)));
            return Some(match points.collect::<Vec<_>>()[..] {
                [] => power(1.0),
                [gamma] => power(gamma / 256.0),
                ref points => Self::Points(points.iter().map(|point| point / 65535.0).collect()),
            });
        }
        Some(match (kind, tag[9], &fixed_points(values)[..]) {
            (b"para", 0, &[g, ..]) => power(g),
            (b"para", 1, &[g, a, b, ..]) => Self::Formula([g, a, b, 0.0, -b / a, 0.0, 0.0]),
            (b"para", 2, &[g, a, b, c, ..]) => Self::Formula([g, a, b, 0.0, -b / a, c, c]),
            (b"para", 3, &[g, a, b, c, d, ..]) => Self::Formula([g, a, b, c, d, 0.0, 0.0]),
            (b"para", 4, &[g, a, b, c, d, e, f, ..]) => Self::Formula([g, a, b, c, d, e, f]),
            _ => return None,
        })
    }

    fn at(&self, x: f64) -> f64 {
        match *self {
            Self::Formula([g, a, b, _, d, e, _]) if x >= d => (a * x + b).max(0.0).powf(g) + e,
            Self::Formula([_, _, _, c, _, _, f]) => c * x + f,
            Self::Points(ref points) => {
                let place = x * (points.len() - 1) as f64;
                let below = (place as usize).min(points.len() - 2);
                points[below] + (points[below + 1] - points[below]) * (place - below as f64)
            }
        }
    }

    /// The light of each level up to `white`.
    fn table(&self, white: u16) -> Vec<f64> {
        (0..=white).map(|level| self.at(f64::from(level) / f64::from(white))).collect()
    }
}

fn nearest_level(table: &[f64], light: f64) -> u16 {
    let above = table.partition_point(|&it| it < light).clamp(1, table.len() - 1);
    (above - usize::from(light - table[above - 1] <= table[above] - light)) as u16
}

fn determinant([a, b, c]: [[f64; 3]; 3]) -> f64 {
    (0..3).map(|n| a[n] * (b[(n + 1) % 3] * c[(n + 2) % 3] - b[(n + 2) % 3] * c[(n + 1) % 3])).sum()
}

/// The table after the header lists each tag's name, start and length.
fn tag<'p>(profile: &'p [u8], name: &[u8; 4]) -> Option<&'p [u8]> {
    let mut entries = profile.get(132..)?.as_chunks::<12>().0.iter().take(number(profile, 128)?);
    let entry = entries.find(|entry| entry.starts_with(name))?;
    profile.get(number(entry, 4)?..)?.get(..number(entry, 8)?)
}

fn number(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

fn fixed_points(bytes: &[u8]) -> Vec<f64> {
    bytes.as_chunks().0.iter().map(|&it| f64::from(i32::from_be_bytes(it)) / 65536.0).collect()
}
