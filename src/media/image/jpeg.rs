//! Telling a whole JPEG file from a part of one, which the decoder would fill up with grey.

const MARKER: u8 = 0xff;
const END: u8 = 0xd9;

/// Whether the markers lead to the one that ends the image. Anything may follow that.
pub(super) fn is_whole(mut rest: &[u8]) -> bool {
    while let Some(at) = rest.iter().position(|&byte| byte == MARKER) {
        rest = &rest[at + 1..];
        let skipped = match *rest {
            [END, ..] => return true,
            // An escaped byte, padding, and the markers that stand alone.
            [0 | 1 | 0xd0..=0xd8 | MARKER, ..] => 0,
            // A segment may hold a thumbnail, which has an end of its own.
            [_, high, low, ..] => 1 + usize::from(u16::from_be_bytes([high, low])),
            _ => return false,
        };
        rest = rest.get(skipped..).unwrap_or_default();
    }
    false
}
