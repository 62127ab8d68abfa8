//! The record of what a writer has appended since its last commit, by which a later run cuts that off.
//!
//! Each write is noted in the store before it is made, so no other program's bytes are ever cut.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use crc32fast::Hasher;

use crate::extend::fs::{self, File};
use crate::stages::files::place::{directory_of, inode_number, set_aside, unless_faulty};

/// How much of a span's start tells it from other bytes, if a crash has torn it.
const SAMPLE: usize = 32;
const ENCODED: usize = 5 * 8 + SAMPLE;

/// Bytes that were to be written in one place.
#[derive(Clone, Copy)]
struct Span {
    /// How many checkpoints had passed with new bytes. It is 0 once that no longer matters.
    serial: u64,
    inode: u64,
    start: u64,
    length: u64,
    checksum: u64,
    sample: [u8; SAMPLE],
}

enum Found {
    Whole,
    Torn,
    Other,
}

impl Span {
    fn end(&self) -> u64 {
        self.start + self.length
    }

    fn absorb(&mut self, next: &Self) -> bool {
        let follows =
            (self.serial, self.inode, self.end()) == (next.serial, next.inode, next.start);
        if follows {
            let hasher = |it: &Self| Hasher::new_with_initial_len(it.checksum as u32, it.length);
            let mut both = hasher(self);
            both.combine(&hasher(next));
            let known = self.length.min(SAMPLE as u64) as usize;
            self.sample[known..].copy_from_slice(&next.sample[..SAMPLE - known]);
            (self.length, self.checksum) = (self.length + next.length, both.finalize().into());
        }
        follows
    }

    fn find_in(&self, mut file: &File) -> io::Result<Found> {
        file.seek(SeekFrom::Start(self.start))?;
        let mut sample = Vec::new();
        file.take(self.length.min(SAMPLE as u64)).read_to_end(&mut sample)?;
        // A power cut may leave zeros in place of the bytes.
        let is_ours =
            sample.iter().zip(self.sample).all(|(&found, ours)| found == ours || found == 0);
        if sample.is_empty() || !is_ours {
            return Ok(Found::Other);
        }
        file.seek(SeekFrom::Start(self.start))?;
        let found = copy_checked(file.take(self.length), io::sink())?;
        Ok(if found == (self.length, self.checksum as u32) { Found::Whole } else { Found::Torn })
    }
}

/// Gives the length and the checksum of what it has copied.
pub(super) fn copy_checked(mut from: impl Read, mut to: impl io::Write) -> io::Result<(u64, u32)> {
    let (mut buffer, mut length, mut hasher) = (vec![0; 1 << 16], 0, Hasher::new());
    loop {
        let block = crate::text::read_some(&mut from, &mut buffer)?;
        if block.is_empty() {
            return Ok((length, hasher.finalize()));
        }
        hasher.update(block);
        to.write_all(block)?;
        length += block.len() as u64;
    }
}

#[derive(Default)]
pub(in crate::stages::files) struct Journal {
    spans: Vec<Span>,
    /// That of the next write, less 1.
    passed: u64,
}

impl Journal {
    /// `state` is what [`pass`](Self::pass) gave for the last commit.
    pub fn new(note: &[u8], state: Option<u64>) -> Self {
        let span = |bytes: &[u8; ENCODED]| {
            let (numbers, sample) = bytes.split_last_chunk().expect("it ends in a sample");
            let [serial, inode, start, length, checksum] =
                std::array::from_fn(|at| u64::from_le_bytes(numbers.as_chunks().0[at]));
            Span { serial, inode, start, length, checksum, sample: *sample }
        };
        let mut spans: Vec<_> = note.as_chunks().0.iter().map(span).collect();
        // With no commit, not even what an abandoned job had committed may stay.
        spans.iter_mut().filter(|_| state.is_none()).for_each(|span| span.serial = 1);
        Self { spans, passed: state.unwrap_or(0) }
    }

    pub fn note(&self) -> Vec<u8> {
        let encode = |&Span { serial, inode, start, length, checksum, sample }: &Span| {
            [serial, inode, start, length, checksum]
                .into_iter()
                .flat_map(u64::to_le_bytes)
                .chain(sample)
        };
        self.spans.iter().flat_map(encode).collect()
    }

    /// Records bytes that are about to be written at the end of a file.
    pub fn add(&mut self, file: &fs::Metadata, bytes: &[u8]) {
        let (inode, start) = (inode_number(file), file.len());
        // What was there before the file was truncated is gone.
        self.spans.retain(|span| span.inode != inode || span.end() <= start);
        self.spans.dedup_by(|next, span| span.absorb(next));
        let sample = std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0));
        let (length, checksum) = (bytes.len() as u64, crc32fast::hash(bytes).into());
        self.spans.push(Span { serial: self.passed + 1, inode, start, length, checksum, sample });
    }

    /// For a checkpoint: gives what stands for all the writes so far.
    pub fn pass(&mut self) -> u64 {
        self.passed += u64::from(self.spans.last().is_some_and(|span| span.serial > self.passed));
        self.passed
    }

    /// The writes up to `passed` are committed. Those of a job may yet be taken back.
    pub fn commit(&mut self, passed: u64, is_a_job: bool) {
        self.spans.retain(|span| is_a_job || span.serial > passed);
        self.spans.iter_mut().filter(|it| it.serial <= passed).for_each(|span| span.serial = 0);
    }

    /// Cuts what is uncommitted off the file at `path`, and off its rotations in the same folder.
    pub fn cut(&mut self, path: &Path) -> io::Result<()> {
        let uncommitted = self.spans.extract_if(.., |span| span.serial > self.passed);
        for spans in uncommitted.collect::<Vec<_>>().chunk_by(|a, b| a.inode == b.inode) {
            cut(&find_file(path, spans[0].inode)?, spans)?;
        }
        Ok(())
    }

    /// Whether the last write that it knows of is still in the file, or in a rotation of it.
    pub fn is_intact(&self, path: &Path) -> io::Result<bool> {
        let Some(last) = self.spans.last() else { return Ok(true) };
        let found = unless_faulty(fs::metadata(find_file(path, last.inode)?))?;
        Ok(found.is_some_and(|found| found.len() >= last.end()))
    }
}

/// The file at `path`, unless another in its folder has that inode.
fn find_file(path: &Path, inode: u64) -> io::Result<PathBuf> {
    let is_it = |path: &Path| fs::metadata(path).is_ok_and(|found| inode_number(&found) == inode);
    if is_it(path) {
        return Ok(path.to_owned());
    }
    let entries = unless_faulty(fs::read_dir(directory_of(path)))?.into_iter().flatten().flatten();
    Ok(entries.map(|entry| entry.path()).find(|it| is_it(it)).unwrap_or_else(|| path.to_owned()))
}

fn cut(path: &Path, spans: &[Span]) -> io::Result<()> {
    let file = match File::options().read(true).write(true).open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    let (size, start) = (file.metadata()?.len(), spans[0].start);
    let (mut end, mut torn) = (start, None);
    for span in spans {
        match span.find_in(&file)? {
            _ if span.start != end => break,
            Found::Other => break,
            Found::Torn => torn = torn.or(Some(span.start)),
            Found::Whole => {}
        }
        end = span.end().min(size);
    }
    if end == start {
        // An earlier run may have cut them off and failed to sync, so that they could come back.
        return file.sync_all();
    } else if end < size {
        return Err(io::Error::other(format!(
            "its bytes from {start} to {end} were never committed and must be cut off, but another \
             program has added {} behind them. Move those away, or reset the state of this stage",
            size - end
        )));
    }
    // Another program's bytes could be among those that no checksum vouches for.
    torn.map_or(Ok(()), |from| set_aside(path, from))?;
    tracing::info!(bytes = size - start, "cut what was never committed off {path:?}");
    file.set_len(start).and_then(|()| file.sync_all())
}
