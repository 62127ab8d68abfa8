//! `teejoin optimize`.

use std::path::PathBuf;

use teejoin::config::Registry;

use crate::arguments::{FileArguments, Tuning};
use crate::failure::Failure;
use crate::output_file::OutputFile;
use crate::terminal::{print_document, say};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: FileArguments,
    #[command(flatten)]
    tuning: Tuning,
    /// Where to write the new file, in place of standard output
    #[arg(long, short, value_name = "OUT", value_hint = clap::ValueHint::FilePath)]
    output: Option<PathBuf>,
}

pub async fn execute(arguments: Arguments, registry: &Registry) -> Result<(), Failure> {
    let file = arguments.file.read()?;
    let plan = arguments.tuning.optimizer(registry)?.optimize(&file).await?;
    let text = plan.file().to_string();
    match &arguments.output {
        Some(path) => {
            let profile = arguments.tuning.profile.and_then(|profile| profile.canonicalize().ok());
            if profile.is_some() && profile == path.canonicalize().ok() {
                let path = path.display();
                return Err(Failure::refused(format_args!(
                    "cannot write over the profile `{path}`"
                )));
            }
            OutputFile::check(path, &registry.prepare(plan.file()).await?)?.write(&text)?;
        }
        None => print_document(text.strip_suffix('\n').unwrap_or(&text))?,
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
