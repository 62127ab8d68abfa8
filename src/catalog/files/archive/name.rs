//! The names of a writer's files, within the folder that its path begins with.

use std::io;
use std::path::{Path, PathBuf, is_separator};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::catalog::common::template::{Escaping, Template};
use crate::data::formats::quote;
use crate::extend::{fs, stable_hash, system_time};
use crate::record::Record;
use crate::record::time::to_utc;
use crate::stages::files::place::{Place, directory_of};

/// Leaves room for a time, within the 255 bytes that file systems allow.
const LONGEST_NAME: usize = 230;

/// As Hive, Spark and DuckDB have it.
const ESCAPING: Escaping = Escaping {
    keeps: |c| c.is_alphanumeric() || "-_.,+@ ".contains(c),
    null: Some("__HIVE_DEFAULT_PARTITION__"),
};

pub(super) struct Namer {
    /// As it is written.
    pub path: String,
    template: Template,
    /// The length of the folder that it begins with.
    root: usize,
    filled: String,
    last_time: SystemTime,
}

impl Namer {
    pub fn new(path: &str, template: Template) -> Result<Self, &'static str> {
        let root = template.start().rfind(is_separator).map_or(0, |at| at + 1);
        let inner = path.split_once('{').map_or("", |(_, rest)| rest).split(is_separator).skip(1);
        if path.is_empty() || path == "-" || path.ends_with(is_separator) {
            return Err("`path` must name a file");
        } else if inner.into_iter().any(|name| ["", ".", ".."].contains(&name)) {
            return Err("behind a field, `path` cannot have an empty name, `.` or `..`");
        }
        Ok(Self {
            path: path.to_owned(),
            template,
            root,
            filled: String::new(),
            last_time: UNIX_EPOCH,
        })
    }

    pub fn is_fixed(&self) -> bool {
        self.template.is_fixed()
    }

    /// Gives a job that makes the folder, and finds its real path. With a path that has no fields it
    /// also gives the file's name there, behind any link.
    pub fn locate(&self) -> impl FnOnce() -> io::Result<(PathBuf, Option<String>)> + use<> {
        let (start, is_fixed) = (self.template.start().to_owned(), self.is_fixed());
        let root = Path::new(".").join(&start[..self.root]);
        move || {
            fs::create_dir_all(&root)?;
            if !is_fixed {
                return Ok((root.canonicalize()?, None));
            }
            let Place::File(file) = Place::of(start.as_ref())? else {
                return Err(io::Error::other("it is no regular file"));
            };
            let name = file.file_name().unwrap_or_default().to_string_lossy().into_owned();
            Ok((directory_of(&file).to_owned(), Some(name)))
        }
    }

    /// The same for any way of writing the folder.
    pub fn digest(&self) -> u64 {
        let root = self.template.start()[..self.root].replace('{', "{{").replace('}', "}}");
        stable_hash(self.path.get(root.len()..).unwrap_or_default())
    }

    pub fn name_for(&mut self, record: &Record) -> Result<&str, String> {
        self.filled.clear();
        self.template.fill(record, ESCAPING, &mut self.filled)?;
        Ok(&self.filled[self.root..])
    }

    /// A name for a new file that is added: with the time before its extension, so that names are
    /// in order and never come twice.
    pub fn dated(&mut self, name: &str) -> String {
        self.last_time = system_time().max(self.last_time + Duration::from_millis(1));
        let time = to_utc(self.last_time).unwrap_or_default();
        let time = time.strftime("%Y%m%dT%H%M%S%3fZ");
        // A dot of a field's is no part of the extension.
        let last = self.path.rsplit(|c| is_separator(c) || c == '}').next().unwrap_or_default();
        let kept = last.strip_suffix(".gz").unwrap_or(last).rfind('.').or(last.rfind('.'));
        let extension = kept.map(|at| &last[at..]).filter(|it| name.ends_with(it)).unwrap_or("");
        format!("{}-{time}{extension}", &name[..name.len() - extension.len()])
    }
}

/// Refuses a name that would be hidden or leave its folder, as an empty field can make it.
pub(super) fn check(name: &str, path: &str) -> Result<(), String> {
    let means_to_hide =
        path.split(is_separator).any(|it| it.starts_with('.') && it != "." && it != "..");
    for part in name.split(is_separator) {
        if part.len() > LONGEST_NAME {
            return Err(format!(
                "its file would have a name of over {LONGEST_NAME} bytes: {}",
                quote(part)
            ));
        } else if ["", ".", ".."].contains(&part) || (part.starts_with('.') && !means_to_hide) {
            return Err(format!(
                "a field of its path is empty, so its file would be {}. Put a name before the \
                 field, as in `k={{k}}`",
                quote(name)
            ));
        }
    }
    Ok(())
}
