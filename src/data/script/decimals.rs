//! Operators and functions on decimals, for both paths. `None` is for what has no exact result.

use bigdecimal::RoundingMode;

use super::ir::{Arithmetic, Function};
use crate::record::{Decimal, Value};

pub(super) fn arithmetic(operator: Arithmetic, a: &Decimal, b: &Decimal) -> Option<Decimal> {
    match operator {
        Arithmetic::Add => a.checked_add(b),
        Arithmetic::Subtract => a.checked_sub(b),
        Arithmetic::Multiply => a.checked_mul(b),
        Arithmetic::Divide => a.checked_div(b),
        Arithmetic::Remainder => a.checked_rem(b),
        Arithmetic::Power => power(a, b.to_i128()?),
    }
}

fn power(base: &Decimal, exponent: i128) -> Option<Decimal> {
    let (one, times) = (Decimal::from(1_i64), exponent.unsigned_abs());
    let mut result = one.clone();
    for bit in (0..u128::BITS - times.leading_zeros()).rev() {
        result = result.checked_mul(&result)?;
        if (times >> bit) & 1 == 1 {
            result = result.checked_mul(base)?;
        }
    }
    if exponent < 0 { one.checked_div(&result) } else { Some(result) }
}

pub(super) fn call(function: Function, decimal: &Decimal, rest: &[&Value]) -> Option<Value> {
    use Function as F;
    let zero = Decimal::from(0_i64);
    Some(match (function, rest) {
        (F::Abs, []) if *decimal >= zero => decimal.clone().into(),
        (F::Abs | F::Negate, []) => zero.checked_sub(decimal)?.into(),
        (F::Floor, []) => decimal.rounded(0, RoundingMode::Floor)?.into(),
        (F::Ceiling, []) => decimal.rounded(0, RoundingMode::Ceiling)?.into(),
        (F::Round, []) => decimal.round(0)?.into(),
        (F::Round, [Value::Int(places)]) => decimal.round((*places).try_into().ok()?)?.into(),
        (F::ToInt, []) => return call(F::ParseInt, &decimal.rounded(0, RoundingMode::Down)?, rest),
        // A script that parses a column works as before once the column is given this type.
        (F::ParseInt, []) => Value::Int(decimal.to_i128()?.try_into().ok()?),
        (F::ToFloat | F::ParseFloat, []) => {
            Some(decimal.to_f64()).filter(|it| it.is_finite())?.into()
        }
        (F::ParseDecimal, []) => decimal.clone().into(),
        _ => return None,
    })
}
