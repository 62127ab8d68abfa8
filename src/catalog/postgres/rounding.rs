//! Whether a column keeps a number, or all of it but a float's noise.
//!
//! `number` is always the exact value of `value`, which may be text.

use super::decode::by_digits;
use crate::record::{Decimal, Value};

/// Up to here a float tells every whole number from the next.
const EXACT: f64 = (1_u64 << 53) as f64;

/// For a column that keeps so many places, which may be fewer than none.
pub(super) fn fits_places(value: &Value, number: &Decimal, places: i32) -> bool {
    if i64::from(number.places()) <= places.into() {
        return true;
    }
    let unit: Option<Decimal> = format!("1e{}", -places).parse().ok();
    let Some(rest) = unit.and_then(|unit| number.checked_rem(&unit)) else { return false };
    if rest == Decimal::from(0_i64) {
        return true;
    }
    let (rest, unit) = (rest.to_f64().abs(), 10_f64.powi(-places));
    // A difference has the noise of its operands, which may be far larger than itself.
    let noise = (unit * 1e-6).max(4.0 * f64::EPSILON * number.to_f64().abs());
    value.kind() == "float" && looks_computed(number) && rest.min(unit - rest) <= noise
}

/// For `real` if it `is_single`, and else for `double precision`.
pub(super) fn fits_float(value: &Value, number: &Decimal, is_single: bool) -> bool {
    let (exact, float) = (Value::Decimal(number.clone()), number.to_f64());
    let is = |stored: f64| Value::Float(stored) == exact;
    let is_kept = match is_single {
        true => is(by_digits(float as f32)) || is((float as f32).into()),
        false => is(float),
    };
    // Other programs write a double with 17 digits, where fewer would do.
    let is_a_written_double = !is_single && value.as_text().is_some_and(|text| text.contains('.'));
    is_kept || ((value.kind() == "float" || is_a_written_double) && looks_computed(number))
}

/// Whether it has about all the digits of a float, as what arithmetic gives has and data has not.
fn looks_computed(number: &Decimal) -> bool {
    let digits = number.to_string().replace(['-', '.'], "");
    let is_a_count = number.to_i128().is_some() && number.to_f64().abs() <= EXACT;
    (13..=17).contains(&digits.trim_matches('0').len()) && !is_a_count
}
