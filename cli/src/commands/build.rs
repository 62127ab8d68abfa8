//! `teejoin build`.

use std::path::PathBuf;

use teejoin::config::{Profile, Registry};
use teejoin::optimize::{Generator, Optimizer, Rust};

use crate::arguments::FileArguments;
use crate::failure::Failure;
use crate::terminal::say;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: FileArguments,
    /// The folder for the Cargo project, which must be new or empty
    #[arg(long, short, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    output: PathBuf,
    /// What `teejoin run --profile` has recorded of this file
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    profile: Option<PathBuf>,
    /// How many cores the program will have [default: this machine's]
    #[arg(long, value_name = "N")]
    cores: Option<std::num::NonZero<usize>>,
    /// Depend on this checkout of teejoin, in place of the published crate
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    teejoin_path: Option<PathBuf>,
}

pub async fn execute(arguments: Arguments, registry: &Registry) -> Result<(), Failure> {
    let Arguments { file, output, profile, cores, teejoin_path } = arguments;
    let optimizer = Optimizer::new(registry).for_compiling();
    let optimizer = cores.into_iter().map(Into::into).fold(optimizer, Optimizer::cores);
    let profile = profile.map(Profile::read).transpose()?;
    let plan =
        profile.into_iter().fold(optimizer, Optimizer::profile).optimize(&file.read()?).await?;
    let rust = Rust::new(&file.path.file_stem().unwrap_or_default().to_string_lossy());
    let project = teejoin_path.into_iter().fold(rust, Rust::teejoin_path).generate(&plan)?;
    project.write_to(&output)?;
    plan.changes().iter().for_each(say);
    project.notices().iter().for_each(|notice| say(format_args!("notice: {notice}")));
    say(format_args!("wrote `{}`; run `cargo build --release` there", output.display()));
    Ok(())
}
