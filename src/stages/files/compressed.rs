//! A destination that is gzipped. Each sync ends a member, so what has been synced can be read.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;

use super::destination::Sink;

pub(super) struct Compressed {
    file: Sink,
    /// `None` after a sync. There is one at first, since an empty file is not gzip.
    member: Option<GzEncoder<Vec<u8>>>,
}

fn member() -> GzEncoder<Vec<u8>> {
    GzEncoder::new(Vec::new(), Compression::default())
}

impl Compressed {
    pub fn new(file: Sink) -> Self {
        Self { file, member: Some(member()) }
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let member = self.member.get_or_insert_with(member);
        member.write_all(bytes)?;
        self.file.write(&std::mem::take(member.get_mut()))
    }

    pub fn sync(&mut self) -> io::Result<()> {
        if let Some(member) = self.member.take() {
            self.file.write(&member.finish()?)?;
        }
        self.file.sync()
    }

    /// Follows a sync.
    pub fn commit(mut self) -> io::Result<()> {
        std::mem::replace(&mut self.file, Sink::Stdout).commit()
    }
}

/// A run that fails must leave a file that can be appended to.
impl Drop for Compressed {
    fn drop(&mut self) {
        if let Some(Ok(end)) = self.member.take().map(GzEncoder::finish) {
            let _ = self.file.write(&end);
        }
    }
}
