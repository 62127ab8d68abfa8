//! Lines from bytes that are already in a pipe.

use super::format::{Format, Utf8Lines};
use super::{Line, LineOptions};
use crate::prelude::*;
use crate::stages::checkpoints;

#[derive(Stage)]
#[stage(on_validate = validate, on_finish = finish)]
struct Cut<B: AsRef<[u8]>> {
    #[input(on_bytes)]
    input: Input<B>,
    #[output]
    out: Output<StageResult<Line>>,
    options: LineOptions,
    splitter: Utf8Lines,
}

impl<B: AsRef<[u8]>> Cut<B> {
    fn validate(&mut self) -> StageResult {
        self.options.validate()
    }

    fn on_bytes(&mut self, bytes: B) -> StageResult {
        // To the splitter, no bytes are the end.
        if !bytes.as_ref().is_empty() {
            self.splitter.split(bytes.as_ref(), |line, _| self.out.emit(line));
        }
        Ok(())
    }

    fn finish(&mut self) -> StageResult {
        self.splitter.split(&[], |line, _| self.out.emit(line));
        Ok(())
    }
}

impl<B: AsRef<[u8]> + Send + 'static> Flow<B> {
    /// Cuts chunks of bytes into lines, by the rules of [`Pipeline::read_lines`].
    ///
    /// Emits when a line is complete. Backpressures while its output is full. Finishes when its
    /// input has ended, after a last line with no line feed.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let lines = p.iter(["one\r\ntw", "o"]).split_lines().map(|line| line.into_text());
    /// let lines = lines.collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(lines.get()?, ["one", "two"]);
    /// # Ok(()) }
    /// ```
    pub fn split_lines(self) -> Flow<Line> {
        self.split_lines_with(LineOptions::new())
    }

    /// Like [`split_lines`](Self::split_lines), with options.
    pub fn split_lines_with(self, options: LineOptions) -> Flow<Line> {
        let splitter = options.begin(None).reading("the bytes");
        let cut = Cut { input: Input::default(), out: Output::default(), options, splitter };
        let why = "a line can span two chunks, so a later run could begin in the middle of one";
        let lines = checkpoints::refuse(self.then("cut_lines", cut), why);
        // Each bad line is an error of its own, for the error policy to judge.
        lines.step("split_lines", |line| line.map(Some))
    }
}
