//! Making a new input from a corpus.

use std::ops::Range;

use fastrand::Rng;

/// What troubles any parser: endings, marks, characters of every width, and numbers at the limits.
const COMMON: &str = "\n \r \r\n \t \0 \u{feff} é ß İ ﬁ 字 🦀 e\u{301} \u{a0} \u{85} \u{2028} \u{200b} \
    \" ' \\ 0 -1 0.0 1e308 1e999 1e-320 65536 4294967296 9223372036854775807 -9223372036854775808 \
    18446744073709551615 18446744073709551616";
const MOST_BYTES: usize = 16 << 10;

pub struct Mutator {
    corpus: Vec<Vec<u8>>,
    tokens: Vec<&'static str>,
}

impl Mutator {
    /// Spaces part the `tokens`, and `·` is a space within one.
    pub fn new(corpus: impl IntoIterator<Item: Into<Vec<u8>>>, tokens: &'static str) -> Self {
        let tokens = [COMMON, tokens, "·"].into_iter().flat_map(|all| all.split(' '));
        Self {
            corpus: corpus.into_iter().map(Into::into).collect(),
            tokens: tokens.filter(|token| !token.is_empty()).collect(),
        }
    }

    /// Most have one change, so that they get past the first checks.
    pub fn input(&self, rng: &mut Rng) -> Vec<u8> {
        let mut bytes = self.sample(rng).to_vec();
        for _ in 0..[1, 1, 1, 2, 3, 6][rng.usize(..6)] {
            let (range, with) = self.change(&bytes, rng);
            bytes.splice(range, with);
            bytes.truncate(MOST_BYTES);
        }
        bytes
    }

    fn sample(&self, rng: &mut Rng) -> &[u8] {
        &self.corpus[rng.usize(..self.corpus.len())]
    }

    fn change(&self, bytes: &[u8], rng: &mut Rng) -> (Range<usize>, Vec<u8>) {
        let (part, other) = (piece(bytes, rng), self.sample(rng));
        let token = self.tokens[rng.usize(..self.tokens.len())].replace('·', " ").into_bytes();
        let (at, times) = (part.start, [2, 2, 3, 70, 300][rng.usize(..5)]);
        match rng.u8(..16) {
            0 => (at..bytes.len(), Vec::new()),
            1 if at < bytes.len() => (at..at + 1, vec![bytes[at] ^ (1 << rng.u8(..8))]),
            2 => (part, Vec::new()),
            3 => (at..at, bytes[part].repeat(times)),
            4 => (at..at, token.repeat(times)),
            5 | 6 => (part, other[piece(other, rng)].to_vec()),
            7 => (0..bytes.len(), resaved(bytes, rng)),
            8..=10 => (at..at, token),
            11 => (word(bytes, at), other[word(other, rng.usize(..=other.len()))].to_vec()),
            _ => (word(bytes, at), token),
        }
    }
}

/// A few bytes, a word or a line.
fn piece(bytes: &[u8], rng: &mut Rng) -> Range<usize> {
    let at = rng.usize(..=bytes.len());
    match rng.u8(..3) {
        0 => at..bytes.len().min(at + rng.usize(1..12)),
        1 => word(bytes, at),
        _ => {
            let line = around(bytes, at, |byte| *byte != b'\n');
            line.start..bytes.len().min(line.end + 1)
        }
    }
}

fn word(bytes: &[u8], at: usize) -> Range<usize> {
    around(bytes, at, |byte| byte.is_ascii_alphanumeric() || *byte == b'_')
}

fn around(bytes: &[u8], at: usize, belongs: fn(&u8) -> bool) -> Range<usize> {
    let before = bytes[..at].iter().rev().take_while(|byte| belongs(byte)).count();
    at - before..at + bytes[at..].iter().take_while(|byte| belongs(byte)).count()
}

/// As another program would save it.
fn resaved(bytes: &[u8], rng: &mut Rng) -> Vec<u8> {
    let lines: Vec<_> = bytes.split(|byte| *byte == b'\n').collect();
    match rng.u8(..7) {
        0 | 1 => lines.join(&b"\r\n"[..]),
        2 | 3 => lines.join(&b'\r'),
        4 | 5 => ["\u{feff}".as_bytes(), bytes].concat(),
        _ => {
            let text = format!("\u{feff}{}", String::from_utf8_lossy(bytes));
            text.encode_utf16().flat_map(u16::to_le_bytes).collect()
        }
    }
}
