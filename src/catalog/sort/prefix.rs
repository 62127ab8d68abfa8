//! The start of a record's key as bytes, by which most pairs compare without a look at the records.

use std::cmp::Ordering;

use crate::catalog::common::{Order, rank};
use crate::record::{Record, Value};
use crate::stages::window::time::from_system;

const LENGTH: usize = 26;
/// Up to here a float tells every whole number from the next.
const EXACT: u64 = 1 << 53;

#[derive(Clone, Copy)]
pub(super) struct Prefix {
    bytes: [u8; LENGTH],
    /// How many of them count.
    length: u8,
    /// They stand for the whole key.
    is_whole: bool,
}

impl Prefix {
    pub fn of(record: &Record, order: &mut Order) -> Self {
        let mut prefix = Self { bytes: [0; LENGTH], length: 0, is_whole: true };
        for (value, descends) in order.directed(record) {
            let start = prefix.length.into();
            prefix.is_whole = prefix.add(value);
            if descends && !matches!(value, Value::Null) {
                prefix.bytes[start..prefix.length.into()].iter_mut().for_each(|it| *it = !*it);
            }
            if !prefix.is_whole {
                break;
            }
        }
        prefix
    }

    /// Says whether the bytes are those of equal values alone.
    fn add(&mut self, value: &Value) -> bool {
        if let Value::Null = value {
            return self.push(&[u8::MAX]);
        }
        self.push(&[1 + rank(value)])
            && match value {
                Value::Bool(bool) => self.push(&[u8::from(*bool)]),
                // Its end is a NUL, so one within it leaves the order open.
                Value::Text(text) => {
                    let start = &text.as_bytes()[..text.len().min(LENGTH)];
                    let plain = start.split(|byte| *byte == 0).next().unwrap_or_default();
                    self.push(plain) && self.push(&[0]) && plain.len() == text.len()
                }
                Value::Date(it) => {
                    let [high, low] = (it.year() as u16 ^ 1 << 15).to_be_bytes();
                    self.push(&[high, low, it.month() as u8, it.day() as u8])
                }
                Value::Time(time) => {
                    self.push(&((from_system(*time) + (1 << 95)).to_be_bytes()[4..]))
                }
                _ => value.as_float().is_some_and(|float| {
                    let bits = if float.is_nan() { f64::NAN.abs() } else { float + 0.0 }.to_bits();
                    let is_exact = matches!(value, Value::Int(_) | Value::Float(_));
                    self.push(&(if float < 0.0 { !bits } else { bits | 1 << 63 }).to_be_bytes())
                        && is_exact
                        && float.abs() < EXACT as f64
                }),
            }
    }

    /// Says whether all have fitted.
    fn push(&mut self, more: &[u8]) -> bool {
        let room = &mut self.bytes[self.length.into()..];
        let count = more.len().min(room.len());
        room[..count].copy_from_slice(&more[..count]);
        self.length += count as u8;
        count == more.len()
    }

    /// `None` if only the records can tell.
    #[inline]
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        let shared = usize::from(self.length.min(other.length));
        let words = |it: &Self| it.bytes.first_chunk().copied().map(u128::from_be_bytes);
        let (a, b) = (words(self)?, words(other)?);
        let order = match (a ^ b).leading_zeros() as usize / 8 {
            alike if alike >= shared => Ordering::Equal,
            ..16 => a.cmp(&b),
            _ => self.bytes[16..shared].cmp(&other.bytes[16..shared]),
        };
        (order.is_ne() || self.is_whole && other.is_whole).then_some(order)
    }
}
