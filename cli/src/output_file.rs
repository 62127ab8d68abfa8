//! A file that a command writes, beside those of the pipeline.

use std::path::Path;

use teejoin::config::Checked;

use crate::failure::Failure;

pub struct OutputFile<'a>(&'a Path);

impl<'a> OutputFile<'a> {
    /// Refuses a path that the pipeline uses, or that can be no file, before the work is done.
    pub fn check(path: &'a Path, pipeline: &Checked) -> Result<Self, Failure> {
        pipeline.check_output(path)?;
        let refuse =
            |why| Failure::refused(format_args!("cannot write `{}`: {why}", path.display()));
        if path.is_dir() {
            return Err(refuse("it is a folder"));
        }
        if !Path::new(".").join(path).parent().is_some_and(Path::is_dir) {
            return Err(refuse("its folder is not there"));
        }
        Ok(Self(path))
    }

    pub fn write(&self, text: &str) -> Result<(), Failure> {
        let path = self.0.display();
        std::fs::write(self.0, text)
            .map_err(|error| Failure::failed(format_args!("cannot write `{path}`: {error}")))
    }
}
