//! Keeps the source in the shape that docs/contributing/architecture.md describes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

/// Each uses only those before it.
const LAYERS: &[&str] = &[
    "engine/seam",
    "engine/sync",
    "engine/error",
    "engine/channel",
    "engine/state",
    "engine/stage",
    "engine/graph",
    "engine/runtime",
    "engine/keyed",
    "extend",
    "state",
    "metrics",
    "text",
    "stages",
    "messaging",
    "shared",
    "realtime",
    "connect",
    "media",
    "data",
    "kernel",
    "config/document",
    "config/registry",
    "config/assembly",
    "config/live",
    "config/compiled",
    "catalog",
    "optimize",
    "testing",
];
const LARGEST_CIRCLE: usize = 3;

struct Module {
    /// Without comments and unit tests.
    code: String,
    /// The path behind each name that a `use` brings in.
    names: BTreeMap<String, String>,
    /// The paths that it uses. A re-export is no use.
    paths: Vec<String>,
}

/// By path, as in `engine/graph/flow`. The crate's root is the empty one.
static MODULES: LazyLock<BTreeMap<String, Module>> = LazyLock::new(|| modules_in("src"));

fn modules_in(folder: &str) -> BTreeMap<String, Module> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    let [comment, import, inline] =
        [r"//.*|pub\(in [^)]*\)", r"(?m)^\s*(pub\S* )?\s*use ([^;]+);", r"\b[a-z_]+(::\w+)+"]
            .map(|pattern| Regex::new(pattern).unwrap());
    let mut modules = BTreeMap::new();
    for file in walkdir::WalkDir::new(&root).into_iter().map(Result::unwrap) {
        let path = file.path().strip_prefix(&root).unwrap().to_str().unwrap().replace('\\', "/");
        let Some(name) = path.strip_suffix(".rs").filter(|it| !it.contains("tests")) else {
            continue;
        };
        let text = std::fs::read_to_string(file.path()).unwrap();
        let code = comment.replace_all(text.split("#[cfg(test)]\nmod tests {").next().unwrap(), "");
        let rest = import.replace_all(&code, "");
        let mut paths: Vec<_> = inline.find_iter(&rest).map(|it| it.as_str().to_owned()).collect();
        let mut names = BTreeMap::new();
        for found in import.captures_iter(&code) {
            for leaf in leaves(&found[2]) {
                let (path, name) = leaf.split_once(" as ").unwrap_or((&leaf, &leaf));
                names.insert(name.rsplit("::").next().unwrap().to_owned(), path.to_owned());
                paths.extend(found.get(1).is_none().then(|| path.to_owned()));
            }
        }
        let name = if name == "lib" { "" } else { name.trim_end_matches("/mod") };
        modules.insert(name.to_owned(), Module { code: code.to_string(), names, paths });
    }
    modules
}

/// `a::{b, c::{d}}` is `a::b` and `a::c::d`.
fn leaves(tree: &str) -> Vec<String> {
    let (mut leaves, mut prefixes, mut word) = (Vec::new(), Vec::new(), String::new());
    for sign in tree.chars().chain([',']) {
        if !"{},".contains(sign) {
            word.push(sign);
            continue;
        }
        let word = std::mem::take(&mut word).trim().to_owned();
        if sign == '{' {
            prefixes.push(word);
            continue;
        }
        let leaf = prefixes.concat() + &word;
        leaves.extend((!word.is_empty()).then(|| leaf.trim_end_matches("::self").to_owned()));
        prefixes.truncate(prefixes.len() - usize::from(sign == '}'));
    }
    leaves
}

/// The module that defines what `path` means in `from`, unless that is in another crate.
fn resolve(from: &str, path: &str, depth: usize) -> Option<String> {
    let mut at = from.to_owned();
    for (index, word) in path.split("::").enumerate() {
        let child = format!("{at}/{word}").trim_start_matches('/').to_owned();
        at = match word {
            "crate" => String::new(),
            "self" => at,
            "super" => at.rsplit_once('/').map_or("", |(parent, _)| parent).to_owned(),
            _ if MODULES.contains_key(&child) => child,
            _ => match MODULES[&at].names.get(word).filter(|_| depth < 8) {
                Some(behind) => {
                    let rest = path.split("::").skip(index + 1);
                    let path = rest.fold(behind.clone(), |path, word| path + "::" + word);
                    return resolve(&at, &path, depth + 1);
                }
                None => return (index > 0).then_some(at),
            },
        };
    }
    Some(at)
}

static USES: LazyLock<BTreeMap<&str, BTreeSet<String>>> = LazyLock::new(|| {
    let used = |name: &str, module: &Module| {
        let all = module.paths.iter().filter_map(|path| resolve(name, path, 0));
        all.filter(|used| used != name && !used.is_empty()).collect()
    };
    MODULES.iter().map(|(name, module)| (&**name, used(name, module))).collect()
});

fn is_in(module: &str, folder: &str) -> bool {
    Path::new(module).starts_with(folder)
}

/// The lines that match, each with its module.
fn mentions(modules: &BTreeMap<String, Module>, folders: &[&str], pattern: &str) -> Vec<String> {
    let pattern = Regex::new(pattern).unwrap();
    let chosen: Vec<_> =
        modules.iter().filter(|(name, _)| folders.iter().any(|it| is_in(name, it))).collect();
    assert!(!chosen.is_empty());
    let lines = chosen.iter().flat_map(|(name, it)| it.code.lines().map(move |line| (name, line)));
    let found = lines.filter(|(_, line)| pattern.is_match(line));
    found.map(|(name, line)| format!("{name}: {}", line.trim())).collect()
}

#[test]
fn each_layer_uses_only_those_before_it() {
    let layer = |module: &str| LAYERS.iter().position(|layer| is_in(module, layer));
    let mut faults = Vec::new();
    for (name, used) in USES.iter().filter(|(name, _)| !["", "engine", "config"].contains(name)) {
        let own = layer(name).unwrap_or_else(|| panic!("`{name}` is in no layer"));
        let later = used.iter().filter(|used| layer(used) > Some(own));
        faults.extend(later.map(|used| format!("{name} uses {used}")));
    }
    assert_eq!(faults, [""; 0]);
    assert!(USES["stages/transform/map"].contains("engine/stage/slice"), "no import is found");
}

#[test]
fn no_import_circle_is_large() {
    let reach = |start: &'static str| {
        let (mut reached, mut due) = (BTreeSet::new(), vec![start]);
        while let Some(next) = due.pop() {
            due.extend(USES[next].iter().map(|it| &**it).filter(|it| reached.insert(*it)));
        }
        (start, reached)
    };
    let reached: BTreeMap<_, _> = USES.keys().copied().map(reach).collect();
    let circle = |(name, its): (&&str, &BTreeSet<&'static str>)| -> Vec<_> {
        its.iter().copied().filter(|other| reached[other].contains(name)).collect()
    };
    let large = reached.iter().map(circle).filter(|circle| circle.len() > LARGEST_CIRCLE);
    assert_eq!(large.collect::<BTreeSet<_>>(), BTreeSet::new());
}

#[test]
fn the_engine_knows_no_feature() {
    assert_eq!(mentions(&MODULES, &["engine"], r"feature\s*="), [""; 0]);
}

#[test]
fn data_knows_no_stage_and_no_runtime() {
    assert_eq!(mentions(&MODULES, &["data"], r"tokio|crate::(stages|prelude)"), [""; 0]);
}

/// The engine's other insides are private to it. These are open to the loader and the test kit.
#[test]
fn stock_stages_use_only_what_a_user_can() {
    let stock = ["stages", "messaging", "realtime", "connect", "media", "catalog"];
    let hidden = r#"crate::engine|\.draft\b|\.in_scope\(|\.outlet\(|\(\)\.change\(|Fault::of_|(^|[^"])\b__\w"#;
    let reexport = "stages: pub use crate::engine::runtime::SenderSink;";
    assert_eq!(mentions(&MODULES, &stock, hidden), [reexport]);
}

/// Only `Registry::new` has a way of its own into the loader, by which it marks types as stock.
#[test]
fn stock_types_use_only_the_public_face_of_the_loader() {
    let insides = r"\b(document|registry|assembly|live)::|\.\.(Effects|Problem)::|of_stock";
    let marking = "catalog: Self::of_stock(register, feature_of)";
    assert_eq!(mentions(&MODULES, &["catalog"], insides), [marking]);
}

#[test]
fn the_loaders_messages_name_no_stage_type() {
    let names = r"`discard`|`input`|type `output`";
    assert_eq!(mentions(&MODULES, &["config"], names), [""; 0]);
}

#[test]
fn the_command_and_the_studio_use_no_hidden_name() {
    for folder in ["cli/src", "studio/src"] {
        assert_eq!(mentions(&modules_in(folder), &[""], r"\b__\w"), [""; 0]);
    }
}
