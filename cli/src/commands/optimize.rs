//! `teejoin optimize`.

use std::num::NonZero;
use std::path::PathBuf;

use teejoin::config::{Profile, Registry};
use teejoin::optimize::Optimizer;

use crate::arguments::FileArguments;
use crate::failure::Failure;
use crate::output_file::OutputFile;
use crate::terminal::{print, say};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: FileArguments,
    /// What `run --profile` wrote; without one, no filter moves and nothing is tuned
    #[arg(long, value_name = "PROFILE", value_hint = clap::ValueHint::FilePath)]
    profile: Option<PathBuf>,
    /// The cores that it will run on; by default, those of this machine
    #[arg(long, value_name = "N")]
    cores: Option<NonZero<usize>>,
    /// Where to write the new file, in place of standard output
    #[arg(long, short, value_name = "OUT", value_hint = clap::ValueHint::FilePath)]
    output: Option<PathBuf>,
}

pub async fn execute(arguments: Arguments, registry: &Registry) -> Result<(), Failure> {
    let file = arguments.file.read()?;
    let profile = arguments.profile.as_ref().map(Profile::read).transpose()?;
    let optimizer = profile.into_iter().fold(Optimizer::new(registry), Optimizer::profile);
    let optimizer = arguments.cores.into_iter().map(NonZero::get).fold(optimizer, Optimizer::cores);
    let plan = optimizer.optimize(&file).await?;
    let text = plan.file().to_string();
    match &arguments.output {
        Some(path) => {
            let profile = arguments.profile.and_then(|profile| profile.canonicalize().ok());
            if profile.is_some() && profile == path.canonicalize().ok() {
                let path = path.display();
                return Err(Failure::refused(format_args!(
                    "cannot write over the profile `{path}`"
                )));
            }
            OutputFile::check(path, plan.file(), registry).await?.write(&text)?;
        }
        None => print(text.strip_suffix('\n').unwrap_or(&text))?,
    }
    plan.changes().iter().for_each(say);
    if plan.changes().is_empty() {
        say("found nothing to change");
    }
    if plan.profile().is_none() {
        say(
            "with a profile from `teejoin run --profile`, it also orders filters and adds replicas",
        );
    }
    Ok(())
}
