//! What one aggregate function remembers of one group. Checkpoints store it.

use serde::{Deserialize, Serialize};

use super::quantile::Quantile;
use super::sum::{Sum, finite};
use crate::catalog::common::compare;
use crate::config::Footprint;
use crate::extend::HashSet;
use crate::record::Value;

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
    #[allow(clippy::box_collection, reason = "it would make every accumulator larger")]
    CountDistinct(Box<HashSet<Value>>),
    Stddev(Spread),
    Quantile(Box<Quantile>),
    /// By event time, these take the places of `First`, `Last` and `Collect`.
    Earliest(Box<(Rank, Value)>),
    Latest(Box<(Rank, Value)>),
    Ranked(Vec<(Rank, Value)>),
    /// It has no result, for this reason.
    Spoiled(String),
}

/// A record's time, and for equal times its stream. So no race between sources changes a result.
pub(super) type Rank = (i128, u64);

// There is one for each function of each group.
const _: () = assert!(size_of::<Accumulator>() <= 32);

const BEFORE_ALL: Rank = (i128::MIN, 0);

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
            Self::Quantile(quantile) => quantile.add(value.as_float().unwrap_or_default()),
            Self::Earliest(_) | Self::Latest(_) | Self::Ranked(_) | Self::Spoiled(_) => {}
            Self::Stddev(spread) => {
                let mean = value.as_float().unwrap_or_default();
                spread.merge(Spread { count: 1.0, mean, squares: 0.0 });
            }
        }
    }

    /// The same for a record that has a rank.
    #[inline]
    pub fn add_ranked(&mut self, value: &Value, rank: Rank) {
        self.rank();
        match self {
            Self::First(_) => *self = Self::Earliest(Box::new((rank, value.clone()))),
            Self::Last(_) => *self = Self::Latest(Box::new((rank, value.clone()))),
            Self::Earliest(kept) if rank < kept.0 => **kept = (rank, value.clone()),
            Self::Latest(kept) if rank >= kept.0 => **kept = (rank, value.clone()),
            Self::Ranked(values) => values.push((rank, value.clone())),
            _ => self.add(value),
        }
    }

    /// What it has had without a rank goes first.
    #[inline]
    fn rank(&mut self) {
        *self = match self {
            Self::First(Value::Null) | Self::Last(Value::Null) => return,
            Self::First(value) => Self::Earliest(Box::new((BEFORE_ALL, std::mem::take(value)))),
            Self::Last(value) => Self::Latest(Box::new((BEFORE_ALL, std::mem::take(value)))),
            Self::Collect(values) => {
                Self::Ranked(values.drain(..).map(|it| (BEFORE_ALL, it)).collect())
            }
            _ => return,
        };
    }

    /// How many values it keeps, if that has no bound.
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Collect(values) => values.len(),
            Self::Ranked(values) => values.len(),
            Self::CountDistinct(values) => values.len(),
            _ => 0,
        }
    }

    /// Takes in the same function's total of later records.
    pub fn merge(&mut self, mut later: Self) {
        if matches!(self, Self::Latest(_) | Self::Ranked(_))
            && matches!(later, Self::Last(_) | Self::Collect(_))
        {
            later.rank();
        }
        match (self, later) {
            (total, spoiled @ Self::Spoiled(_)) => *total = spoiled,
            (total, Self::Earliest(kept) | Self::Latest(kept)) => total.add_ranked(&kept.1, kept.0),
            (total, Self::Ranked(more)) => {
                more.iter().for_each(|(rank, it)| total.add_ranked(it, *rank))
            }
            (Self::Quantile(quantile), Self::Quantile(more)) => quantile.merge(*more),
            (Self::Count(count), Self::Count(more)) => *count += more,
            (Self::Sum(sum), Self::Sum(more)) | (Self::Mean(sum), Self::Mean(more)) => {
                sum.merge(more)
            }
            (Self::Collect(values), Self::Collect(more)) => values.extend(more),
            (Self::CountDistinct(seen), Self::CountDistinct(more)) => seen.extend(*more),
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

    /// The error follows the function's name.
    pub fn into_value(self) -> Result<Value, String> {
        let value = match self {
            Self::Spoiled(why) => return Err(why),
            Self::Quantile(quantile) => quantile.into_value().map_or(Some(Value::Null), finite),
            Self::Earliest(kept) | Self::Latest(kept) => Some(kept.1),
            Self::Ranked(mut values) => {
                values.sort_by_key(|(rank, _)| *rank);
                Some(Value::List(values.into_iter().map(|(_, value)| value).collect()))
            }
            Self::Count(count) => Some(count.into()),
            Self::Sum(sum) => sum.total(),
            Self::Mean(sum) => sum.mean(),
            Self::Min(value) | Self::Max(value) | Self::First(value) | Self::Last(value) => {
                Some(value)
            }
            Self::Collect(values) => Some(values.into()),
            Self::CountDistinct(seen) => Some((seen.len() as u64).into()),
            Self::Stddev(spread) if spread.count < 2.0 => Some(Value::Null),
            Self::Stddev(spread) => finite((spread.squares / (spread.count - 1.0)).sqrt()),
        };
        value.ok_or_else(|| "overflows 64 bits".into())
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
            Self::Earliest(kept) | Self::Latest(kept) => kept.1.footprint(),
            Self::Ranked(values) => {
                values.iter().map(|it| size_of_val(it) + it.1.footprint()).sum()
            }
            Self::Quantile(quantile) => quantile.footprint(),
            Self::CountDistinct(values) => {
                values.iter().map(|it| size_of_val(it) + it.footprint()).sum()
            }
            _ => 0,
        }
    }
}
