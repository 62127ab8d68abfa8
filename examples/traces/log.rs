//! A log's folder: its `.dat` files, and the `kieker.map` that says what each `$N` stands for.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::ensure;

use crate::damage::{Damage, Problem};
use crate::lines::{Line, Lines, cannot_read};
use crate::record::Kind;

/// The kind of record behind each `$N`.
pub type Kinds = HashMap<String, Kind>;

pub struct Log {
    /// In name order, which is the order they were written in.
    pub files: Vec<PathBuf>,
    pub kinds: Kinds,
}

impl Log {
    /// Writes the map's damaged lines to `err`.
    pub fn open(folder: &Path, err: &mut impl Write) -> anyhow::Result<Self> {
        let files = data_files(folder).map_err(cannot_read(folder))?;
        let kinds = read_map(&folder.join("kieker.map"), err)?;
        ensure!(!files.is_empty(), "{} has no .dat files", folder.display());
        Ok(Self { files, kinds })
    }
}

fn data_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "dat") && !path.is_dir() {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

fn read_map(path: &Path, err: &mut impl Write) -> anyhow::Result<Kinds> {
    let mut kinds = Kinds::new();
    for line in Lines::open(path)? {
        let Line { place, text } = line?;
        if let Err(problem) = text.and_then(|text| add_mapping(&mut kinds, &text)) {
            writeln!(err, "{}", Damage { place, problem })?;
        }
    }
    ensure!(!kinds.is_empty(), "{} names no record class", path.display());
    Ok(kinds)
}

fn add_mapping(kinds: &mut Kinds, text: &str) -> Result<(), Problem> {
    let (key, class) = text.split_once('=').ok_or(Problem::NotAMapping)?;
    let (key, class) = (key.trim(), class.trim());
    let is_key = key.strip_prefix('$').is_some_and(|number| number.parse::<u32>().is_ok());
    let is_class = class.chars().all(|c| c.is_alphanumeric() || "._$".contains(c));
    if !is_key || !is_class || class.is_empty() {
        return Err(Problem::NotAMapping);
    }
    if kinds.contains_key(key) {
        return Err(Problem::Duplicate(key.to_owned()));
    }
    kinds.insert(key.to_owned(), Kind::of_class(class));
    Ok(())
}
