//! `teejoin state`.

use teejoin::config::{StageState, StoredState};

use crate::arguments::FileArguments;
use crate::failure::Failure;
use crate::terminal::{grouped, print, say, table};

#[derive(clap::Subcommand)]
pub enum Arguments {
    /// List the stages that have saved state
    List {
        #[command(flatten)]
        file: FileArguments,
    },
    /// Print a stage's state, as lines of JSON
    Show {
        #[command(flatten)]
        file: FileArguments,
        /// The stage
        stage: String,
    },
    /// Delete the state of some stages, so that they start afresh
    Reset {
        #[command(flatten)]
        file: FileArguments,
        /// The stages
        #[arg(required_unless_present = "all", conflicts_with = "all")]
        stages: Vec<String>,
        /// Every stage
        #[arg(long)]
        all: bool,
    },
}

pub async fn execute(arguments: Arguments) -> Result<(), Failure> {
    let (Arguments::List { file } | Arguments::Show { file, .. } | Arguments::Reset { file, .. }) =
        &arguments;
    let state = StoredState::open(&file.read()?).await?;
    match arguments {
        Arguments::Show { stage, .. } => state.stage(&stage)?.to_json().try_for_each(print),
        _ if state.stages().is_empty()
            && !matches!(arguments, Arguments::Reset { all: false, .. }) =>
        {
            say("no state is saved");
            Ok(())
        }
        Arguments::List { .. } => {
            let heading = ["stage", "kept", "saved for", "entries", "bytes"].map(String::from);
            let rows = [heading.into()].into_iter().chain(state.stages().iter().map(row));
            print(table(&rows.collect::<Vec<_>>(), 3))
        }
        Arguments::Reset { stages, all, .. } => {
            let named = stages.iter().map(|name| state.stage(name)).collect::<Result<_, _>>()?;
            let chosen: Vec<_> = if all { state.stages().iter().collect() } else { named };
            state.reset(&chosen).await?;
            chosen.iter().for_each(|stage| say(format_args!("reset `{}`", stage.name())));
            Ok(())
        }
    }
}

fn row(stage: &StageState) -> Vec<String> {
    let kept = if stage.is_of_a_job() { "for its job" } else { "from run to run" };
    let texts = [stage.name(), kept, stage.shape().unwrap_or_default()].map(String::from);
    texts.into_iter().chain([stage.entries(), stage.size()].map(|it| grouped(it as u64))).collect()
}
