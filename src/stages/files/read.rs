//! Reading whole files, as lines or as bytes.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::blocks::{self, Blocks, Next};
use super::format::{Chunks, Format};
use super::outputs::RunFiles;
use super::{BLOCK, BLOCKS_IN_PIPE, Line, LineOptions, cannot, not_empty};
use crate::Hold;
use crate::extend::fs::File;
use crate::prelude::*;
use crate::stages::all_of;
use crate::text::read_some;

struct FileBlocks<F: Format> {
    path: Arc<Path>,
    file: Option<File>,
    buffer: Vec<u8>,
    state: F::State,
    /// Decides whether a file that cannot be read may be skipped.
    failure: fn(io::Error) -> StageError,
    /// For a path that came in a flow, and has yet to be held against the run's outputs.
    files: Option<Arc<RunFiles>>,
}

impl<F: Format> FileBlocks<F> {
    fn new(path: &Path, format: &F, failure: fn(io::Error) -> StageError) -> Self {
        let path = Arc::<Path>::from(path);
        let state = format.begin(Some(Arc::clone(&path)));
        Self { path, file: None, buffer: vec![0; BLOCK], state, failure, files: None }
    }

    fn try_read(&mut self, items: &mut Vec<StageResult<F::Item>>) -> io::Result<Next> {
        self.files.take().map_or(Ok(()), |files| files.check_input(&self.path))?;
        let mut file = self.file.take().map_or_else(|| File::open(&self.path), Ok)?;
        let block = read_some(&mut file, &mut self.buffer)?;
        F::cut(&mut self.state, block, items);
        self.file = (!block.is_empty()).then_some(file);
        Ok(if block.is_empty() { Next::End } else { Next::Now })
    }
}

impl<F: Format> Blocks for FileBlocks<F> {
    type Item = StageResult<F::Item>;

    fn open(&mut self, files: &RunFiles) -> io::Result<()> {
        blocks::check_input(files, &self.path)
    }

    fn read(&mut self, items: &mut Vec<Self::Item>) -> Next {
        self.try_read(items).unwrap_or_else(|error| {
            items.push(Err((self.failure)(cannot("read", self.path.display(), error))));
            Next::End
        })
    }
}

#[derive(Stage)]
#[stage(on_validate = validate)]
#[stage(checkpoints = holds)]
struct ReadEach<P: AsRef<Path>, T: Send + 'static, F: Format<Item = T>> {
    #[input(on_path)]
    paths: Input<P>,
    /// The input is paused until this has gone.
    #[feed(on_content, on_end = on_file_read, inner)]
    content: Feed<StageResult<T>>,
    #[output]
    out: Output<T>,
    #[context]
    cx: StageContext,
    reading: Option<Hold>,
    format: F,
}

impl<P: AsRef<Path>, T: Send + 'static, F: Format<Item = T>> ReadEach<P, T, F> {
    fn new(format: F) -> Self {
        let (paths, content, out, cx, reading) = Default::default();
        Self { paths, content, out, cx, reading, format }
    }

    fn validate(&mut self) -> StageResult {
        self.format.validate()
    }

    fn on_path(&mut self, path: P) -> StageResult {
        let file = FileBlocks::new(path.as_ref(), &self.format, StageError::from);
        let file = FileBlocks { files: Some(self.cx.resource()), ..file };
        self.content = blocks::feed(&self.cx, file).counted_by(|item| item.is_ok().into());
        self.reading = Some(self.cx.hold());
        self.paths.pause();
        Ok(())
    }

    fn on_content(&mut self, item: StageResult<T>) -> StageResult {
        self.out.emit(item?);
        Ok(())
    }

    fn on_file_read(&mut self) -> StageResult {
        self.reading = None;
        self.paths.resume();
        Ok(())
    }
}

impl Pipeline {
    /// Adds a source of the lines of a UTF-8 file.
    ///
    /// A line ends at LF, CRLF or the end of the file, and a BOM is dropped. A line that is over
    /// 1 MiB or not UTF-8 is one error, with the file and the line's number, and under
    /// [`OnError::Skip`] reading goes on. A file that cannot be read fails the run under any
    /// policy.
    ///
    /// Emits while there is room, and reads up to two blocks of 64 KiB ahead of a full pipe.
    /// Finishes at the end of the file, or at shutdown.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let dir = tempfile::tempdir()?; let path = dir.path().join("notes.txt");
    /// std::fs::write(&path, "tee\r\njoin")?;
    /// let p = Pipeline::new();
    /// let lines = p.read_lines(&path).map(|line| format!("{} {line}", line.number()));
    /// let lines = lines.collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(lines.get()?, ["1 tee", "2 join"]);
    /// # Ok(()) }
    /// ```
    pub fn read_lines(&self, path: impl AsRef<Path>) -> Flow<Line> {
        self.read_lines_with(path, LineOptions::new())
    }

    /// [`read_lines`](Self::read_lines) with options. It is named like `read_lines`.
    pub fn read_lines_with(&self, path: impl AsRef<Path>, options: LineOptions) -> Flow<Line> {
        let file = FileBlocks::new(path.as_ref(), &options, StageError::fatal);
        let settings = all_of([not_empty(path.as_ref()), options.validate()]);
        blocks::source(self, "read_lines", settings, file)
    }

    /// Adds a source of a file's bytes, in chunks of up to 64 KiB. Its pipe holds 16 chunks.
    ///
    /// Emits while there is room, and never an empty chunk. Finishes at the end of the file, or at
    /// shutdown. A file that cannot be read fails the run under any policy.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let dir = tempfile::tempdir()?; let path = dir.path().join("zeros");
    /// std::fs::write(&path, [0; 100_000])?;
    /// let p = Pipeline::new();
    /// let size = p.read_bytes(&path).fold(0, |size, chunk| size + chunk.len());
    /// p.run().await?;
    /// assert_eq!(size.get()?, 100_000);
    /// # Ok(()) }
    /// ```
    pub fn read_bytes(&self, path: impl AsRef<Path>) -> Flow<Vec<u8>> {
        let file = FileBlocks::new(path.as_ref(), &Chunks, StageError::fatal);
        blocks::source(self, "read_bytes", not_empty(path.as_ref()), file).capacity(BLOCKS_IN_PIPE)
    }
}

impl<P: AsRef<Path> + Send + 'static> Flow<P> {
    /// Turns each path into the lines of its file, read as by [`Pipeline::read_lines`]. A file that
    /// cannot be read is one error, which can be skipped.
    ///
    /// Emits while there is room. Takes no further path or signal until the file is done. Finishes
    /// with its input, so at shutdown it still reads the files in its pipe.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let temp = tempfile::tempdir()?; let dir = temp.path();
    /// std::fs::write(dir.join("a.log"), "1\n2")?;
    /// std::fs::write(dir.join("b.log"), "3\n")?;
    /// let p = Pipeline::new();
    /// let lines = p.read_dir(dir).read_lines().count();
    /// p.run().await?;
    /// assert_eq!(lines.get()?, 3);
    /// # Ok(()) }
    /// ```
    pub fn read_lines(self) -> Flow<Line> {
        self.read_lines_with(LineOptions::new())
    }

    /// [`read_lines`](Self::read_lines) with options. It is named like `read_lines`.
    pub fn read_lines_with(self, options: LineOptions) -> Flow<Line> {
        self.then("read_lines", ReadEach::new(options))
    }

    /// Turns each path into the bytes of its file, read as by [`Pipeline::read_bytes`]. A chunk
    /// never spans two files.
    ///
    /// Emits, backpressures, fails and finishes as [`read_lines`](Self::read_lines) does.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let dir = tempfile::tempdir()?; let path = dir.path().join("part");
    /// std::fs::write(&path, "ab")?;
    /// let p = Pipeline::new();
    /// let twice = p.iter([path.clone(), path]).read_bytes().flatten().collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(twice.get()?, b"abab");
    /// # Ok(()) }
    /// ```
    pub fn read_bytes(self) -> Flow<Vec<u8>> {
        self.then("read_bytes", ReadEach::new(Chunks)).capacity(BLOCKS_IN_PIPE)
    }
}
