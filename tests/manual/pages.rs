//! The manual's pages, cut into their fenced blocks. The command's tests use this too.

use std::fs;
use std::path::Path;

/// What is between two fences.
pub struct Block {
    /// The page's path in the repository, and the line of the first fence.
    pub place: String,
    /// What follows that fence, such as `yaml`.
    pub kind: String,
    pub text: String,
}

pub struct Page {
    /// Its path in the repository.
    pub name: String,
    pub blocks: Vec<Block>,
    /// The text before each block, and last the text after them all.
    pub prose: Vec<String>,
}

impl Page {
    pub fn read(root: &Path, name: String) -> Self {
        let (mut blocks, mut prose, mut open) = (Vec::new(), vec![String::new()], None);
        for (line, number) in fs::read_to_string(root.join(&name)).unwrap().lines().zip(1..) {
            let fence = ["```", "~~~"].iter().find_map(|it| line.trim_start().strip_prefix(it));
            match (fence, &mut open) {
                (Some(kind), None) => {
                    let place = format!("{name}:{number}");
                    open = Some(Block { place, kind: kind.to_owned(), text: String::new() });
                }
                (Some(_), Some(_)) => {
                    blocks.extend(open.take());
                    prose.push(String::new());
                }
                (None, Some(block)) => block.text.extend([line, "\n"]),
                (None, None) => prose.last_mut().unwrap().extend([line, "\n"]),
            }
        }
        assert!(open.is_none(), "{name} ends within a block");
        Self { name, blocks, prose }
    }
}

/// The files in `folder` and below whose names have this ending, as paths in the repository.
pub fn files(root: &Path, folder: &str, ending: &str) -> Vec<String> {
    let mut found = Vec::new();
    for entry in fs::read_dir(root.join(folder)).unwrap().map(Result::unwrap) {
        let name = format!("{folder}/{}", entry.file_name().display());
        if entry.path().is_dir() {
            found.extend(files(root, &name, ending));
        } else if name.ends_with(ending) {
            found.push(name);
        }
    }
    found
}

/// The README and all of `docs`.
pub fn read(root: &Path) -> Vec<Page> {
    let names = files(root, "docs", ".md").into_iter().chain(["README.md".to_owned()]);
    names.map(|name| Page::read(root, name)).collect()
}
