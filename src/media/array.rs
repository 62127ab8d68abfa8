//! Numbers with a shape.

use std::fmt;
use std::sync::Arc;

use super::Error;

const MOST_AXES: usize = 16;

/// 32-bit floats with a shape, in row-major order: a signal, a spectrum, a tensor. Clones share them.
#[derive(Clone, PartialEq)]
pub struct Array(Arc<(Box<[usize]>, Vec<f32>)>);

impl Array {
    /// # Errors
    ///
    /// If the shape is not that of so many values, or has over 16 axes.
    pub fn new(shape: &[usize], values: Vec<f32>) -> Result<Self, Error> {
        let count = shape.iter().try_fold(1_usize, |count, &length| count.checked_mul(length));
        if shape.len() > MOST_AXES {
            return Err(Error::new(format_args!("an array has at most {MOST_AXES} axes")));
        } else if values.is_empty()
            && shape.iter().map(|&it| it.max(1) as f64).product::<f64>() > 1e6
        {
            // As JSON it would be that many empty lists.
            return Err(Error::new(format_args!("an empty array cannot have the shape {shape:?}")));
        } else if count != Some(values.len()) {
            let count = values.len();
            return Err(Error::new(format_args!("{count} values do not have the shape {shape:?}")));
        }
        Ok(Self(Arc::new((shape.into(), values))))
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.0.0
    }

    /// All its values.
    pub fn values(&self) -> &[f32] {
        &self.0.1
    }

    /// The same, copied only if they are shared.
    pub fn into_values(self) -> Vec<f32> {
        Arc::unwrap_or_clone(self.0).1
    }
}

/// It has one axis.
impl From<Vec<f32>> for Array {
    fn from(values: Vec<f32>) -> Self {
        Self(Arc::new(([values.len()].into(), values)))
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        let (first, rest) = self.values().split_at(self.values().len().min(SHOWN));
        write!(f, "Array({:?}, {first:?}{})", self.shape(), if rest.is_empty() { "" } else { ".." })
    }
}
