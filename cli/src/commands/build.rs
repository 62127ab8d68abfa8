//! `teejoin build`.

use std::path::PathBuf;

use teejoin::config::Registry;
use teejoin::optimize::{Generator, Rust};

use crate::arguments::{FileArguments, Tuning};
use crate::failure::Failure;
use crate::terminal::say;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: FileArguments,
    /// The folder for the Cargo project, which must be new or empty
    #[arg(long, short, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    output: PathBuf,
    #[command(flatten)]
    tuning: Tuning,
    /// Depend on this checkout of teejoin, in place of the published crate
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    teejoin_path: Option<PathBuf>,
}

pub async fn execute(arguments: Arguments, registry: &Registry) -> Result<(), Failure> {
    let Arguments { file, output, tuning, teejoin_path } = arguments;
    let document = file.read()?;
    let plan = tuning.optimizer(registry)?.for_compiling().optimize(&document).await?;
    let rust = Rust::new(&file.path.file_stem().unwrap_or_default().to_string_lossy());
    let project = teejoin_path.into_iter().fold(rust, Rust::teejoin_path).generate(&plan)?;
    project.write_to(&output)?;
    plan.changes().iter().for_each(say);
    project.notices().iter().for_each(|notice| say(format_args!("notice: {notice}")));
    say(format_args!("wrote `{}`; run `cargo build --release` there", output.display()));
    Ok(())
}
