//! Arguments that several subcommands take.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};
use teejoin::config::{self, Interval, PipelineFile, Profile, Registry};
use teejoin::optimize::Optimizer;

#[derive(clap::Args)]
pub struct FileArguments {
    /// The pipeline file, or `-` for standard input
    #[arg(value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    pub path: PathBuf,
    #[command(flatten)]
    variables: Variables,
}

#[derive(clap::Args)]
pub struct Variables {
    /// Give `${NAME}` a value, ahead of the environment's
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = assignment)]
    given: Vec<(String, String)>,
}

impl Variables {
    pub fn give_to(&self, file: PipelineFile) -> PipelineFile {
        self.given.iter().fold(file, |file, (name, value)| file.with_var(name, value))
    }
}

impl FileArguments {
    pub fn read(&self) -> Result<PipelineFile, config::Error> {
        let file = match self.is_piped() {
            true => PipelineFile::read_from("standard input", std::io::stdin()),
            false => PipelineFile::read(&self.path),
        };
        file.map(|file| self.with_variables(file))
    }

    pub fn is_piped(&self) -> bool {
        self.path.as_os_str() == "-"
    }

    pub fn with_variables(&self, file: PipelineFile) -> PipelineFile {
        self.variables.give_to(file)
    }
}

/// What guides the optimiser.
#[derive(clap::Args)]
pub struct Tuning {
    /// What `run --profile` wrote; without one, no filter moves and nothing is tuned
    #[arg(long, value_name = "PROFILE", value_hint = clap::ValueHint::FilePath)]
    pub profile: Option<PathBuf>,
    /// The cores that it will run on; by default, those of this machine
    #[arg(long, value_name = "N")]
    cores: Option<NonZero<usize>>,
}

impl Tuning {
    pub fn optimizer(&self, registry: &Registry) -> Result<Optimizer, config::Error> {
        let profile = self.profile.as_ref().map(Profile::read).transpose()?;
        let optimizer = profile.into_iter().fold(Optimizer::new(registry), Optimizer::profile);
        Ok(self.cores.into_iter().map(NonZero::get).fold(optimizer, Optimizer::cores))
    }
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || c == '_') {
        return Err("a variable's name has only letters, digits and `_`");
    }
    Ok((name.to_owned(), value.to_owned()))
}

/// A length of time as a pipeline file writes it, and more than zero.
pub fn duration(text: &str) -> Result<Duration, String> {
    match Interval::deserialize(StrDeserializer::<Error>::new(text)) {
        Ok(Interval(Duration::ZERO)) => Err("it must be more than zero".to_owned()),
        Ok(Interval(length)) => Ok(length),
        Err(error) => Err(error.to_string()),
    }
}
