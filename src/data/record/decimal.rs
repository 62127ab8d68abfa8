//! Exact decimal numbers.
//!
//! `bigdecimal` defines the results. Numbers of up to 18 digits are held as an integer and a count
//! of places, so that reading, adding and comparing prices allocates nothing.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive, Zero};

/// On each side of the point. It is also the most that the JSON parser takes before the point.
const MAX_DIGITS: i64 = 4300;
const SMALL_PLACES: u8 = 18;
/// Of a quotient that does not end.
const QUOTIENT_DIGITS: i64 = 28;

/// An exact number, with up to 4,300 digits on each side of its point.
///
/// It keeps its places, so `1.10` is written as `1.10`, though it equals `1.1`. Arithmetic gives
/// `None` past the limit on digits.
///
/// ```
/// use teejoin::record::Decimal;
///
/// let [a, b] = ["1.10", "2.20"].map(|text| text.parse::<Decimal>().unwrap());
/// assert_eq!(a.checked_add(&b).unwrap().to_string(), "3.30");
/// ```
#[derive(Clone)]
pub struct Decimal(Repr);

#[derive(Clone)]
enum Repr {
    Small { units: i64, places: u8 },
    Big(Arc<BigDecimal>),
}

/// The error of parsing a [`Decimal`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it is no number with at most {MAX_DIGITS} digits on each side of the point")]
#[non_exhaustive]
pub struct ParseDecimalError;

impl Decimal {
    pub(super) fn from_big(big: BigDecimal) -> Option<Self> {
        let places = big.fractional_digit_count();
        if places > MAX_DIGITS || (big.digits() as i64).saturating_sub(places) > MAX_DIGITS {
            return None;
        }
        let big = if places < 0 { big.with_scale(0) } else { big };
        let (units, places) = big.as_bigint_and_scale();
        Some(Self(match (units.to_i64(), u8::try_from(places)) {
            (Some(units), Ok(places @ ..=SMALL_PLACES)) => Repr::Small { units, places },
            _ => Repr::Big(Arc::new(big)),
        }))
    }

    pub(super) fn big(&self) -> Cow<'_, BigDecimal> {
        match &self.0 {
            &Repr::Small { units, places } => {
                Cow::Owned(BigDecimal::new(units.into(), places.into()))
            }
            Repr::Big(big) => Cow::Borrowed(big),
        }
    }

    /// The units of both at the same number of places, and that number.
    #[inline]
    fn aligned(&self, other: &Self) -> Option<(i128, i128, u8)> {
        let (&Repr::Small { units: a, places: p }, &Repr::Small { units: b, places: q }) =
            (&self.0, &other.0)
        else {
            return None;
        };
        if p == q {
            return Some((a.into(), b.into(), p));
        }
        let scaled = |units, by: u8| i128::from(units) * i128::from(10_i64.pow(by.into()));
        let places = p.max(q);
        Some((scaled(a, places - p), scaled(b, places - q), places))
    }

    /// `places` must be 18 at most.
    #[cfg(feature = "config")]
    #[inline(always)]
    pub(crate) fn of_units(units: i64, places: u8) -> Self {
        Self(Repr::Small { units, places })
    }

    /// Its digits as a whole number, and how many of them are places.
    #[cfg(feature = "parquet")]
    #[inline]
    pub(crate) fn units(&self) -> Option<(i128, u8)> {
        match &self.0 {
            &Repr::Small { units, places } => Some((units.into(), places)),
            Repr::Big(big) => {
                Some((big.as_bigint_and_scale().0.to_i128()?, self.places().try_into().ok()?))
            }
        }
    }

    /// The units are in two's complement, with the highest byte first.
    #[cfg(feature = "parquet")]
    pub(crate) fn of_signed_bytes(units: &[u8], places: u32) -> Option<Self> {
        let units = bigdecimal::num_bigint::BigInt::from_signed_bytes_be(units);
        Self::from_big(BigDecimal::new(units, places.into()))
    }

    #[inline]
    fn small(units: i128, places: u8) -> Option<Self> {
        let units = units.try_into().ok().filter(|_| places <= SMALL_PLACES)?;
        Some(Self(Repr::Small { units, places }))
    }

    #[inline]
    pub(super) fn is_small(&self) -> bool {
        matches!(self.0, Repr::Small { .. })
    }

    /// The number of digits behind the point.
    pub fn places(&self) -> u32 {
        match &self.0 {
            Repr::Small { places, .. } => (*places).into(),
            Repr::Big(big) => big.fractional_digit_count() as u32,
        }
    }

    #[cfg(feature = "config")]
    pub(crate) fn heap_bytes(&self) -> usize {
        match &self.0 {
            Repr::Small { .. } => 0,
            Repr::Big(big) => big.as_bigint_and_scale().0.bits() as usize / 8,
        }
    }

    /// The nearest float.
    #[inline]
    pub fn to_f64(&self) -> f64 {
        match self.0 {
            // Both are exact, so the division rounds once.
            Repr::Small { units, places } if units.unsigned_abs() <= 1 << 53 => {
                units as f64 / 10_i64.pow(places.into()) as f64
            }
            _ => self.to_string().parse().unwrap_or(f64::NAN),
        }
    }

    /// The number, if it is whole and fits.
    pub fn to_i128(&self) -> Option<i128> {
        if let Repr::Small { units, places: 0 } = self.0 {
            return Some(units.into());
        }
        let big = self.big();
        big.is_integer().then(|| big.to_i128()).flatten()
    }

    /// The sum, with the places of the one that has more.
    #[inline]
    pub fn checked_add(&self, other: &Self) -> Option<Self> {
        let small = self.aligned(other).and_then(|(a, b, places)| Self::small(a + b, places));
        small.or_else(|| self.at_same_places(other, |a, b| a + b))
    }

    /// The difference, with the places of the one that has more.
    pub fn checked_sub(&self, other: &Self) -> Option<Self> {
        let small = self.aligned(other).and_then(|(a, b, places)| Self::small(a - b, places));
        small.or_else(|| self.at_same_places(other, |a, b| a - b))
    }

    /// The remainder, with the sign of `self`. `None` for a division by zero too.
    pub fn checked_rem(&self, other: &Self) -> Option<Self> {
        if other.big().is_zero() { None } else { self.at_same_places(other, |a, b| a % b) }
    }

    /// The crate's own operators drop places where one side is zero or one.
    fn at_same_places(&self, other: &Self, work: fn(BigInt, BigInt) -> BigInt) -> Option<Self> {
        let places = self.places().max(other.places()).into();
        let [a, b] = [self, other].map(|it| it.big().with_scale(places).into_bigint_and_scale().0);
        Self::from_big(BigDecimal::new(work(a, b), places))
    }

    /// The product, with the places of both together.
    #[inline]
    pub fn checked_mul(&self, other: &Self) -> Option<Self> {
        if let (&Repr::Small { units: a, places: p }, &Repr::Small { units: b, places: q }) =
            (&self.0, &other.0)
            && let Some(small) = Self::small(i128::from(a) * i128::from(b), p + q)
        {
            return Some(small);
        }
        self.big_product(other)
    }

    fn big_product(&self, other: &Self) -> Option<Self> {
        let [(a, p), (b, q)] = [self, other].map(|it| it.big().as_bigint_and_exponent());
        Self::from_big(BigDecimal::new(a * b, p + q))
    }

    /// The quotient, with at least the places of `self`. One that does not end is rounded to 28
    /// significant digits. `None` for a division by zero too.
    pub fn checked_div(&self, other: &Self) -> Option<Self> {
        let [(a, p), (b, q)] = [self, other].map(|it| it.big().as_bigint_and_exponent());
        if b.is_zero() {
            return None;
        }
        // Dividing by 2^n ends after n places.
        let extra = QUOTIENT_DIGITS + 2 + b.bits() as i64 + q;
        let a = a * BigInt::from(10).pow(extra as u32);
        let quotient = BigDecimal::new(&a / &b, p - q + extra);
        let places = if (a % b).is_zero() {
            quotient.normalized().fractional_digit_count()
        } else {
            QUOTIENT_DIGITS - (quotient.digits() as i64 - quotient.fractional_digit_count())
        };
        // What was cut off is more than nothing, so a half is never a tie.
        Self::from_big(quotient.with_scale_round(places.max(p), RoundingMode::HalfUp))
    }

    /// With exactly so many places. Halves go away from zero.
    pub fn round(&self, places: u16) -> Option<Self> {
        self.rounded(places, RoundingMode::HalfUp)
    }

    pub(crate) fn rounded(&self, places: u16, mode: RoundingMode) -> Option<Self> {
        Self::from_big(self.big().with_scale_round(places.into(), mode))
    }

    /// Adds it as it displays.
    pub(crate) fn write(&self, bytes: &mut Vec<u8>) {
        let (units, places) = match &self.0 {
            &Repr::Small { units, places } => (units, usize::from(places)),
            Repr::Big(big) => return bytes.extend(big.to_plain_string().bytes()),
        };
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(units.unsigned_abs()).as_bytes();
        let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
        bytes.extend((units < 0).then_some(b'-'));
        bytes.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
        bytes.extend((places > 0).then_some(b'.'));
        bytes.resize(bytes.len() + places - fraction.len(), b'0');
        bytes.extend_from_slice(fraction);
    }

    /// Up to 18 digits, with at most a minus and a point.
    #[inline]
    fn parse_small(text: &str) -> Option<Self> {
        let digits = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        if whole.is_empty() || whole.len() + fraction.len() > SMALL_PLACES.into() {
            return None;
        }
        let units = whole.bytes().chain(fraction.bytes()).try_fold(0, |units, digit| {
            digit.is_ascii_digit().then(|| units * 10 + i64::from(digit - b'0'))
        })?;
        let units = if digits.len() < text.len() { -units } else { units };
        Some(Self(Repr::Small { units, places: fraction.len() as u8 }))
    }
}

/// Reads what Rust would read as a finite float, such as `-1.50` or `1e3`.
impl FromStr for Decimal {
    type Err = ParseDecimalError;

    #[inline]
    fn from_str(text: &str) -> Result<Self, ParseDecimalError> {
        let big = || {
            // Parsing is quadratic in the length, and the crate also takes `_` and inner signs.
            let is_fit = text.len() as i64 <= 2 * MAX_DIGITS + 16 && text.parse::<f64>().is_ok();
            Self::from_big(is_fit.then(|| text.parse().ok())??)
        };
        Self::parse_small(text).or_else(big).ok_or(ParseDecimalError)
    }
}

impl From<i64> for Decimal {
    #[inline]
    fn from(units: i64) -> Self {
        Self(Repr::Small { units, places: 0 })
    }
}

impl From<i128> for Decimal {
    fn from(int: i128) -> Self {
        Self::small(int, 0).unwrap_or_else(|| Self(Repr::Big(Arc::new(int.into()))))
    }
}

/// With all its places, and never an exponent.
impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = Vec::new();
        self.write(&mut digits);
        f.write_str(&String::from_utf8_lossy(&digits))
    }
}

impl fmt::Debug for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Ord for Decimal {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.aligned(other).map_or_else(|| self.big().cmp(&other.big()), |(a, b, _)| a.cmp(&b))
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Decimal {}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(text: &str) -> Decimal {
        text.parse().unwrap()
    }

    #[test]
    fn it_is_written_as_it_was_read() {
        let long = format!("{}.{}", "7".repeat(4300), "0".repeat(4300));
        for text in ["0", "0.00", "-0.05", "19.90", "-9223372036854775809.10", &long] {
            assert_eq!(of(text).to_string(), text);
        }
        assert_eq!(
            [of("1e3"), of("+.5E-20")].map(|it| it.to_string()),
            ["1000", "0.000000000000000000005"]
        );
        for text in
            ["", "-", ".", "1_0", "1.-5", "NaN", "inf", "1e4300", "1e-4301", "1e99999999999"]
        {
            assert_eq!(text.parse::<Decimal>(), Err(ParseDecimalError), "{text}");
        }
    }

    #[test]
    fn arithmetic_is_exact_and_keeps_places() {
        let big = "99999999999999999999.99";
        for (a, operator, b, expected) in [
            ("1.10", '+', "2.2", "3.30"),
            (big, '+', "0.010", "100000000000000000000.000"),
            (big, '+', "0.000", "99999999999999999999.990"),
            ("9223372036854775807", '+', "1", "9223372036854775808"),
            ("0.30", '-', "0.3", "0.00"),
            ("19.90", '*', "1.25", "24.8750"),
            (big, '*', "1.0", "99999999999999999999.990"),
            ("3.30", '/', "2", "1.65"),
            ("3.00", '/', "3", "1.00"),
            ("100", '/', "0.01", "10000"),
            ("0.00", '/', "7", "0.00"),
            ("1", '/', "1024", "0.0009765625"),
            ("-2.00", '/', "3", "-0.6666666666666666666666666667"),
            ("-7.50", '%', "2", "-1.50"),
        ] {
            let result = match operator {
                '+' => of(a).checked_add(&of(b)),
                '-' => of(a).checked_sub(&of(b)),
                '*' => of(a).checked_mul(&of(b)),
                '/' => of(a).checked_div(&of(b)),
                _ => of(a).checked_rem(&of(b)),
            };
            assert_eq!(result.unwrap().to_string(), expected, "{a} {operator} {b}");
        }
        assert_eq!((of("1").checked_div(&of("0.0")), of("1").checked_rem(&of("0"))), (None, None));
        assert_eq!(of("1e4299").checked_mul(&of("10")), None);
        assert_eq!(of("-2.675").round(2).unwrap().to_string(), "-2.68");
    }
}
