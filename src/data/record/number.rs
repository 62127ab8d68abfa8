//! Numbers of any kind: their JSON spelling, their order and their hash.
//!
//! A float stands for the shortest digits that give it, so `0.1` equals the decimal `0.10`. Where
//! it is whole and an integer could hold it, it stands for exactly that integer.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use bigdecimal::BigDecimal;

use super::{Decimal, Text, Value};

/// Up to here a float tells every whole number from the next.
const EXACT: f64 = (1_u64 << 53) as f64;
const INTEGERS: f64 = u64::MAX as f64;

/// A float with the digits that JSON gave it, where those are not the float's own: `19.90`, `1e3`
/// or `0.123456789012345678901`. It displays as those digits.
#[derive(Clone)]
pub struct Number {
    float: f64,
    digits: Box<Text>,
}

impl Number {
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

/// The value that is written as `token`, which JSON's grammar allows. `None` past the limits.
#[inline]
pub(super) fn from_token(token: &str) -> Option<Value> {
    let exponent = token.bytes().position(|byte| byte | 0x20 == b'e');
    if exponent.is_none() && token != "-0" && !token.as_bytes().contains(&b'.') {
        let int = token.parse().map(Value::Int).or_else(|_| token.parse().map(Value::BigInt));
        return int.ok().or_else(|| token.parse().ok().map(Value::Decimal));
    }
    let float: f64 = token.parse().ok()?;
    let is_own = match exponent {
        // Any 15 digits come back from a float.
        None if token.len() <= 16 && float.abs() >= 1e-4 => {
            !token.ends_with('0') || token.ends_with(".0")
        }
        Some(at) if token[at + 1..].parse::<i32>().is_err() => return None,
        _ => is_written_as(float, token),
    };
    Some(match is_own {
        true => Value::Float(float),
        false => Value::Number(Number { float, digits: Box::new(token.into()) }),
    })
}

fn is_written_as(float: f64, token: &str) -> bool {
    let mut written = std::io::Cursor::new([0; 32]);
    serde_json::to_writer(&mut written, &float).is_ok()
        && written.get_ref()[..written.position() as usize] == *token.as_bytes()
}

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

    /// The exact order of two numbers of any kinds, with NaN last. `None` if either is no number.
    #[inline]
    pub(crate) fn cmp_numbers(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => return Some(a.cmp(b)),
            (Self::Decimal(a), Self::Decimal(b)) => return Some(a.cmp(b)),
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
        (Number(a), Number(b)) if a.digits == b.digits => Ordering::Equal,
        _ => match (exact(a), exact(b)) {
            (Some(a), Some(b)) => a.cmp(&b),
            // Infinity is beyond `1e400`.
            (a, b) if float > 0.0 => a.is_none().cmp(&b.is_none()),
            (a, b) => b.is_none().cmp(&a.is_none()),
        },
    }
}

/// One pattern for both zeros, and one for all NaNs.
pub(super) fn bits(float: f64) -> u64 {
    if float.is_nan() { u64::MAX } else { (float + 0.0).to_bits() }
}

/// Hashes a whole number as an integer, and any other as the nearest float.
pub(super) fn hash(number: &Value, state: &mut impl Hasher) {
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

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasher, RandomState};

    use super::*;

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

    #[test]
    fn any_token_is_written_with_its_digits() {
        let mut random = fastrand::Rng::with_seed(20);
        for _ in 0..20_000 {
            let mut digits = |most| -> String {
                let count = random.usize(1..=most);
                (0..count).map(|_| *random.choice(b"0000123456789").unwrap() as char).collect()
            };
            let (whole, fraction, exponent) = (digits(22), digits(18), digits(3));
            let whole = match whole[random.usize(..whole.len())..].trim_start_matches('0') {
                "" => "0".to_owned(),
                whole => whole.to_owned(),
            };
            let token = match random.u8(..6) {
                0 => whole,
                1 => format!("-{whole}"),
                2 => format!(
                    "{whole}.{fraction}{}{exponent}",
                    random.choice(["e", "E", "e-", "e+"]).unwrap()
                ),
                3 => format!("-0.{fraction}"),
                _ => format!("{whole}.{fraction}"),
            };
            assert_eq!(from_token(&token).unwrap().to_string(), token);
        }
    }
}
