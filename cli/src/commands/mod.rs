//! The subcommands. Each has a module with its `Arguments` and an `execute`.

mod build;
mod check;
mod completions;
mod graph;
mod one_liner;
mod optimize;
mod queue;
mod run;
mod schema;
mod stages;
mod state;
#[cfg(feature = "studio")]
mod studio;
#[cfg(unix)]
mod tap;
mod test;
#[cfg(unix)]
mod top;
mod var;

use teejoin::config::Registry;

use crate::failure::Failure;

/// Runs pipelines that are kept in YAML files
#[derive(clap::Parser)]
#[command(name = "teejoin", version)]
#[command(after_help = "Exit codes: 0 success, 1 the run or a test failed, 2 a bad file or call.")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run a pipeline
    Run(run::Arguments),
    /// Run a pipeline that is written on one line
    Do(one_liner::Arguments),
    /// Build, watch and change a pipeline in the browser
    #[cfg(feature = "studio")]
    Studio(studio::Arguments),
    /// Find what is wrong with a file, without running it
    Check(check::Arguments),
    /// List, show or reset the state that a file's runs have saved
    #[command(subcommand)]
    State(state::Arguments),
    /// List, look into, replay or purge the queues of a file's stores
    #[command(subcommand)]
    Queue(queue::Arguments),
    /// Get or set the variables of a run, or of a file's stores
    #[command(subcommand)]
    Var(var::Arguments),
    /// Run the cases under a file's `tests`
    Test(test::Arguments),
    /// Print a file's stages and links as a diagram
    Graph(graph::Arguments),
    /// Rewrite a file so that it gives the same output sooner
    Optimize(optimize::Arguments),
    /// Write a Cargo project whose program does what a file does
    Build(build::Arguments),
    /// List the stage types, or describe one
    Stages(stages::Arguments),
    /// Print the JSON Schema of pipeline files, for an editor
    Schema,
    /// Show the metrics of a running pipeline
    #[cfg(unix)]
    Top(top::Arguments),
    /// Print samples of what a stage of a running pipeline sends
    #[cfg(unix)]
    Tap(tap::Arguments),
    /// Print a shell's completion script
    Completions(completions::Arguments),
}

impl Cli {
    pub fn choose_the_log(&self) {
        if let Command::Run(arguments) = &self.command {
            arguments.choose_the_log();
        }
    }

    pub async fn execute(self, registry: &Registry) -> Result<(), Failure> {
        match self.command {
            Command::Run(arguments) => run::execute(arguments, registry).await,
            #[cfg(feature = "studio")]
            Command::Studio(arguments) => studio::execute(arguments, registry).await,
            Command::Check(arguments) => check::execute(arguments, registry).await,
            Command::State(arguments) => state::execute(arguments).await,
            Command::Do(arguments) => one_liner::execute(arguments, registry).await,
            Command::Queue(arguments) => queue::execute(arguments).await,
            Command::Var(arguments) => var::execute(arguments).await,
            Command::Test(arguments) => test::execute(arguments, registry).await,
            Command::Graph(arguments) => graph::execute(arguments, registry).await,
            Command::Optimize(arguments) => optimize::execute(arguments, registry).await,
            Command::Build(arguments) => build::execute(arguments, registry).await,
            Command::Stages(arguments) => stages::execute(arguments, registry),
            Command::Schema => schema::execute(registry),
            #[cfg(unix)]
            Command::Top(arguments) => top::execute(arguments).await,
            #[cfg(unix)]
            Command::Tap(arguments) => tap::execute(arguments).await,
            Command::Completions(arguments) => completions::execute(arguments),
        }
    }
}
