//! `teejoin graph`.

use teejoin::config::Registry;
use teejoin::optimize::{Dot, Generator, Json, Mermaid, Plan};

use crate::arguments::FileArguments;
use crate::failure::Failure;
use crate::terminal::print;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: FileArguments,
    /// The language of the diagram
    #[arg(long, value_enum, default_value = "mermaid")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Mermaid,
    Dot,
    Json,
}

pub async fn execute(arguments: Arguments, registry: &Registry) -> Result<(), Failure> {
    let plan = Plan::from_file(registry, &arguments.file.read()?).await?;
    let generator: &dyn Generator = match arguments.format {
        Format::Mermaid => &Mermaid,
        Format::Dot => &Dot,
        Format::Json => &Json,
    };
    generator.generate(&plan)?.files().try_for_each(|(_, text)| print(text.trim_end()))
}
