//! A float that keeps its JSON spelling.

use std::fmt;

use super::Text;

/// A float with the digits that JSON gave it, where those are not the float's own: `19.90`, `1e3`
/// or `0.123456789012345678901`. It displays as those digits.
#[derive(Clone)]
pub struct Number {
    float: f64,
    digits: Box<Text>,
}

impl Number {
    pub(super) fn new(float: f64, digits: &str) -> Self {
        Self { float, digits: Box::new(digits.into()) }
    }

    /// The nearest float, which is infinite for `1e400`.
    #[inline]
    pub fn to_f64(&self) -> f64 {
        self.float
    }

    /// Its digits.
    pub fn as_str(&self) -> &str {
        &self.digits
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.digits)
    }
}

impl fmt::Debug for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.digits)
    }
}
