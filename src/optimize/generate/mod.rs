//! Turning a plan into files.

mod diagrams;
mod rust;

use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

pub use diagrams::{Dot, Json, Mermaid};
pub use rust::Rust;

use super::Plan;
use crate::config::{Error, Problem};
use crate::extend::fs;

/// Makes files of a [`Plan`]: a program, a diagram, a deployment.
pub trait Generator {
    /// Makes them in memory. [`Error::new`] says why it cannot.
    fn generate(&self, plan: &Plan) -> Result<Generated, Error>;
}

/// What a [`Generator`] has made.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Generated {
    files: Vec<(PathBuf, String)>,
    notices: Vec<String>,
}

impl Generated {
    /// No files and no notices.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a file at a relative path, in place of any that is there.
    pub fn with_file(mut self, path: impl Into<PathBuf>, text: impl Into<String>) -> Self {
        let path = path.into();
        self.files.retain(|(other, _)| *other != path);
        self.files.push((path, text.into()));
        self
    }

    /// Adds something that the user should be told.
    pub fn with_notice(mut self, notice: impl Into<String>) -> Self {
        self.notices.push(notice.into());
        self
    }

    /// Each path with its text, in the order in which they were added.
    pub fn files(&self) -> impl Iterator<Item = (&Path, &str)> {
        self.files.iter().map(|(path, text)| (path.as_path(), text.as_str()))
    }

    /// What the user should be told.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// Writes the files into a new or empty folder. It blocks meanwhile.
    ///
    /// # Errors
    ///
    /// If the folder is not empty, a path leads out of it, or writing fails. No file is then left.
    pub fn write_to(&self, folder: impl AsRef<Path>) -> Result<(), Error> {
        let folder = Path::new(".").join(folder);
        let shown = folder.strip_prefix(".").ok().filter(|path| !path.as_os_str().is_empty());
        let name = shown.unwrap_or(&folder).display();
        let failure = |error| Error::new(format_args!("cannot write to `{name}`: {error}"));
        if let Some((path, _)) = self.files().find(|(path, _)| !stays_inside(path)) {
            let path = path.display();
            return Err(Error::new(format_args!("`{path}` is not a path within `{name}`")));
        }
        match fs::read_dir(&folder).map(|mut entries| entries.next()) {
            Ok(Some(_)) => {
                let problem = Problem::new(format_args!("the folder `{name}` is not empty"));
                return Err(problem.with_help("name a new or empty one").into());
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(failure(error)),
            _ => {}
        }
        let mut made = Vec::new();
        self.write_noting(&folder, &mut made).map_err(|error| {
            for path in made.iter().rev() {
                let _ = fs::remove_file(path).or_else(|_| fs::remove_dir(path));
            }
            failure(error)
        })
    }

    fn write_noting(&self, folder: &Path, made: &mut Vec<PathBuf>) -> io::Result<()> {
        make_folder(folder, made)?;
        for (path, text) in self.files() {
            let path = folder.join(path);
            make_folder(path.parent().unwrap_or(folder), made)?;
            let mut file = fs::File::create_new(&path)?;
            made.push(path);
            file.write_all(text.as_bytes())?;
        }
        Ok(())
    }
}

fn stays_inside(path: &Path) -> bool {
    path.file_name().is_some() && path.components().all(|part| matches!(part, Component::Normal(_)))
}

fn make_folder(folder: &Path, made: &mut Vec<PathBuf>) -> io::Result<()> {
    let missing: Vec<_> = folder.ancestors().take_while(|path| !path.is_dir()).collect();
    for path in missing.into_iter().rev().filter(|path| !path.is_dir()) {
        fs::create_dir(path)?;
        made.push(path.to_owned());
    }
    Ok(())
}
