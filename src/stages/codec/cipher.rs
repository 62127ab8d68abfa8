//! Authenticated encryption of a byte stream: XChaCha20-Poly1305 in the STREAM construction.
//!
//! The format, which `docs/contributing/formats.md` lays out, is a header and then segments.
//! A segment's nonce holds its number and whether it is the last, and the header is its associated
//! data. So nothing can be changed, moved, repeated or cut off unnoticed.

use std::mem::take;

use aead_stream::{NewStream, Nonce, StreamBE32, StreamPrimitive};
use chacha20poly1305::aead::Generate;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};

use super::recode::{Coder, Unread};
use crate::prelude::*;

const MAGIC: &[u8] = b"teejoin";
const VERSION: u8 = 1;
const NONCE: usize = 19;
const HEADER: usize = MAGIC.len() + 1 + NONCE;
/// A segment begins with the length of its plaintext, and [`LAST`].
const PREFIX: usize = 4;
const LAST: u32 = 1 << 31;
const LONGEST_SEGMENT: usize = 64 * 1024;
const TAG: usize = 16;

type Stream = StreamBE32<XChaCha20Poly1305>;

/// One stream, from its header on.
struct Segments {
    stream: Stream,
    header: Vec<u8>,
    count: u32,
}

impl Segments {
    fn new(cipher: &XChaCha20Poly1305, nonce: [u8; NONCE]) -> Self {
        let header = [MAGIC, &[VERSION], &nonce].concat();
        let nonce = Nonce::<XChaCha20Poly1305, Stream>::from(nonce);
        Self { stream: Stream::from_aead(cipher.clone(), &nonce), header, count: 0 }
    }

    fn next_number(&mut self) -> Result<u32, String> {
        let number = self.count;
        self.count = number.checked_add(1).ok_or("the encrypted stream has too many segments")?;
        Ok(number)
    }
}

struct Encrypt {
    cipher: XChaCha20Poly1305,
    segments: Option<Segments>,
    plain: Vec<u8>,
    finished: bool,
}

impl Encrypt {
    fn seal(&mut self, last: bool) -> Result<Vec<u8>, String> {
        let mut sealed = Vec::with_capacity(HEADER + PREFIX + self.plain.len() + TAG);
        let segments = match &mut self.segments {
            Some(segments) => segments,
            unstarted => {
                let nonce = <[u8; NONCE]>::try_generate()
                    .map_err(|error| format!("the system gave no random nonce: {error}"))?;
                let segments = unstarted.insert(Segments::new(&self.cipher, nonce));
                sealed.extend(&segments.header);
                segments
            }
        };
        sealed.extend((self.plain.len() as u32 | if last { LAST } else { 0 }).to_be_bytes());
        let number = segments.next_number()?;
        let done =
            segments.stream.encrypt_in_place(number, last, &segments.header, &mut self.plain);
        done.map_err(|_| format!("cannot encrypt segment {number}"))?;
        sealed.append(&mut self.plain);
        Ok(sealed)
    }
}

impl Coder for Encrypt {
    fn step(&mut self, unread: &mut Unread) -> Result<Option<Vec<u8>>, String> {
        self.plain.extend(unread.take(LONGEST_SEGMENT - self.plain.len()));
        if self.plain.len() == LONGEST_SEGMENT {
            self.seal(false).map(Some)
        } else if unread.ended && !self.finished {
            self.finished = true;
            self.seal(true).map(Some)
        } else {
            Ok(None)
        }
    }

    fn flush(&mut self) -> Result<Vec<u8>, String> {
        if self.holds_bytes() { self.seal(false) } else { Ok(Vec::new()) }
    }

    fn holds_bytes(&self) -> bool {
        !self.plain.is_empty()
    }
}

#[derive(Clone, Copy)]
enum Expect {
    Header,
    Prefix,
    Segment { length: usize, last: bool },
    End,
}

struct Decrypt {
    cipher: XChaCha20Poly1305,
    segments: Option<Segments>,
    expect: Expect,
    /// What has come of the expected part, and where in the stream that begins.
    part: Vec<u8>,
    position: u64,
}

/// Checks as much of a header as has come, so that short input of another kind is not "truncated".
fn check_header(start: &[u8]) -> Result<(), String> {
    if start.iter().zip(MAGIC).any(|(byte, magic)| byte != magic) {
        return Err("the input does not begin with the header that `encrypt` writes".into());
    }
    match start.get(MAGIC.len()) {
        None | Some(&VERSION) => Ok(()),
        Some(version) => Err(format!(
            "the encrypted stream has format version {version}, and only {VERSION} is known"
        )),
    }
}

impl Decrypt {
    fn read_prefix(&self, prefix: &[u8]) -> Result<Expect, String> {
        let prefix = prefix.iter().fold(0, |prefix, &byte| prefix << 8 | u32::from(byte));
        let (length, last) = ((prefix & !LAST) as usize, prefix & LAST != 0);
        if length > LONGEST_SEGMENT {
            return Err(format!(
                "the encrypted stream is damaged at byte {}: no segment has {length} bytes",
                self.position
            ));
        }
        Ok(Expect::Segment { length, last })
    }

    fn open(&mut self, mut bytes: Vec<u8>, last: bool) -> Result<Vec<u8>, String> {
        let segments = self.segments.as_mut().ok_or("the encrypted stream has no header")?;
        let number = segments.next_number()?;
        if segments.stream.decrypt_in_place(number, last, &segments.header, &mut bytes).is_ok() {
            return Ok(bytes);
        }
        // A key that has opened one segment is the right one.
        let key = if number == 0 { "the key is wrong, or " } else { "" };
        Err(format!(
            "cannot decrypt the segment at byte {}: {key}the stream is damaged or out of order",
            self.position - PREFIX as u64
        ))
    }
}

impl Coder for Decrypt {
    fn step(&mut self, unread: &mut Unread) -> Result<Option<Vec<u8>>, String> {
        let size = match self.expect {
            Expect::Header => HEADER,
            Expect::Prefix => PREFIX,
            Expect::Segment { length, .. } => length + TAG,
            Expect::End if unread.rest().is_empty() => return Ok(None),
            Expect::End => {
                let end = self.position;
                return Err(format!("the encrypted stream ends at byte {end}, but more follows"));
            }
        };
        self.part.extend(unread.take(size - self.part.len()));
        if let Expect::Header = self.expect {
            check_header(&self.part)?;
        }
        if self.part.len() < size {
            if unread.ended {
                let end = self.position + self.part.len() as u64;
                return Err(format!(
                    "the encrypted stream is truncated: it ends after {end} bytes"
                ));
            }
            return Ok(None);
        }
        let (part, mut plain) = (take(&mut self.part), Vec::new());
        self.expect = match self.expect {
            Expect::Header => {
                self.segments = part.last_chunk().map(|nonce| Segments::new(&self.cipher, *nonce));
                Expect::Prefix
            }
            Expect::Segment { last, .. } => {
                plain = self.open(part, last)?;
                if last { Expect::End } else { Expect::Prefix }
            }
            Expect::Prefix | Expect::End => self.read_prefix(&part)?,
        };
        self.position += size as u64;
        Ok(Some(plain))
    }

    fn holds_bytes(&self) -> bool {
        !self.part.is_empty() || matches!(self.expect, Expect::Segment { .. })
    }
}

impl Flow<Vec<u8>> {
    /// Encrypts and authenticates the bytes with XChaCha20-Poly1305. Needs the feature `crypto`.
    ///
    /// `key` must be 32 random bytes, not a password. Each stream gets a random nonce, so one key
    /// serves any number of them.
    ///
    /// Emits a segment for each 64 KiB, and all that it holds before a signal and at the end.
    /// Backpressures when its pipe of 8 chunks is full. Finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// # let key = [7; 32];
    /// let p = Pipeline::new();
    /// let sealed = p.iter([b"tee".to_vec()]).encrypt(&key).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(sealed.get()?.concat().len(), 27 + 20 + 3);
    /// # Ok(()) }
    /// ```
    pub fn encrypt(self, key: &[u8; 32]) -> Self {
        let cipher = XChaCha20Poly1305::new(key.into());
        let (segments, plain, finished) = Default::default();
        self.recode("encrypt", Encrypt { cipher, segments, plain, finished })
    }

    /// Decrypts what [`encrypt`](Self::encrypt) wrote, however it is cut into chunks. Needs the
    /// feature `crypto`.
    ///
    /// Emits each segment, of at most 64 KiB, once it has proved authentic. Only the run's success
    /// shows that none is missing at the end. Backpressures when its pipe of 8 chunks is full.
    /// Finishes with its input. A wrong key, or a damaged, reordered, truncated or extended stream,
    /// ends the run under any policy.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// # let key = [7; 32];
    /// let p = Pipeline::new();
    /// let plain = p.iter([b"tee".to_vec()]).encrypt(&key).decrypt(&key).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(plain.get()?.concat(), b"tee");
    /// # Ok(()) }
    /// ```
    pub fn decrypt(self, key: &[u8; 32]) -> Self {
        let cipher = XChaCha20Poly1305::new(key.into());
        let (segments, part, position) = Default::default();
        self.recode("decrypt", Decrypt { cipher, segments, expect: Expect::Header, part, position })
    }
}
