//! The arithmetic of ONNX's `Resize`, along one axis at a time.

#[derive(Clone, Copy, Debug)]
pub(super) struct Interpolation {
    pub mode: Mode,
    pub coordinates: Coordinates,
    pub antialias: bool,
    /// Whether places beyond the edge count for nothing, and not as copies of the edge.
    pub exclude_outside: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Mode {
    Nearest(Rounding),
    Linear,
    /// With its coefficient `a`.
    Cubic(f64),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Rounding {
    HalfDown,
    HalfUp,
    Down,
    Up,
    /// That of the operator sets before 11.
    DownUnlessShrinking,
}

/// Where a place in the output lies in the input. The names are ONNX's.
#[derive(Clone, Copy, Debug)]
pub(super) enum Coordinates {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    TfHalfPixelForNn,
    AlignCorners,
    Asymmetric,
}

#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub from: usize,
    pub to: usize,
    /// It is not quite the ratio of the lengths, since `to` is rounded.
    pub scale: Option<f32>,
}

impl Axis {
    /// A distance in the output as one in the input.
    fn unscaled(self, distance: f64) -> f64 {
        match self.scale {
            Some(scale) => distance / f64::from(scale),
            None => distance * self.from as f64 / self.to as f64,
        }
    }

    fn source(self, place: usize, coordinates: Coordinates) -> f64 {
        let (x, from, to) = (place as f64, self.from as f64, self.to as f64);
        let center = self.unscaled(x + 0.5);
        match coordinates {
            Coordinates::PytorchHalfPixel | Coordinates::AlignCorners if self.to == 1 => 0.0,
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => center - 0.5,
            Coordinates::HalfPixelSymmetric => {
                self.unscaled(x + 0.5 - to / 2.0) + (from - 1.0) / 2.0
            }
            Coordinates::TfHalfPixelForNn => center,
            Coordinates::AlignCorners => x * (from - 1.0) / (to - 1.0),
            Coordinates::Asymmetric => self.unscaled(x),
        }
    }
}

impl Interpolation {
    /// Resizes the axis along which neighbours are `stride` values apart.
    pub fn along(self, axis: Axis, stride: usize, values: &[f32]) -> Vec<f32> {
        if values.is_empty() || axis.to == 0 {
            return Vec::new();
        }
        let weights: Vec<_> = (0..axis.to).map(|place| self.weights(axis, place)).collect();
        let mut resized = vec![0.0; values.len() / axis.from * axis.to];
        let blocks = resized.chunks_exact_mut(axis.to * stride);
        for (block, source) in blocks.zip(values.chunks_exact(axis.from * stride)) {
            for (row, weights) in block.chunks_exact_mut(stride).zip(&weights) {
                for &(place, weight) in weights {
                    let pairs = row.iter_mut().zip(&source[place * stride..]);
                    pairs.for_each(|(sum, value)| *sum += weight * value);
                }
            }
        }
        resized
    }

    /// The places in the input that make up one in the output, each with its share.
    fn weights(self, axis: Axis, place: usize) -> Vec<(usize, f32)> {
        let (x, last) = (axis.source(place, self.coordinates), axis.from as i64 - 1);
        let within = |place: i64| place.clamp(0, last) as usize;
        let (radius, cubic) = match self.mode {
            Mode::Nearest(rounding) => return vec![(within(rounding.apply(x, axis)), 1.0)],
            Mode::Linear => (1.0, None),
            Mode::Cubic(a) => (2.0, Some(a)),
        };
        let width = if self.antialias { axis.unscaled(1.0).max(1.0) } else { 1.0 };
        let weight = |place: i64| match (cubic, (place as f64 - x).abs() / width) {
            (_, d) if d >= radius => 0.0,
            (None, d) => 1.0 - d,
            (Some(a), d) if d < 1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            (Some(a), d) => a * (d - 1.0) * (d - 2.0) * (d - 2.0),
        };
        let places = (x - radius * width).ceil() as i64..=(x + radius * width).floor() as i64;
        let places = places.filter(|place| !self.exclude_outside || (0..=last).contains(place));
        // A weight of 0 would still spread an infinity or a NaN.
        let places = places.filter(|&place| weight(place) != 0.0);
        let total: f64 = places.clone().map(weight).sum();
        places.map(|place| (within(place), (weight(place) / total) as f32)).collect()
    }
}

impl Rounding {
    fn apply(self, x: f64, axis: Axis) -> i64 {
        // A scale such as 0.6 has only 32 bits, and 3 / 0.6 is meant to be 5.
        let x = if axis.scale.is_some() { f64::from(x as f32) } else { x };
        (match self {
            Self::HalfDown => (x - 0.5).ceil(),
            Self::HalfUp => (x + 0.5).floor(),
            Self::DownUnlessShrinking if axis.to < axis.from => x.ceil(),
            Self::Down | Self::DownUnlessShrinking => x.floor(),
            Self::Up => x.ceil(),
        }) as i64
    }
}
