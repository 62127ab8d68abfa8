//! The generator of Cargo projects.

mod code;
mod expression;
mod function;
mod names;
mod operators;
mod print;
mod scripts;
mod survey;
mod wiring;

use std::path::PathBuf;

use self::code::{joined, literal};
use self::print::SourceFile;
use self::scripts::Scripts;
use self::survey::Survey;
use super::{Generated, Generator};
use crate::config::{Error, Problem};
use crate::optimize::Plan;

const SCRIPTS: &str = "The scripts of `pipeline.yaml`.

A function gives `None` for a record that it cannot handle, and that is left to the script.";

/// Generates a Cargo project whose program does what the plan's file does.
///
/// Its scripts are Rust.
#[derive(Clone, Debug)]
#[must_use]
pub struct Rust {
    name: String,
    teejoin_path: Option<PathBuf>,
}

impl Rust {
    /// `name` is the package's and the program's. What Cargo would refuse in it is replaced.
    pub fn new(name: &str) -> Self {
        const TAKEN: &[&str] = &[
            "teejoin",
            "tokio",
            "tracing-subscriber",
            "build",
            "deps",
            "examples",
            "incremental",
            "test",
            "std",
            "core",
            "alloc",
        ];
        let name = names::words(name).join("-");
        let is_free = !TAKEN.contains(&&*name)
            && syn::parse_str::<syn::Ident>(&name.replace('-', "_")).is_ok();
        Self { name: if is_free { name } else { format!("{name}-pipeline") }, teejoin_path: None }
    }

    /// Has it depend on the checkout of teejoin at `path`, in place of the published crate.
    pub fn teejoin_path(self, path: impl Into<PathBuf>) -> Self {
        Self { teejoin_path: Some(path.into()), ..self }
    }

    fn manifest(&self, features: impl Iterator<Item = &'static str>) -> Result<String, Problem> {
        let source = match &self.teejoin_path {
            None => format!("version = \"{}\"", env!("CARGO_PKG_VERSION")),
            Some(path) => {
                let checkout =
                    path.canonicalize().ok().filter(|it| it.join("macros/Cargo.toml").is_file());
                let checkout = checkout.as_deref().and_then(|it| it.to_str()).ok_or_else(|| {
                    Problem::new(format_args!("`{}` is no checkout of teejoin", path.display()))
                })?;
                // TOML has all the escapes that this writes.
                format!(
                    "path = {}",
                    serde_json::Value::from(checkout).to_string().replace('\u{7f}', "\\u007f")
                )
            }
        };
        let teejoin = format!("{source}, features = [{}]", joined(features.map(literal)));
        Ok(include_str!("templates/Cargo.toml.in")
            .replace("@name@", &self.name)
            .replace("@teejoin@", &teejoin))
    }
}

impl Generator for Rust {
    fn generate(&self, plan: &Plan) -> Result<Generated, Error> {
        let survey = Survey::of(plan.file(), &plan.registry)?;
        let Scripts { made, file: scripts, notices, .. } = Scripts::of(plan, &survey.stages)?;
        let mut pipeline = SourceFile::default();
        pipeline.add(
            "Adds the stages, and connects them.",
            "",
            &wiring::wire(plan.outline(), &made)?,
        )?;
        let modules =
            if scripts.is_empty() { "mod pipeline;" } else { "mod pipeline;\nmod scripts;" };
        let main = include_str!("templates/main.rs.in").replace("@modules@", modules);
        let generated = Generated::new()
            .with_file("Cargo.toml", self.manifest(survey.features.iter().copied())?)
            .with_file(".gitignore", "/target\n")
            .with_file("pipeline.yaml", plan.file().to_string())
            .with_file("src/main.rs", main.replace("@name@", &self.name))
            .with_file("src/signals.rs", include_str!("templates/signals.rs.in"))
            .with_file(
                "src/pipeline.rs",
                pipeline.print("The graph. The settings of its stages are in `pipeline.yaml`."),
            );
        let generated = match scripts.is_empty() {
            true => generated,
            false => generated.with_file("src/scripts.rs", scripts.print(SCRIPTS)),
        };
        Ok(notices.into_iter().fold(generated, Generated::with_notice))
    }
}
