//! Finding files, and undoing their compression and encoding. All of it blocks.

use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use encoding_rs::{Decoder, DecoderResult, Encoding};
use flate2::read::MultiGzDecoder;

use super::items::ItemSplitter;
use super::quote;
use super::zstd::Zstd;
use crate::text::compression::{self, binary_format, may_become_a_signature};

const BLOCK: usize = 64 * 1024;
const BOMS: [&[u8]; 3] = [b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"];
/// A file that holds itself would be unpacked for ever.
const MOST_LAYERS: usize = 4;
/// Stands for bytes that cannot be decoded. It is no UTF-8, so its line is reported, which it would
/// not be with U+FFFD.
const DAMAGE: u8 = 0xff;

type Reader = Box<dyn Read + Send>;

/// A path that exists is none.
pub(crate) fn is_a_pattern(path: &str) -> bool {
    path.contains(['*', '?', '[']) && !Path::new(path).exists()
}

/// The file at a path, or those that a pattern matches, which must be some.
pub(crate) fn expand(pattern: &str) -> Result<Vec<PathBuf>, String> {
    let paths = if is_a_pattern(pattern) { matches(pattern)? } else { vec![pattern.into()] };
    if paths.is_empty() { Err(format!("no file matches `{pattern}`")) } else { Ok(paths) }
}

/// The files that a pattern matches, with `part2` before `part10`.
pub(crate) fn matches(pattern: &str) -> Result<Vec<PathBuf>, String> {
    // As in a shell. It also leaves out the temporary files of writers.
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    #[allow(clippy::disallowed_methods, reason = "it only lists names, which are then sorted")]
    let matches = glob::glob_with(pattern, options);
    let matches = matches.map_err(|error| format!("`{pattern}` is no pattern: {}", error.msg))?;
    // A folder may be removed meanwhile.
    let matches = matches
        .filter(|it| !it.as_ref().is_err_and(|it| it.error().kind() == io::ErrorKind::NotFound));
    let mut paths: Vec<_> = matches.collect::<Result<_, _>>().map_err(|error| error.to_string())?;
    paths.retain(|path| !path.is_dir());
    alphanumeric_sort::sort_path_slice(&mut paths);
    Ok(paths)
}

/// The encoding that has this WHATWG label.
pub(crate) fn encoding_named(label: &str) -> Result<&'static Encoding, String> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        format!("{} is no encoding; try `utf-8`, `windows-1252` or `shift_jis`", quote(label))
    })
}

/// The text of one file. It is UTF-8, unless it is damaged or in an encoding that nothing names.
pub(crate) struct TextInput {
    from: Reader,
    /// `None` for UTF-8.
    decoder: Option<Decoder>,
    items: Option<ItemSplitter>,
    has_ended: bool,
    block: usize,
}

impl TextInput {
    /// A BOM overrules `encoding`.
    pub fn new(from: Reader, encoding: Option<&'static Encoding>) -> io::Result<Self> {
        let (mut start, mut from) = peek(from)?;
        for layer in 0.. {
            let Some(what) = binary_format(&start) else { break };
            let packed = Cursor::new(start).chain(from);
            (start, from) = match what {
                compression::GZIP if layer < MOST_LAYERS => {
                    peek(Box::new(MultiGzDecoder::new(packed)))?
                }
                compression::ZSTD if layer < MOST_LAYERS => peek(Box::new(Zstd::new(packed)))?,
                _ if what.contains("Parquet") => {
                    return Err(io::Error::other(format!("it is {what}. Use `read_parquet`")));
                }
                _ => {
                    let why = format!("it is {what}. Make it text, plain or in gzip or zstd");
                    return Err(io::Error::other(why));
                }
            };
        }
        let marked = Encoding::for_bom(&start);
        start.drain(..marked.map_or(0, |(_, length)| length));
        let from = Box::new(Cursor::new(start).chain(from));
        let encoding = marked.map(|(encoding, _)| encoding).or(encoding);
        let encoding = encoding.filter(|encoding| *encoding != encoding_rs::UTF_8);
        let decoder = encoding.map(Encoding::new_decoder_without_bom_handling);
        Ok(Self { from, decoder, items: None, has_ended: false, block: BLOCK })
    }

    /// Has it give each item of a JSON array as a line.
    pub fn by_items(self) -> Self {
        Self { items: Some(ItemSplitter::default()), ..self }
    }

    pub fn is_transcoded(&self) -> bool {
        self.decoder.is_some()
    }

    /// Has each read take up to so many bytes.
    pub fn widen(&mut self, bytes: usize) {
        self.block = bytes;
    }

    /// Reads once, so that a slow pipe's lines do not wait for more. Empty at the end.
    pub fn next_block(&mut self) -> io::Result<Vec<u8>> {
        loop {
            let text = self.next_text()?;
            let Some(items) = &mut self.items else { return Ok(text) };
            let lines = items.split(&text).map_err(io::Error::other)?;
            if !lines.is_empty() || text.is_empty() {
                return Ok(lines);
            }
        }
    }

    fn next_text(&mut self) -> io::Result<Vec<u8>> {
        let Some(decoder) = &mut self.decoder else { return read_once(&mut self.from, self.block) };
        let mut text = Vec::new();
        // A read may bring only part of a character.
        while text.is_empty() && !self.has_ended {
            let block = read_once(&mut self.from, self.block)?;
            self.has_ended = block.is_empty();
            text = transcode(decoder, &block);
        }
        Ok(text)
    }
}

/// An empty block is the end.
pub(crate) fn transcode(decoder: &mut Decoder, mut block: &[u8]) -> Vec<u8> {
    let (mut text, mut buffer, is_last) = (Vec::new(), [0; 4096], block.is_empty());
    loop {
        let (result, read, written) =
            decoder.decode_to_utf8_without_replacement(block, &mut buffer, is_last);
        text.extend_from_slice(&buffer[..written]);
        block = &block[read..];
        match result {
            DecoderResult::InputEmpty => return text,
            DecoderResult::OutputFull => {}
            DecoderResult::Malformed(..) => text.push(DAMAGE),
        }
    }
}

/// The first bytes: enough to tell whether they are a mark, and with no wait for more than that.
fn peek(mut from: Reader) -> io::Result<(Vec<u8>, Reader)> {
    let mut start = Vec::new();
    while may_become_a_signature(&start)
        || BOMS.iter().any(|bom| bom.len() > start.len() && bom.starts_with(&start))
    {
        let block = read_once(&mut from, BLOCK)?;
        if block.is_empty() {
            // A terminal would be asked again.
            return Ok((start, Box::new(io::empty())));
        }
        start.extend(block);
    }
    Ok((start, from))
}

fn read_once(from: &mut Reader, most: usize) -> io::Result<Vec<u8>> {
    let mut block = vec![0; most];
    let length = crate::text::read_some(from, &mut block)?.len();
    block.truncate(length);
    if length < most / 4 {
        block.shrink_to_fit();
    }
    Ok(block)
}
