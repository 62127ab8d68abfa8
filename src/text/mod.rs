//! What every reader and writer of text shares.

pub(crate) mod bom;
pub(crate) mod compression;
#[cfg(feature = "config")]
pub(crate) mod printable;
pub(crate) mod splitter;

use std::io::{self, Read};

/// Reads once, so that a slow pipe's bytes do not wait for more. Empty at the end.
pub(crate) fn read_some<'a>(from: &mut impl Read, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    loop {
        match from.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result.map(|length| &buffer[..length]),
        }
    }
}
