//! The file that is being edited: its history, its saving, and its stages as the page draws them.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use teejoin::config::{Outline, PipelineFile, Registry};
use teejoin::record::{Record, Value};

use crate::numbers::keep_numbers;
use crate::protocol::{Change, Link, Port, Stage};
use crate::session::Outcome;

const MOST_UNDO: usize = 200;

pub(crate) struct Document {
    pub file: PipelineFile,
    pub path: Option<PathBuf>,
    pub undone: Vec<PipelineFile>,
    pub earlier: Vec<PipelineFile>,
    /// As they were when it was opened or saved. There are no bytes if there was no file.
    saved_text: String,
    saved_bytes: Option<Vec<u8>>,
}

fn on_disk(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some),
    }
}

impl Document {
    pub fn new(file: PipelineFile, path: Option<PathBuf>) -> io::Result<Self> {
        let saved_bytes = path.as_deref().map(on_disk).transpose()?.flatten();
        Ok(Self {
            saved_text: file.to_string(),
            file,
            path,
            undone: Vec::new(),
            earlier: Vec::new(),
            saved_bytes,
        })
    }

    pub fn is_unsaved(&self) -> bool {
        self.file.to_string() != self.saved_text
    }

    pub fn edit(&mut self, changes: Vec<Change>) -> Outcome {
        self.replace(self.file.clone(), changes)
    }

    /// Becomes `file` with `changes`, as one step of undo.
    pub fn replace(&mut self, mut file: PipelineFile, changes: Vec<Change>) -> Outcome {
        for Change { path, value, rename } in changes {
            let path: Vec<_> = path.iter().map(String::as_str).collect();
            let changed = match (value, rename) {
                _ if path.len() > 16 => return Err("the path of a change is too long".into()),
                (_, Some(name)) => file.rename(&path, &name),
                (Some(mut value), None) => {
                    file.get(&path).iter().for_each(|old| keep_numbers(old, &mut value));
                    file.set(&path, value)
                }
                (None, None) => file.remove(&path),
            };
            changed.map_err(|error| error.to_string())?;
        }
        if file.to_string() != self.file.to_string() {
            self.earlier.drain(..self.earlier.len().saturating_sub(MOST_UNDO - 1));
            self.earlier.push(std::mem::replace(&mut self.file, file));
            self.undone.clear();
        }
        Ok(())
    }

    pub fn undo(&mut self) {
        self.undone
            .extend(self.earlier.pop().map(|earlier| std::mem::replace(&mut self.file, earlier)));
    }

    pub fn redo(&mut self) {
        self.earlier
            .extend(self.undone.pop().map(|undone| std::mem::replace(&mut self.file, undone)));
    }

    /// Under a new `name` it replaces nothing.
    pub fn save(&mut self, name: Option<String>) -> Outcome {
        let path =
            name.map(PathBuf::from).or_else(|| self.path.clone()).ok_or("give the file a name")?;
        let expected = self.saved_bytes.as_ref().filter(|_| self.path.as_ref() == Some(&path));
        let text = self.file.to_string();
        write(&path, &text, expected)
            .map_err(|error| format!("`{}` was not saved: {error}", path.display()))?;
        (self.path, self.saved_bytes, self.saved_text) =
            (Some(path), Some(text.clone().into_bytes()), text);
        Ok(())
    }

    pub fn section(&self, name: &str) -> Record {
        if let Some(Value::Record(section)) = self.file.get(&[name]) {
            *section
        } else {
            Record::new()
        }
    }

    /// Its stages and its own links, sound or not. `outline` has those that are.
    pub fn draw(&self, registry: &Registry, outline: &Outline) -> (Vec<Stage>, Vec<Link>) {
        let composites = self.section("composites");
        let stage = |name: &str, type_name: &str, settings| {
            let built = outline.stages().iter().find(|stage| stage.name() == name);
            let owned = |names: &[&str]| names.iter().map(|name| (*name).to_owned()).collect();
            let (inputs, mut outputs): (Vec<_>, Vec<_>) = match (
                built,
                composites.get(type_name),
                registry.types().find(|info| info.name() == type_name),
            ) {
                (Some(built), ..) => (built.inputs().to_vec(), built.outputs().to_vec()),
                (_, None, Some(info)) => (owned(info.inputs()), owned(info.outputs())),
                _ => (owned(&["in"]), owned(&["out"])),
            };
            outputs.push("errors".into());
            let port = |name: String| {
                let item = built
                    .and_then(|built| built.item_types().get(&name))
                    .map_or("record", String::as_str);
                Port { item: item.to_owned(), name }
            };
            let parked = built.is_none()
                && !outline
                    .stages()
                    .iter()
                    .any(|inner| inner.name().starts_with(&format!("{name}/")));
            let [inputs, outputs] =
                [inputs, outputs].map(|names| names.into_iter().map(port).collect());
            Stage {
                name: name.to_owned(),
                type_name: type_name.to_owned(),
                settings,
                inputs,
                outputs,
                parked,
                muted: false,
            }
        };
        let written = self.section("stages");
        let own = written.iter().map(|(name, settings)| {
            let settings = settings.as_record().cloned().unwrap_or_default();
            stage(
                name,
                settings.get("type").and_then(Value::as_text).unwrap_or_default(),
                Some(settings.clone().into()),
            )
        });
        let inner = outline.stages().iter().filter(|stage| stage.name().contains('/'));
        let stages: Vec<_> =
            own.chain(inner.map(|inner| stage(inner.name(), inner.type_name(), None))).collect();
        let links = stages.iter().flat_map(|stage| links_to(stage, &stages)).collect();
        (stages, links)
    }
}

fn links_to(stage: &Stage, all: &[Stage]) -> Vec<Link> {
    let resolve = |ports: &[Port], wanted: Option<&str>| {
        let named = |name| ports.iter().find(|port| port.name == name);
        let port = named(wanted.unwrap_or("out"))
            .or(ports.first().filter(|_| matches!(wanted, None | Some("in" | "out"))));
        port.map(|port| port.name.clone())
    };
    let inputs = stage.settings.as_ref().and_then(|settings| settings.as_record()?.get("inputs"));
    let by_input: Vec<_> = match inputs {
        Some(Value::Record(by_input)) => {
            by_input.iter().map(|(input, from)| (Some(input), from)).collect()
        }
        other => other.map(|from| (None, from)).into_iter().collect(),
    };
    let links = by_input.into_iter().flat_map(|(input, from)| {
        let references =
            if let Value::List(list) = from { list } else { std::slice::from_ref(from) };
        references.iter().filter_map(move |reference| {
            let reference =
                reference.as_text().map_or_else(|| reference.to_string(), str::to_owned);
            let mut parts = reference.splitn(2, '.');
            let (from, output) = (parts.next()?, parts.next());
            let output = resolve(&all.iter().find(|stage| stage.name == from)?.outputs, output)?;
            Some(Link {
                from: from.to_owned(),
                output,
                to: stage.name.clone(),
                input: resolve(&stage.inputs, input)?,
            })
        })
    });
    links.collect()
}

/// Whole or not at all, and only over the bytes that are expected there.
fn write(path: &Path, text: &str, expected: Option<&Vec<u8>>) -> io::Result<()> {
    let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let mut partial = tempfile::Builder::new();
    #[cfg(unix)]
    partial.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let mut partial = partial.tempfile_in(target.parent().unwrap_or(Path::new(".")))?;
    if let Ok(old) = target.metadata() {
        partial.as_file().set_permissions(old.permissions())?;
    }
    partial.write_all(text.as_bytes())?;
    partial.as_file().sync_all()?;
    match (on_disk(&target)?, expected) {
        (None, _) => partial.persist_noclobber(&target)?,
        (Some(now), Some(expected)) if now == *expected => partial.persist(&target)?,
        (_, Some(_)) => {
            return Err(io::Error::other("it has changed on disk. Save under another name"));
        }
        (_, None) => return Err(io::Error::other("a file of that name exists")),
    };
    Ok(())
}

/// The stage of the file that `name` is, or is a part of.
pub(crate) fn outermost(name: &str) -> &str {
    name.split('/').next().unwrap_or(name)
}
