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
    let checked = registry.prepare(&document).await?;
    checked.check_state().await?;
    super::test::read_cases(&document)?;
    let stages = checked.outline().stages();
    say(format_args!("`{}` is valid; stages: {}", file.path.display(), stages.len()));
    for stage in stages {
        stage.guarantee().inspect(|it| say(format_args!("  `{}`: {it}", stage.name())));
    }
    Ok(())
}
