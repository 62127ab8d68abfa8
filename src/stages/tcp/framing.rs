//! Where one frame ends and the next begins.

use bytes::{Buf, BufMut, BytesMut};
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

use crate::StageResult;

const DEFAULT_LIMIT: usize = 1 << 20;

/// How a TCP stream is divided into frames, and how long one may be.
///
/// ```
/// let framing = teejoin::stages::Framing::lines().max_bytes(4_096);
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Framing {
    kind: Kind,
    max_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Lines,
    LengthPrefixed,
}

impl Framing {
    /// Each frame ends with `\n`. Reading strips that, and a `\r` before it. A last line without
    /// `\n` counts as cut short. The bytes need not be UTF-8.
    pub fn lines() -> Self {
        Self { kind: Kind::Lines, max_bytes: DEFAULT_LIMIT }
    }

    /// Each frame follows its length, which is 4 bytes, big-endian, and does not count itself.
    pub fn length_prefixed() -> Self {
        Self { kind: Kind::LengthPrefixed, max_bytes: DEFAULT_LIMIT }
    }

    /// Sets the most bytes in a frame, without its line end or length. The default is 1 MiB.
    pub fn max_bytes(self, bytes: usize) -> Self {
        Self { max_bytes: bytes, ..self }
    }

    pub(super) fn validate(&self) -> StageResult {
        match u32::try_from(self.max_bytes) {
            Ok(1..) => Ok(()),
            _ => Err(format!("`max_bytes` must be from 1 to {}", u32::MAX).into()),
        }
    }

    /// Appends a frame to `wire`, or says what is wrong with it.
    pub(super) fn encode(&self, frame: &[u8], wire: &mut BytesMut) -> Result<(), String> {
        if frame.len() > self.max_bytes {
            return Err(too_long(self.max_bytes));
        }
        // tokio-util's encoders would need text, or a copy of the frame.
        match self.kind {
            Kind::Lines if frame.contains(&b'\n') => {
                return Err("holds a newline, so it needs `Framing::length_prefixed`".into());
            }
            // Reading would take it for part of the line end.
            Kind::Lines if frame.ends_with(b"\r") => {
                return Err(
                    "ends in a carriage return, so it needs `Framing::length_prefixed`".into()
                );
            }
            Kind::Lines => {
                wire.put_slice(frame);
                wire.put_u8(b'\n');
            }
            Kind::LengthPrefixed => {
                wire.put_u32(frame.len() as u32);
                wire.put_slice(frame);
            }
        }
        Ok(())
    }

    pub(super) fn splitter(&self) -> Splitter {
        let codec = match self.kind {
            Kind::Lines => Codec::Lines { searched: 0, skips: false },
            Kind::LengthPrefixed => Codec::LengthPrefixed {
                codec: LengthDelimitedCodec::builder().max_frame_length(self.max_bytes).new_codec(),
                begun: false,
            },
        };
        Splitter { codec, max_bytes: self.max_bytes, bytes: BytesMut::new() }
    }
}

fn too_long(max_bytes: usize) -> String {
    format!("is longer than `max_bytes`, {max_bytes} bytes")
}

/// Cuts the bytes of one connection into frames.
pub(super) struct Splitter {
    codec: Codec,
    max_bytes: usize,
    pub bytes: BytesMut,
}

enum Codec {
    Lines {
        /// How many bytes are known to hold no line end.
        searched: usize,
        /// The rest of a line that was too long is still coming.
        skips: bool,
    },
    /// `begun`, because the codec takes a frame's length out of the buffer ahead of the frame.
    LengthPrefixed { codec: LengthDelimitedCodec, begun: bool },
}

impl Splitter {
    /// The next frame, or what is wrong with it. `None` asks for more bytes.
    pub fn next_frame(&mut self) -> Option<Result<Vec<u8>, String>> {
        let frame = match &mut self.codec {
            Codec::Lines { searched, skips } => loop {
                let end = self.bytes[*searched..].iter().position(|&byte| byte == b'\n');
                let Some(end) = end.map(|end| end + std::mem::take(searched)) else {
                    // One more byte may be the `\r` of the line end.
                    let is_too_long =
                        !*skips && self.bytes.len() > self.max_bytes.saturating_add(1);
                    *skips |= is_too_long;
                    if *skips {
                        self.bytes.clear();
                    }
                    *searched = self.bytes.len();
                    break is_too_long.then_some(None)?;
                };
                let line = &self.bytes[..end];
                let line = line.strip_suffix(b"\r").unwrap_or(line).to_vec();
                self.bytes.advance(end + 1);
                if !std::mem::take(skips) {
                    break Some(line);
                }
            },
            Codec::LengthPrefixed { codec, begun } => {
                *begun |= !self.bytes.is_empty();
                let frame = codec.decode(&mut self.bytes).transpose()?.ok();
                *begun = false;
                frame.map(|frame| frame.to_vec())
            }
        };
        let frame = frame.filter(|frame| frame.len() <= self.max_bytes);
        Some(frame.ok_or_else(|| too_long(self.max_bytes)))
    }

    /// Goes on under another limit.
    pub fn follow(&mut self, framing: Framing) {
        self.max_bytes = framing.max_bytes;
    }

    /// Whether the frame after a bad one can be found. A bad length may be no length at all.
    pub fn can_recover(&self) -> bool {
        matches!(self.codec, Codec::Lines { .. })
    }

    pub fn is_within_frame(&self) -> bool {
        !self.bytes.is_empty() || matches!(self.codec, Codec::LengthPrefixed { begun: true, .. })
    }
}
