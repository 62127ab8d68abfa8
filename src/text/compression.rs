//! Telling compressed and other binary files by how they begin, so that none is read as text.

pub(crate) const GZIP: &str = "compressed by gzip";
pub(crate) const ZSTD: &str = "compressed by zstd";

const SIGNATURES: [(&[u8], &str); 18] = [
    (b"\x1f\x8b", GZIP),
    (b"\x28\xb5\x2f\xfd", ZSTD),
    // The skippable frame with which pzstd begins.
    (b"\x50\x2a\x4d\x18", ZSTD),
    (b"\xfd7zXZ\0", "compressed by xz"),
    (b"\x5d\0\0", "compressed by lzma"),
    (b"LZIP\x01", "compressed by lzip"),
    (b"\x04\x22\x4d\x18", "compressed by lz4"),
    (b"\xff\x06\0\0sNaPpY", "compressed by snappy"),
    (b"\x1f\x9d", "compressed by `compress`"),
    (b"\x78\x9c", "compressed by zlib"),
    (b"\x78\xda", "compressed by zlib"),
    (b"\x78\x01", "compressed by zlib"),
    (b"PK\x03\x04", "a workbook or a ZIP archive"),
    (b"\xd0\xcf\x11\xe0", "an Excel 97 workbook"),
    (b"7z\xbc\xaf\x27\x1c", "a 7z archive"),
    (b"Rar!\x1a\x07", "a RAR archive"),
    (b"PAR1\x15", "a Parquet file"),
    (b"SQLite format 3\0", "an SQLite database"),
];

/// What a file is that begins so, if that is no text. It completes "it is".
pub(crate) fn binary_format(start: &[u8]) -> Option<&'static str> {
    match start {
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', b'&', ..]
        | [b'B', b'Z', b'h', b'1'..=b'9', 0x17, ..] => Some("compressed by bzip2"),
        _ if matches!(start.get(257..263), Some(b"ustar\0" | b"ustar ")) && start[99] == 0 => {
            Some("a tar archive")
        }
        _ => SIGNATURES.iter().find(|(first, _)| start.starts_with(first)).map(|(_, what)| *what),
    }
}

/// Whether more bytes may yet make these the beginning of a signature.
#[cfg(feature = "config")]
pub(crate) fn may_become_a_signature(start: &[u8]) -> bool {
    SIGNATURES.iter().any(|(first, _)| first.len() > start.len() && first.starts_with(start))
}
