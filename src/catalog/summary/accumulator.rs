//! What one aggregate function remembers of one group. Checkpoints store it.

use serde::{Deserialize, Serialize};

use crate::catalog::common::compare;
use crate::config::Footprint;
use crate::extend::HashSet;
use crate::record::{Decimal, Value};

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Accumulator {
    Count(u64),
    Sum(Sum),
    Mean(Sum),
    Min(Value),
    Max(Value),
    First(Value),
    Last(Value),
    Collect(Vec<Value>),
    CountDistinct(HashSet<Value>),
    Stddev(Spread),
}

impl Accumulator {
    /// `value` is not null, and is of a kind that the function takes.
    #[inline]
    pub fn add(&mut self, value: &Value) {
        match self {
            Self::Count(count) => *count += 1,
            Self::Sum(sum) | Self::Mean(sum) => sum.add(value),
            Self::Min(kept) | Self::Max(kept) | Self::First(kept) if *kept == Value::Null => {
                *kept = value.clone();
            }
            Self::Min(least) if compare(value, least).is_lt() => *least = value.clone(),
            Self::Max(most) if compare(value, most).is_gt() => *most = value.clone(),
            Self::Min(_) | Self::Max(_) | Self::First(_) => {}
            Self::Last(last) => *last = value.clone(),
            Self::Collect(values) => values.push(value.clone()),
            Self::CountDistinct(seen) if seen.contains(value) => {}
            Self::CountDistinct(seen) => drop(seen.insert(value.clone())),
            Self::Stddev(spread) => {
                let mean = value.as_float().unwrap_or_default();
                spread.merge(Spread { count: 1.0, mean, squares: 0.0 });
            }
        }
    }

    /// Takes in the same function's total of later records.
    pub fn merge(&mut self, later: Self) {
        match (self, later) {
            (Self::Count(count), Self::Count(more)) => *count += more,
            (Self::Sum(sum), Self::Sum(more)) | (Self::Mean(sum), Self::Mean(more)) => {
                sum.merge(&more)
            }
            (Self::Collect(values), Self::Collect(more)) => values.extend(more),
            (Self::CountDistinct(seen), Self::CountDistinct(more)) => seen.extend(more),
            (Self::Stddev(spread), Self::Stddev(more)) => spread.merge(more),
            (
                total,
                Self::Min(value) | Self::Max(value) | Self::First(value) | Self::Last(value),
            ) if value != Value::Null => {
                total.add(&value);
            }
            _ => {}
        }
    }

    /// `None` if it overflows.
    pub fn into_value(self) -> Option<Value> {
        let finite = |float: f64| float.is_finite().then_some(Value::Float(float));
        match self {
            Self::Count(count) => Some(count.into()),
            Self::Sum(sum) if sum.has_floats => finite(sum.as_float()),
            Self::Sum(sum) if sum.decimals.is_some() => sum.as_decimal().map(Value::Decimal),
            Self::Sum(Sum { whole, .. }) => {
                i64::try_from(whole).map(Value::Int).or(u64::try_from(whole).map(Value::from)).ok()
            }
            Self::Mean(Sum { count: 0, .. }) => Some(Value::Null),
            Self::Mean(sum) if sum.decimals.is_some() && !sum.has_floats => {
                sum.as_decimal()?.checked_div(&i128::from(sum.count).into()).map(Value::Decimal)
            }
            Self::Mean(sum) => finite(sum.as_float() / sum.count as f64),
            Self::Min(value) | Self::Max(value) | Self::First(value) | Self::Last(value) => {
                Some(value)
            }
            Self::Collect(values) => Some(values.into()),
            Self::CountDistinct(seen) => Some((seen.len() as u64).into()),
            Self::Stddev(spread) if spread.count < 2.0 => Some(Value::Null),
            Self::Stddev(spread) => finite((spread.squares / (spread.count - 1.0)).sqrt()),
        }
    }
}

/// Integers are summed in 128 bits, so only the result can overflow, whatever their order.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Sum {
    count: u64,
    whole: i128,
    floats: f64,
    /// What rounding has taken from `floats` (Neumaier's summation).
    lost: f64,
    has_floats: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    decimals: Option<Box<Decimal>>,
}

impl Sum {
    #[inline]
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
        let (old, new) = (self.floats, self.floats + float);
        self.lost += if old.abs() >= float.abs() { old - new + float } else { float - new + old };
        (self.floats, self.has_floats) = (new, true);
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

/// Squares are taken from the running mean, so a large mean costs no precision (Welford, Chan).
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Spread {
    count: f64,
    mean: f64,
    squares: f64,
}

impl Spread {
    fn merge(&mut self, other: Self) {
        let (count, gap) = (self.count + other.count, other.mean - self.mean);
        let share = other.count / count.max(1.0);
        self.squares += other.squares + self.count * share * gap * gap;
        (self.count, self.mean) = (count, self.mean + gap * share);
    }
}

impl Footprint for Accumulator {
    fn footprint(&self) -> usize {
        match self {
            Self::Min(value) | Self::Max(value) | Self::First(value) | Self::Last(value) => {
                value.footprint()
            }
            Self::Collect(values) => values.footprint(),
            Self::CountDistinct(values) => {
                values.iter().map(|it| size_of_val(it) + it.footprint()).sum()
            }
            _ => 0,
        }
    }
}
