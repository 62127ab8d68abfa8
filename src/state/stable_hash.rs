//! The hash that decides where a key goes. Saved state depends on that, so it must never change.

use std::hash::{Hash, Hasher};

use siphasher::sip::SipHasher13;

/// The same on every machine and in every release.
pub fn stable_hash(key: impl Hash) -> u64 {
    let mut hasher = Portable(SipHasher13::new());
    key.hash(&mut hasher);
    hasher.finish()
}

/// Takes integers as a 64-bit little-endian machine has them, whichever this is.
struct Portable(SipHasher13);

macro_rules! little_endian {
    ($($method:ident($own:ty as $wide:ty)),+) => {$(
        #[inline]
        fn $method(&mut self, int: $own) {
            self.write(&(int as $wide).to_le_bytes());
        }
    )+};
}

impl Hasher for Portable {
    fn finish(&self) -> u64 {
        self.0.finish()
    }

    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.write(bytes);
    }

    little_endian! {
        write_u16(u16 as u16), write_u32(u32 as u32), write_u64(u64 as u64),
        write_u128(u128 as u128), write_usize(usize as u64), write_isize(isize as i64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The standard library does not promise these bytes.
    #[test]
    fn the_usual_keys_feed_the_hasher_the_bytes_that_saved_state_was_placed_by() {
        let key = ("ab", -2_i16, Some('c'), vec![true], 7_usize);
        let wide = |int: u64| int.to_le_bytes();
        let bytes = [&b"ab\xff\xfe\xff"[..], &wide(1), b"c\0\0\0", &wide(1), b"\x01", &wide(7)];
        assert_eq!(stable_hash(key), SipHasher13::new().hash(&bytes.concat()));
    }
}
