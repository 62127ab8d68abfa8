//! The quick way to a number that is written as most are.

/// It stands for `units` divided by 10 to the power of `places`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Digits {
    pub units: i64,
    pub places: u8,
}

const ONES: u64 = u64::from_ne_bytes([1; 8]);
/// Each of them is exact.
const POWERS: [f64; 16] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];

impl Digits {
    /// Reads `bytes[start..end]`, if that has up to 15 digits, perhaps behind a minus and around a point.
    /// `None` also for zero with a minus.
    #[inline(always)]
    pub fn read(bytes: &[u8], start: usize, end: usize) -> Option<Self> {
        let is_negative = bytes.get(start) == Some(&b'-');
        let length = end.checked_sub(start + usize::from(is_negative))?;
        let Self { units, places } = match bytes[..end].last_chunk() {
            Some(last) if (1..=8).contains(&length) => {
                Self::of_word(u64::from_le_bytes(*last), length)
            }
            _ => Self::of_bytes(&bytes[end - length..end]),
        }?;
        (units != 0 || !is_negative)
            .then_some(Self { units: if is_negative { -units } else { units }, places })
    }

    /// Of the last `length` bytes in a word. A loop would be mispredicted for most numbers.
    #[inline(always)]
    fn of_word(word: u64, length: usize) -> Option<Self> {
        let others = 8 * (8 - length) as u32;
        let (mut digits, mut places) = ((word ^ (ONES * 0x30)) >> others << others, 0);
        let odd = (digits.wrapping_add(ONES * 0x76) | digits) & (ONES << 7);
        if odd != 0 {
            let at = odd.trailing_zeros() - 7;
            let is_a_point = (digits >> at) as u8 == b'.' ^ 0x30;
            if !(is_a_point && odd.is_power_of_two() && at > others && at < 56) {
                return None;
            }
            digits = (digits & ((1 << at) - 1)) << 8 | digits & u64::MAX << (at + 8);
            places = 7 - at as u8 / 8;
        }
        let pairs = digits.wrapping_mul(10).wrapping_add(digits >> 8) & 0x00ff_00ff_00ff_00ff;
        let fours = pairs.wrapping_mul(100).wrapping_add(pairs >> 16) & 0x0000_ffff_0000_ffff;
        Some(Self {
            units: (fours.wrapping_mul(10_000).wrapping_add(fours >> 32) as u32).into(),
            places,
        })
    }

    fn of_bytes(bytes: &[u8]) -> Option<Self> {
        let (mut units, mut places) = (0, 0);
        for (at, &byte) in bytes.iter().enumerate() {
            match byte {
                b'0'..=b'9' if bytes.len() < POWERS.len() => {
                    units = units * 10 + i64::from(byte - b'0')
                }
                b'.' if places == 0 && at > 0 && at + 1 < bytes.len() => {
                    places = bytes.len() - 1 - at
                }
                _ => return None,
            }
        }
        (!bytes.is_empty()).then_some(Self { units, places: places as u8 })
    }

    /// The nearest one, since the division of two exact numbers rounds once.
    #[inline(always)]
    pub fn to_float(self) -> f64 {
        match self.places {
            0 => self.units as f64,
            places => self.units as f64 / POWERS[usize::from(places) % POWERS.len()],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_what_rust_reads_wherever_the_number_stands() {
        let (mut rng, mut read) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..100_000 {
            let sign = |rng: &mut fastrand::Rng| match rng.u8(..12) {
                0 => rng.choice(*b".-+ /:e\xae\xb0\xff").unwrap(),
                1 => b'.',
                _ => rng.u8(b'0'..=b'9'),
            };
            let bytes: Vec<_> = (0..rng.usize(..26)).map(|_| sign(&mut rng)).collect();
            let start = rng.usize(..=bytes.len());
            let found = Digits::read(&bytes, start, bytes.len());
            assert_eq!(found, Digits::read(&bytes[start..], 0, bytes.len() - start), "{bytes:?}");
            if let Some(digits) = found {
                let text = str::from_utf8(&bytes[start..]).unwrap();
                assert_eq!(digits.to_float().to_bits(), text.parse::<f64>().unwrap().to_bits());
                assert_eq!(Ok(digits.units), text.replace('.', "").parse());
                read += 1;
            }
        }
        assert!(read > 20_000);
    }
}
