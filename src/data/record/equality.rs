//! When values are equal, how they hash, and the order of numbers of any kinds.
//!
//! A float stands for the shortest digits that give it, so `0.1` equals the decimal `0.10`. Where
//! it is whole and an integer could hold it, it stands for exactly that integer.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::time::SystemTime;

use bigdecimal::BigDecimal;

use super::{Decimal, Value};
use crate::media::Array;

/// Up to here a float tells every whole number from the next.
const EXACT: f64 = (1_u64 << 53) as f64;
const INTEGERS: f64 = u64::MAX as f64;

/// `None` for what is no number, or is not finite.
fn exact(value: &Value) -> Option<BigDecimal> {
    match value {
        &Value::Int(int) => Some(int.into()),
        &Value::BigInt(int) => Some(int.into()),
        &Value::Float(float) if (EXACT..=INTEGERS).contains(&float.abs()) => {
            Some((float as i128).into())
        }
        Value::Float(float) => format!("{float:e}").parse().ok(),
        Value::Number(number) => number.as_str().parse().ok(),
        Value::Decimal(decimal) => Some(decimal.big().into_owned()),
        _ => None,
    }
}

impl Value {
    /// Any finite number as a decimal. A float gives the digits that it is written with.
    pub fn to_decimal(&self) -> Option<Decimal> {
        match self {
            &Self::Int(int) => Some(int.into()),
            Self::Decimal(decimal) => Some(decimal.clone()),
            Self::Number(number) => number.as_str().parse().ok(),
            other => Decimal::from_big(exact(other)?),
        }
    }

    /// The one spelling that equal numbers share: no exponent, and no zeros behind the fraction.
    #[cfg(all(feature = "config", feature = "messaging"))]
    pub(crate) fn plain_digits(&self) -> Option<String> {
        let mut digits = self.to_decimal()?.to_string();
        if digits.contains('.') {
            digits.truncate(digits.trim_end_matches('0').trim_end_matches('.').len());
        }
        Some(digits)
    }

    /// Whether they are equal, and their numbers also agree in kind and in digits.
    pub fn is_identical(&self, other: &Self) -> bool {
        let all = |a: &[Self], b: &[Self]| {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.is_identical(b))
        };
        match (self, other) {
            (Self::List(a), Self::List(b)) => all(a, b),
            (Self::Record(a), Self::Record(b)) => {
                a.names() == b.names() && all(a.values(), b.values())
            }
            (a, b) if a.as_float().is_some() => {
                a.kind() == b.kind() && a.to_string() == b.to_string()
            }
            (a, b) => a == b,
        }
    }

    /// The exact order of two numbers of any kinds, with NaN last. `None` if either is no number.
    #[inline]
    pub(crate) fn cmp_numbers(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => return Some(a.cmp(b)),
            (Self::Decimal(a), Self::Decimal(b)) => return Some(a.cmp(b)),
            (Self::Decimal(a), &Self::Int(b)) => return Some(a.cmp(&b.into())),
            _ => {}
        }
        let (a, b) = (self.as_float()?, other.as_float()?);
        // Rounding keeps the order, so only numbers that round alike need their digits.
        Some(match a.partial_cmp(&b) {
            Some(Ordering::Equal) => break_tie(self, other, a),
            Some(order) => order,
            None => a.is_nan().cmp(&b.is_nan()),
        })
    }
}

fn break_tie(a: &Value, b: &Value, float: f64) -> Ordering {
    use Value::{Float, Int, Number};
    match (a, b) {
        (Float(_), Float(_)) => Ordering::Equal,
        (Int(_) | Float(_), Int(_) | Float(_)) if float.abs() < EXACT => Ordering::Equal,
        (Number(a), Number(b)) if a.as_str() == b.as_str() => Ordering::Equal,
        _ => match (exact(a), exact(b)) {
            (Some(a), Some(b)) => a.cmp(&b),
            // Infinity is beyond `1e400`.
            (a, b) if float > 0.0 => a.is_none().cmp(&b.is_none()),
            (a, b) => b.is_none().cmp(&a.is_none()),
        },
    }
}

/// One pattern for both zeros, and one for all NaNs.
fn bits(float: f64) -> u64 {
    if float.is_nan() { u64::MAX } else { (float + 0.0).to_bits() }
}

/// Hashes a whole number as an integer, and any other as the nearest float.
fn hash_number(number: &Value, state: &mut impl Hasher) {
    let float = number.as_float().unwrap_or_default();
    let whole = match float.abs() {
        size if size < EXACT => (float.fract() == 0.0).then_some(float as i128),
        size if size <= INTEGERS => {
            exact(number).and_then(|it| Decimal::from_big(it.normalized())?.to_i128())
        }
        // Long ids share their first digits, and so their nearest float.
        size if size.is_finite() && *number != Value::Float(float) => {
            return exact(number).map(|it| it.normalized().into_bigint_and_scale()).hash(state);
        }
        _ => None,
    };
    state.write(&whole.map_or_else(|| bits(float), |whole| whole as u64).to_le_bytes());
}

fn patterns(array: &Array) -> impl Iterator<Item = u64> {
    array.values().iter().map(|&value| bits(value.into()))
}

impl PartialEq for Value {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Text(a), Self::Text(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            _ => self.equals_rarer(other),
        }
    }
}

impl Value {
    fn equals_rarer(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Bytes(a), Self::Bytes(b)) => a == b,
            (Self::Time(a), Self::Time(b)) => a == b,
            (Self::Date(a), Self::Date(b)) => a == b,
            (Self::List(a), Self::List(b)) => a == b,
            (Self::Record(a), Self::Record(b)) => a == b,
            (Self::Array(a), Self::Array(b)) => {
                a.shape() == b.shape() && patterns(a).eq(patterns(b))
            }
            (Self::Image(a), Self::Image(b)) => a == b,
            _ => self.cmp_numbers(other).is_some_and(Ordering::is_eq),
        }
    }
}

impl Eq for Value {}

/// Keys are placed on replicas by it and their state is saved, so it must never change.
impl Hash for Value {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Null => state.write_u8(0),
            Self::Bool(bool) => state.write_u8(1 + u8::from(*bool)),
            Self::Int(int) => state.write(&int.to_le_bytes()),
            Self::BigInt(int) => state.write(&int.to_le_bytes()),
            Self::Float(_) | Self::Number(_) | Self::Decimal(_) => hash_number(self, state),
            Self::Date(date) => {
                let [low, high] = date.year().to_le_bytes();
                state.write(&[low, high, date.month() as u8, date.day() as u8]);
            }
            Self::Text(text) => {
                state.write(text.as_bytes());
                state.write_u8(0xff);
            }
            Self::Bytes(bytes) => state.write(bytes),
            Self::Time(time) => {
                let since = time.duration_since(SystemTime::UNIX_EPOCH);
                state.write(
                    &since.unwrap_or_else(|early| early.duration()).as_nanos().to_le_bytes(),
                );
            }
            Self::List(list) => list.iter().for_each(|value| value.hash(state)),
            Self::Record(record) => record.hash(state),
            Self::Array(array) => patterns(array).for_each(|bits| state.write(&bits.to_le_bytes())),
            Self::Image(image) => state.write(image.bytes()),
        }
    }
}

impl Hash for Decimal {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Value::Decimal(self.clone()).hash(state);
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasher, RandomState};

    use super::*;
    use crate::record::json::from_token;

    #[test]
    fn equal_numbers_hash_alike_and_the_others_are_in_order() {
        let json = |token| from_token(token).unwrap();
        let decimal = |text: &str| Value::Decimal(text.parse().unwrap());
        let ascending = [
            vec![f64::NEG_INFINITY.into()],
            vec![json("-1e2000000000")],
            vec![json("-1e400"), json("-10E399")],
            vec![(-1).into(), (-1.0).into(), json("-1.00"), decimal("-1.0")],
            vec![0.into(), (-0.0).into(), json("-0"), json("0e9"), decimal("0.00")],
            vec![json("1e-400")],
            vec![0.1.into(), json("0.10"), decimal("0.100")],
            vec![json("0.10000000000000001")],
            vec![(1_i64 << 53).into(), EXACT.into(), json("9007199254740992.00")],
            vec![
                ((1_i64 << 53) + 1).into(),
                json("9007199254740993.0"),
                decimal("9007199254740993.0"),
            ],
            vec![u64::MAX.into(), decimal("18446744073709551615.0")],
            vec![INTEGERS.into(), json("18446744073709551616")],
            vec![1e23.into(), json("1E23"), json("100000000000000000000000")],
            vec![json("100000000000000000000001"), json("1.000000000000000000000010e23")],
            vec![f64::INFINITY.into()],
            vec![f64::NAN.into(), (-f64::NAN).into()],
        ];
        let ranked =
            || (0..).zip(&ascending).flat_map(|(rank, all)| all.iter().map(move |it| (rank, it)));
        let hasher = RandomState::new();
        for ((i, a), (j, b)) in ranked().flat_map(|a| ranked().map(move |b| (a, b))) {
            assert_eq!((a.cmp_numbers(b), a == b), (Some(i32::cmp(&i, &j)), i == j), "{a:?} {b:?}");
            assert!(i != j || hasher.hash_one(a) == hasher.hash_one(b), "{a:?} {b:?}");
        }
    }

    #[test]
    fn long_ids_that_differ_in_their_last_digits_hash_apart() {
        let hasher = RandomState::new();
        let hash = |last| hasher.hash_one(from_token(&format!("{}{last:03}", "7".repeat(25))));
        assert_eq!((0..1000).map(hash).collect::<std::collections::HashSet<_>>().len(), 1000);
    }
}
