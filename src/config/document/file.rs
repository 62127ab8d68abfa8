//! A pipeline file as a document.

use std::collections::BTreeSet;
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::yaml::{self, Node, Scope, Source};
use crate::config::{Error, LoadOptions, Problem};
use crate::record::{Names, Record, Value};

const FORMAT: u64 = 1;
const MOST_BYTES: usize = 4 << 20;

/// The YAML of a pipeline. It displays as that text.
///
/// Changes keep its comments and its `${VAR}`s. It need not be a valid pipeline until a
/// [`Registry`](crate::config::Registry) is given it.
///
/// ```
/// use teejoin::config::PipelineFile;
///
/// let mut file = PipelineFile::parse("limits.yaml", "version: 1 # of the format\n")?;
/// file.set(&["settings", "capacity"], 64)?;
/// assert_eq!(file.to_string(), "version: 1 # of the format\nsettings:\n  capacity: 64\n");
/// # Ok::<(), teejoin::config::Error>(())
/// ```
#[derive(Clone)]
pub struct PipelineFile {
    pub(crate) root: Node,
    pub(crate) scope: Scope,
    pub(crate) path: Option<PathBuf>,
    pub(crate) load_options: LoadOptions,
    pub(crate) has_crlf: bool,
}

impl PipelineFile {
    /// A file with no stages.
    pub fn new() -> Self {
        Self::parse("pipeline", "version: 1\nstages: {}\n").expect("it is valid YAML")
    }

    /// Reads a file of up to 4 MiB, in UTF-8 or with a BOM, and refuses one of a later
    /// `version`. It blocks meanwhile.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let opened = crate::extend::fs::File::open(path);
        Self::of_bytes(path.display().to_string(), opened).map(|file| file.with_path(path))
    }

    /// The same from `reader`. Errors call it `name`.
    pub fn read_from(name: impl Into<String>, reader: impl Read) -> Result<Self, Error> {
        Self::of_bytes(name.into(), Ok(reader))
    }

    fn of_bytes(name: String, reader: std::io::Result<impl Read>) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        let read = reader.and_then(|it| it.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes));
        read.map_err(|error| Problem::new(format_args!("cannot read `{name}`: {error}")))?;
        check_size(&name, bytes.len())?;
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            let line = text.split('\u{fffd}').next().unwrap_or_default().matches('\n').count() + 1;
            return Err(Problem::new(format_args!("`{name}` is not UTF-8, at line {line}"))
                .with_help("save it as UTF-8")
                .into());
        }
        let file = Self::parse(name, &text)?;
        // Already here, so that no tool misreads or edits a format that it does not know.
        if let Some(node) = file.root.get("version")
            && let Ok(version) = file.scope.read(node)
        {
            check_version(version, node)?;
        }
        Ok(file)
    }

    /// Parses `text`. Errors call it `name`.
    pub fn parse(name: impl Into<String>, text: &str) -> Result<Self, Error> {
        let name = name.into();
        check_size(&name, text.len())?;
        let source =
            Source { name, text: text.trim_start_matches('\u{feff}').replace("\r\n", "\n") };
        let root = yaml::parse(&Arc::new(source))?;
        root.entries()?;
        Ok(Self {
            root,
            scope: Scope::default(),
            path: None,
            load_options: LoadOptions::new(),
            has_crlf: text.contains("\r\n"),
        })
    }

    /// Gives `${name}` a value, ahead of the environment's. It is not saved.
    #[must_use]
    pub fn with_var(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.scope.given).insert(name.into(), value.into());
        self
    }

    /// Says where it is kept, so that no stage may write over it. [`read`](Self::read) does so.
    #[must_use]
    pub fn with_path(self, path: impl Into<PathBuf>) -> Self {
        Self { path: Some(path.into()), ..self }
    }

    /// Has it checked, loaded and applied in this way. That is not saved.
    #[must_use]
    pub fn with_load_options(self, load_options: LoadOptions) -> Self {
        Self { load_options, ..self }
    }

    /// The variables that it names and has not been given, with what the environment has for them.
    pub fn environment(&self) -> Vec<(String, Option<String>)> {
        let uses = self.root.span.source.text.split("${").skip(1);
        let names: BTreeSet<_> = uses
            .filter_map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next())
            .filter(|name| !name.is_empty() && !self.scope.given.contains_key(*name))
            .collect();
        names.into_iter().map(|name| (name.to_owned(), std::env::var(name).ok())).collect()
    }

    /// Gives it its [`environment`](Self::environment), and hides the rest. So whoever changes the
    /// file later cannot read any other variable of this process.
    #[must_use]
    pub fn sealed(mut self) -> Self {
        let known = self.environment().into_iter().filter_map(|(name, value)| Some((name, value?)));
        Arc::make_mut(&mut self.scope.given).extend(known);
        self.scope.is_sealed = true;
        self
    }

    fn find(&self, path: &[&str]) -> Option<&Node> {
        path.iter().try_fold(&self.root, |node, key| node.get(key))
    }

    /// The value under these keys as it is written, with nothing filled in.
    pub fn get(&self, path: &[&str]) -> Option<Value> {
        self.find(path).map(Node::to_value)
    }

    /// The value under these keys as a `T`, with its variables filled in.
    pub fn get_as<T: DeserializeOwned>(&self, path: &[&str]) -> Result<Option<T>, Error> {
        Ok(self.find(path).map(|node| self.scope.read(node)).transpose()?)
    }

    /// Sets the value under these keys, such as `["stages", "busy", "when"]`, and makes the maps on
    /// the way. Only if it changes an anchor is the whole file written anew, without its comments.
    pub fn set(&mut self, path: &[&str], value: impl Serialize) -> Result<(), Error> {
        let value = serde_json::to_string(&value).and_then(|json| serde_json::from_str(&json));
        let value = value.map_err(|error| {
            Problem::new(format_args!("cannot set `{}`: {error}", path.join(".")))
        })?;
        self.change(path, Some(value))
    }

    /// Removes the value under these keys, if there is one.
    pub fn remove(&mut self, path: &[&str]) -> Result<(), Error> {
        if self.find(path).is_some() { self.change(path, None) } else { Ok(()) }
    }

    /// Gives the last of these keys another name, and changes nothing that refers to it.
    pub fn rename(&mut self, path: &[&str], name: &str) -> Result<(), Error> {
        let refuse = |why| Problem::new(format_args!("cannot rename `{}`: {why}", path.join(".")));
        let found = path.split_last().and_then(|(key, outer)| {
            let entries = self.find(outer)?.entries().ok()?;
            Some((outer, entries, entries.iter().find(|entry| *entry.key == **key)?))
        });
        let (outer, entries, entry) = found.ok_or_else(|| refuse("it is not there"))?;
        let keys = entries.iter().map(|it| if it.key == entry.key { name } else { &*it.key });
        let names = Names::new(keys).map_err(|_| {
            Problem::new(format_args!("`{name}` is here twice")).at(&entry.key_span)
        })?;
        let map: Value =
            names.record(entries.iter().map(|it| it.value.to_value()).collect()).into();

        let source = &entry.key_span.source;
        let mut text = source.text.clone();
        text.replace_range(entry.key_span.range.clone(), &yaml::key(name));
        let wanted = replaced(Some(self.root.to_value()), outer, Some(map.clone()));
        match yaml::parse(&Arc::new(Source { name: source.name.clone(), text })) {
            Ok(root) if Some(root.to_value()) == wanted => self.replace_root(root),
            // The key is in an anchor, or is not written where a name would do.
            _ => self.change(outer, Some(map)),
        }
    }

    fn change(&mut self, path: &[&str], value: Option<Value>) -> Result<(), Error> {
        let Some(Value::Record(root)) = replaced(Some(self.root.to_value()), path, value) else {
            return Err(Problem::new("a pipeline file is a map").into());
        };
        self.replace_root(yaml::patch(&self.root, &root)?)
    }

    fn replace_root(&mut self, root: Node) -> Result<(), Error> {
        check_size(&root.span.source.name, root.span.source.text.len())?;
        self.root = root;
        Ok(())
    }
}

fn replaced(old: Option<Value>, path: &[&str], new: Option<Value>) -> Option<Value> {
    let Some((key, rest)) = path.split_first() else { return new };
    let mut map = if let Some(Value::Record(map)) = old { *map } else { Record::new() };
    match replaced(map.get_mut(key).map(std::mem::take), rest, new) {
        Some(value) => map.set(key, value),
        None => drop(map.remove(key)),
    }
    Some(map.into())
}

pub(crate) fn check_version(version: u64, node: &Node) -> Result<(), Problem> {
    if version == FORMAT {
        return Ok(());
    }
    let why =
        format!("the file has version {version}, and this teejoin reads those of version {FORMAT}");
    let help = if version > FORMAT { "use a newer teejoin" } else { "the first version is 1" };
    Err(Problem::new(why).with_help(help).at(&node.span))
}

fn check_size(name: &str, bytes: usize) -> Result<(), Problem> {
    if bytes > MOST_BYTES {
        return Err(Problem::new(format_args!(
            "`{name}` is over 4 MiB, the limit for a pipeline file"
        )));
    }
    Ok(())
}

impl Default for PipelineFile {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Display for PipelineFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = &self.root.span.source.text;
        if self.has_crlf { f.write_str(&text.replace('\n', "\r\n")) } else { f.write_str(text) }
    }
}

impl fmt::Debug for PipelineFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PipelineFile").field(&self.root.span.source.name).finish()
    }
}
