//! Times and dates in scripts. A time has no zone of its own, so a function takes one, or goes by UTC.

use std::time::{SystemTime, UNIX_EPOCH};

use jiff::civil::{self, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, Timestamp, ToSpan};
use serde::de::DeserializeOwned;
use serde::de::value::{Error, StrDeserializer};

use super::ir::{Arithmetic, Function};
use crate::data::formats::times::{TimeFormat, Times, to_local, zone_named};
use crate::data::formats::{TimeWriter, quote};
use crate::record::time::{from_utc, to_utc};
use crate::record::{Date, Value};

const OUT_OF_RANGE: &str = "the result is outside the years up to 9999";
const NO_TIME: &str = "it takes a time or a date. Make one with parse_time or parse_date, or give \
                       the column a type";

pub(super) fn call(function: Function, arguments: &[&Value]) -> Result<Value, String> {
    use Function as F;
    let it_is = |why| format!("it {why}");
    match (function, arguments) {
        (F::ParseTime, [value, rest @ ..]) => {
            Ok(settings(rest)?.time_of(value).map_err(it_is)?.into())
        }
        (F::ParseDate, [value, rest @ ..]) => {
            Ok(settings(rest)?.date_of(value).map_err(it_is)?.into())
        }
        (F::FormatTime, [value, Value::Text(format), rest @ ..]) => match value {
            Value::Time(time) => TimeWriter::new(Some(format), Some(zone(rest)?))?.text(*time),
            Value::Date(date) => jiff::fmt::strtime::format(&**format, date.0)
                .map(Value::from)
                .map_err(|why| why.to_string()),
            _ => Err(NO_TIME.into()),
        },
        (F::StartOf, [value, Value::Text(unit), rest @ ..]) => start_of(value, unit, zone(rest)?),
        (F::Plus | F::Minus, [value, Value::Text(length), rest @ ..]) => {
            let span = span(length)?;
            add(value, if function == F::Plus { span } else { span.negate() }, zone(rest)?)
        }
        (F::FormatTime, _) => Err("it takes a time and a format, such as \"%Y-%m-%d\"".into()),
        (F::StartOf, _) => Err("it takes a time and a unit, such as \"day\"".into()),
        (F::Plus | F::Minus, _) => Err("it takes a time and a length, such as \"90m\"".into()),
        (F::EpochSeconds | F::EpochMillis, [Value::Time(time)]) => {
            let unit = if function == F::EpochSeconds { 1_000_000_000 } else { 1_000_000 };
            let count = since(UNIX_EPOCH, *time).map(|it| it.as_nanos().div_euclid(unit));
            Ok(Value::Int(count.and_then(|it| it.try_into().ok()).ok_or(OUT_OF_RANGE)?))
        }
        (F::EpochSeconds | F::EpochMillis, _) => Err("it takes a time, and no zone".into()),
        (_, [value, rest @ ..]) => Ok(part(function, local(value, &zone(rest)?)?)),
        (_, []) => Err(NO_TIME.into()),
    }
}

/// A time moves by seconds, and a date by days.
pub(super) fn arithmetic(operator: Arithmetic, a: &Value, b: &Value) -> Option<Value> {
    let sign = match operator {
        Arithmetic::Add => 1,
        Arithmetic::Subtract => -1,
        _ => return None,
    };
    match (a, b, sign) {
        (Value::Time(a), Value::Time(b), -1) => Some(since(*b, *a)?.as_secs_f64().into()),
        (Value::Date(a), Value::Date(b), -1) => Some((a.0 - b.0).get_days().into()),
        (Value::Date(date), Value::Int(days), _) | (Value::Int(days), Value::Date(date), 1) => {
            let days = Span::new().try_days(days.checked_mul(sign)?).ok()?;
            Some(Date(date.0.checked_add(days).ok()?).into())
        }
        (Value::Time(time), seconds, _) | (seconds, Value::Time(time), 1) => {
            let nanos = seconds.to_decimal()?.checked_mul(&(sign * 1_000_000_000).into())?;
            let shift = SignedDuration::try_from_nanos_i128(nanos.round(0)?.to_i128()?)?;
            Some(from_utc(to_utc(*time)?.checked_add(shift).ok()?)?.into())
        }
        _ => None,
    }
}

/// The instant that text stands for, if it has an offset.
pub(super) fn of_text(text: &str) -> Option<SystemTime> {
    Times { zone: None, ..Times::default() }.parse_time(text).ok()
}

fn instant(timestamp: Timestamp) -> Value {
    from_utc(TimeZone::UTC.to_datetime(timestamp)).into()
}

fn since(earlier: SystemTime, later: SystemTime) -> Option<SignedDuration> {
    SignedDuration::system_until(earlier, later).ok()
}

fn zone(rest: &[&Value]) -> Result<TimeZone, String> {
    match rest {
        [] => Ok(TimeZone::UTC),
        [Value::Text(name)] => zone_named(name),
        _ => Err("its last argument can only be a zone, such as \"Europe/Oslo\"".into()),
    }
}

/// A format and then a zone, or the settings that a window's `time` has.
fn settings(rest: &[&Value]) -> Result<Times, String> {
    fn choice<T: DeserializeOwned>(text: &str) -> Result<Option<T>, String> {
        T::deserialize(StrDeserializer::<Error>::new(text)).map(Some).map_err(|it| it.to_string())
    }

    let mut times = Times { zone: None, prefix: "", ..Times::default() };
    let mut set = |name: &str, value: &Value| {
        let spelt;
        let text = match value {
            Value::Text(text) => text.as_str(),
            other => {
                spelt = other.to_string();
                &spelt
            }
        };
        match name {
            "format" => times.format = TimeFormat::named(text)?,
            "zone" => times.zone = Some(zone_named(text)?),
            "date_order" => times.order = choice(text)?,
            "year" => times.year = choice(text)?,
            "repeated_hour" => times.repeated_hour = choice(text)?,
            "century_start" => {
                times.century_start = Some(text.parse().or(Err("`century_start` is a year"))?);
            }
            _ => {
                return Err(format!(
                    "there is no setting {}; there are `format`, `zone`, `date_order`, `year`, \
                 `century_start` and `repeated_hour`",
                    quote(name)
                ));
            }
        }
        Ok(())
    };
    match rest {
        [Value::Record(all)] => all.iter().try_for_each(|(name, value)| set(name, value))?,
        _ => ["format", "zone"].iter().zip(rest).try_for_each(|(name, value)| set(name, value))?,
    }
    Ok(times)
}

fn local(value: &Value, zone: &TimeZone) -> Result<DateTime, String> {
    match value {
        Value::Time(time) => Ok(to_local(*time, zone).ok_or(OUT_OF_RANGE)?.0),
        Value::Date(date) => Ok(date.0.into()),
        _ => Err(NO_TIME.into()),
    }
}

fn part(function: Function, local: DateTime) -> Value {
    Value::Int(match function {
        Function::Year => local.year().into(),
        Function::Month => local.month().into(),
        Function::Day => local.day().into(),
        Function::Hour => local.hour().into(),
        Function::Minute => local.minute().into(),
        Function::Second => local.second().into(),
        Function::Weekday => local.weekday().to_monday_one_offset().into(),
        Function::DayOfYear => local.day_of_year().into(),
        _ => return Date(local.date()).into(),
    })
}

fn span(length: &str) -> Result<Span, String> {
    let why = |_| format!("{} is no length of time, such as `90m` or `1 month`", quote(length));
    length.parse().map_err(why)
}

/// Days and longer units go by the zone's calendar.
fn add(value: &Value, span: Span, zone: TimeZone) -> Result<Value, String> {
    let sum = match value {
        Value::Time(time) => Timestamp::try_from(*time)
            .and_then(|it| it.to_zoned_datetime(zone).checked_add(span))
            .map(|sum| instant(sum.timestamp())),
        Value::Date(date) => match DateTime::from(date.0).checked_add(span) {
            Ok(sum) if sum.time() != Time::midnight() => {
                return Err("a date moves by whole days. Make it a time with parse_time".into());
            }
            sum => sum.map(|sum| Date(sum.date()).into()),
        },
        _ => return Err(NO_TIME.into()),
    };
    sum.map_err(|_| OUT_OF_RANGE.into())
}

fn start_of(value: &Value, unit: &str, zone: TimeZone) -> Result<Value, String> {
    let local = local(value, &zone)?;
    let date = local.date();
    let first = match unit {
        "day" => Ok(date),
        "week" => date.checked_sub(date.weekday().to_monday_zero_offset().days()),
        "month" => Ok(date.first_of_month()),
        "quarter" => civil::Date::new(date.year(), (date.month() - 1) / 3 * 3 + 1, 1),
        "year" => Ok(date.first_of_year()),
        _ => {
            let past = local.time().duration_since(Time::midnight()).as_nanos() % nanos_in(unit)?;
            let Value::Time(time) = value else { return Ok(value.clone()) };
            // From the instant, since the same time of day may come twice.
            let start = time.checked_sub(std::time::Duration::from_nanos(past as u64));
            return Ok(start.ok_or(OUT_OF_RANGE)?.into());
        }
    };
    let start = first.and_then(|first| match value {
        Value::Date(_) => Ok(Date(first).into()),
        _ => zone.to_timestamp(first.into()).map(instant),
    });
    start.map_err(|_| OUT_OF_RANGE.into())
}

fn nanos_in(unit: &str) -> Result<i128, String> {
    const DAY: i128 = 86_400_000_000_000;
    let length = match unit {
        "second" => Some(SignedDuration::from_secs(1)),
        "minute" => Some(SignedDuration::from_mins(1)),
        "hour" => Some(SignedDuration::from_hours(1)),
        _ => unit.parse().ok(),
    };
    length.map(|it| it.as_nanos()).filter(|&it| (1..DAY).contains(&it) && DAY % it == 0).ok_or_else(
        || {
            format!(
                "{} is no unit. Use `second`, `minute`, `hour`, `day`, `week`, `month`, `quarter`, \
             `year`, or a length that divides a day, such as `15m`",
                quote(unit)
            )
        },
    )
}
