//! Sums that lose as little as the kinds of their numbers allow.

use serde::{Deserialize, Serialize};

use crate::record::{Decimal, Value};

const MOST_COUNTED: u32 = u32::MAX - 1;

/// Most sums are of one kind of number, and then take half the memory of their [`Parts`].
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Parts", into = "Parts")]
pub(super) enum Sum {
    Ints { count: u32, sum: i64 },
    Floats { count: u32, sum: f64, lost: f64 },
    Decimals { count: u32, sum: Decimal },
    Mixed(Box<Parts>),
}

impl Default for Sum {
    fn default() -> Self {
        Self::Ints { count: 0, sum: 0 }
    }
}

impl Sum {
    #[inline]
    pub fn add(&mut self, number: &Value) {
        let count = match (&mut *self, number) {
            (Self::Ints { count: count @ ..=MOST_COUNTED, sum }, Value::Int(int)) => {
                sum.checked_add(*int).map(|new| *sum = new).and(Some(count))
            }
            (Self::Decimals { count: count @ ..=MOST_COUNTED, sum }, Value::Decimal(decimal)) => {
                sum.checked_add(decimal).map(|new| *sum = new).and(Some(count))
            }
            (
                Self::Floats { count: count @ ..=MOST_COUNTED, sum, lost },
                Value::Float(_) | Value::Number(_),
            ) => {
                add_float(sum, lost, number.as_float().unwrap_or_default());
                Some(count)
            }
            (Self::Mixed(parts), _) => return parts.add(number),
            _ => None,
        };
        match count {
            Some(count) => *count += 1,
            None => self.change(|parts| parts.add(number)),
        }
    }

    #[inline(never)]
    fn change(&mut self, change: impl FnOnce(&mut Parts)) {
        let mut parts = Parts::from(std::mem::take(self));
        change(&mut parts);
        *self = parts.into();
    }

    pub fn merge(&mut self, other: Self) {
        self.change(|parts| parts.merge(&other.into()));
    }

    /// `None` if it overflows.
    pub fn total(self) -> Option<Value> {
        match Parts::from(self) {
            sum if sum.has_floats => finite(sum.as_float()),
            sum if sum.decimals.is_some() => sum.as_decimal().map(Value::Decimal),
            Parts { whole, .. } => {
                i64::try_from(whole).map(Value::Int).or(u64::try_from(whole).map(Value::from)).ok()
            }
        }
    }

    pub fn mean(self) -> Option<Value> {
        match Parts::from(self) {
            Parts { count: 0, .. } => Some(Value::Null),
            sum if sum.decimals.is_some() && !sum.has_floats => {
                sum.as_decimal()?.checked_div(&i128::from(sum.count).into()).map(Value::Decimal)
            }
            sum => finite(sum.as_float() / sum.count as f64),
        }
    }
}

pub(super) fn finite(float: f64) -> Option<Value> {
    float.is_finite().then_some(Value::Float(float))
}

#[inline]
fn add_float(sum: &mut f64, lost: &mut f64, float: f64) {
    let (old, new) = (*sum, *sum + float);
    *lost += if old.abs() >= float.abs() { old - new + float } else { float - new + old };
    *sum = new;
}

impl From<Parts> for Sum {
    fn from(parts: Parts) -> Self {
        let Parts { floats, lost, .. } = parts;
        let Ok(count) = parts.count.try_into() else { return Self::Mixed(Box::new(parts)) };
        match (i64::try_from(parts.whole), parts.has_floats, &parts.decimals) {
            (Ok(sum), false, None) => Self::Ints { count, sum },
            (Ok(0), true, None) => Self::Floats { count, sum: floats, lost },
            (Ok(0), false, Some(sum)) => Self::Decimals { count, sum: Decimal::clone(sum) },
            _ => Self::Mixed(Box::new(parts)),
        }
    }
}

impl From<Sum> for Parts {
    fn from(sum: Sum) -> Self {
        let none = Self::default();
        match sum {
            Sum::Ints { count, sum } => Self { count: count.into(), whole: sum.into(), ..none },
            Sum::Floats { count, sum, lost } => {
                Self { count: count.into(), floats: sum, lost, has_floats: true, ..none }
            }
            Sum::Decimals { count, sum } => {
                Self { count: count.into(), decimals: Some(sum.into()), ..none }
            }
            Sum::Mixed(parts) => *parts,
        }
    }
}

/// Integers are summed in 128 bits, so only the result can overflow, whatever their order.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Parts {
    count: u64,
    whole: i128,
    floats: f64,
    /// What rounding has taken from `floats` (Neumaier's summation).
    lost: f64,
    has_floats: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    decimals: Option<Box<Decimal>>,
}

impl Parts {
    fn add(&mut self, number: &Value) {
        self.count += 1;
        match *number {
            Value::Int(int) => self.whole += i128::from(int),
            Value::BigInt(int) => self.whole += i128::from(int),
            Value::Decimal(ref decimal) => self.add_decimal(decimal),
            _ => self.add_float(number.as_float().unwrap_or_default()),
        }
    }

    fn add_decimal(&mut self, more: &Decimal) {
        let sum = self.decimals.get_or_insert_with(|| Box::new(0_i64.into()));
        match sum.checked_add(more) {
            Some(new) => **sum = new,
            // The result is then reported as too large.
            None => self.add_float(f64::INFINITY),
        }
    }

    fn add_float(&mut self, float: f64) {
        add_float(&mut self.floats, &mut self.lost, float);
        self.has_floats = true;
    }

    fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.whole += other.whole;
        other.decimals.iter().for_each(|more| self.add_decimal(more));
        if other.has_floats {
            self.add_float(other.floats);
            self.lost += other.lost;
        }
    }

    fn as_float(&self) -> f64 {
        let exact = self.decimals.as_ref().and_then(|_| self.as_decimal());
        exact.map_or(self.whole as f64, |exact| exact.to_f64()) + self.floats + self.lost
    }

    fn as_decimal(&self) -> Option<Decimal> {
        self.decimals.as_ref()?.checked_add(&self.whole.into())
    }
}
