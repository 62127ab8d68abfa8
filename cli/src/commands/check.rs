//! `teejoin check`.

use teejoin::config::Registry;

use crate::arguments::FileArguments;
use crate::failure::Failure;
use crate::terminal::say;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: FileArguments,
}

pub async fn execute(Arguments { file }: Arguments, registry: &Registry) -> Result<(), Failure> {
    let document = file.read()?;
    let outline = registry.check(&document).await?;
    super::test::read_cases(&document)?;
    say(format_args!("`{}` is valid; stages: {}", file.path.display(), outline.stages().len()));
    Ok(())
}
