//! Compressing and decompressing a byte stream in the gzip format.

use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::mem::{swap, take};

use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;

use super::recode::{Coder, Unread};
use crate::prelude::*;
use crate::stages::transform::checked;

/// The most bytes that one step takes, and the most plain bytes that it makes.
const STEP: usize = 64 * 1024;
/// Only a flush tells which bytes have left the encoder, and watermarks wait for that.
const FLUSH_EVERY: usize = 1 << 20;
const DEFAULT_LEVEL: u32 = 6;
const BEST_LEVEL: u32 = 9;

struct Compress {
    encoder: GzEncoder<Vec<u8>>,
    unflushed: usize,
    finished: bool,
}

impl Compress {
    fn output(&mut self, written: io::Result<()>) -> Result<Vec<u8>, String> {
        written.map_err(|error| format!("cannot compress: {error}"))?;
        Ok(take(self.encoder.get_mut()))
    }
}

impl Coder for Compress {
    fn step(&mut self, unread: &mut Unread) -> Result<Option<Vec<u8>>, String> {
        let written = if self.unflushed == FLUSH_EVERY {
            return self.flush().map(Some);
        } else if !unread.rest().is_empty() {
            let bytes = unread.take(STEP.min(FLUSH_EVERY - self.unflushed));
            self.unflushed += bytes.len();
            self.encoder.write_all(bytes)
        } else if unread.ended && !self.finished {
            self.finished = true;
            self.encoder.try_finish()
        } else {
            return Ok(None);
        };
        self.output(written).map(Some)
    }

    fn flush(&mut self) -> Result<Vec<u8>, String> {
        let written = if take(&mut self.unflushed) > 0 { self.encoder.flush() } else { Ok(()) };
        self.output(written)
    }

    fn holds_bytes(&self) -> bool {
        self.unflushed > 0
    }
}

/// The input as a reader that would block between chunks, and at the end of a step.
#[derive(Default)]
struct Arrived {
    unread: Unread,
    position: u64,
    step_ends: u64,
}

impl BufRead for Arrived {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let rest = self.unread.rest();
        match &rest[..rest.len().min((self.step_ends - self.position) as usize)] {
            [] if !self.unread.ended => Err(ErrorKind::WouldBlock.into()),
            // The decoder gives out nothing while its reader would block. Offering the last byte
            // on its own makes it give out what it has first.
            [most @ .., _] if !most.is_empty() => Ok(most),
            rest => Ok(rest),
        }
    }

    fn consume(&mut self, count: usize) {
        self.position += self.unread.take(count).len() as u64;
    }
}

impl Read for Arrived {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(into)?;
        self.consume(count);
        Ok(count)
    }
}

struct Decompress {
    decoder: MultiGzDecoder<Arrived>,
    scratch: Vec<u8>,
}

impl Coder for Decompress {
    fn step(&mut self, unread: &mut Unread) -> Result<Option<Vec<u8>>, String> {
        let arrived = self.decoder.get_mut();
        arrived.step_ends = arrived.position + STEP as u64;
        swap(unread, &mut arrived.unread);
        let read = self.decoder.read(&mut self.scratch);
        swap(unread, &mut self.decoder.get_mut().unread);
        let position = self.decoder.get_ref().position;
        match read {
            Ok(count) => Ok((count > 0).then(|| self.scratch[..count].to_vec())),
            Err(error) => match error.kind() {
                ErrorKind::WouldBlock => Ok((!unread.rest().is_empty()).then(Vec::new)),
                ErrorKind::UnexpectedEof => {
                    Err(format!("the gzip stream is truncated: it ends after {position} bytes"))
                }
                _ => Err(format!("the gzip stream is damaged before byte {position}: {error}")),
            },
        }
    }

    fn holds_bytes(&self) -> bool {
        false
    }
}

impl Flow<Vec<u8>> {
    /// Compresses the bytes into one gzip stream, at level 6. Needs the feature `gzip`.
    ///
    /// Emits as compressed blocks fill, and all that it holds after each 1 MiB of input, before a
    /// signal and at the end. Backpressures when its pipe of 8 chunks is full. Finishes with its
    /// input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let packed = p.iter([vec![0; 100_000]]).gzip().collect::<Vec<_>>();
    /// p.run().await?;
    /// assert!(packed.get()?.concat().len() < 1_000);
    /// # Ok(()) }
    /// ```
    pub fn gzip(self) -> Self {
        self.gzip_with(DEFAULT_LEVEL)
    }

    /// [`gzip`](Self::gzip) at a `level` from 1, the fastest, to 9, the smallest. It is named like
    /// `gzip`.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let packed = p.iter([b"tee".to_vec()]).gzip_with(1).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert!(packed.get()?.concat().starts_with(&[0x1f, 0x8b]));
    /// # Ok(()) }
    /// ```
    pub fn gzip_with(self, level: u32) -> Self {
        let check = match level {
            1..=BEST_LEVEL => Ok(()),
            _ => Err(format!("`level` must be from 1 to {BEST_LEVEL}").into()),
        };
        let encoder = GzEncoder::new(Vec::new(), Compression::new(level.min(BEST_LEVEL)));
        checked(self.recode("gzip", Compress { encoder, unflushed: 0, finished: false }), check)
    }

    /// Decompresses a gzip stream of one or more members. Needs the feature `gzip`.
    ///
    /// Emits chunks of at most 64 KiB as it decodes them, ahead of the checksum that ends each
    /// member. Backpressures when its pipe of 8 chunks is full, however far the input expands.
    /// Finishes with its input. Damaged, truncated or empty input, and other bytes after the last
    /// member, end the run under any policy.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let plain = p.iter([b"tee".to_vec(), b"join".to_vec()]).gzip().gunzip().collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(plain.get()?.concat(), b"teejoin");
    /// # Ok(()) }
    /// ```
    pub fn gunzip(self) -> Self {
        let decoder = MultiGzDecoder::new(Arrived::default());
        self.recode("gunzip", Decompress { decoder, scratch: vec![0; STEP] })
    }
}
