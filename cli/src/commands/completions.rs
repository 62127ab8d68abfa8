//! `teejoin completions`.

use std::path::PathBuf;

use clap::CommandFactory;
use clap_complete::Shell;

use crate::failure::Failure;
use crate::terminal::print_document;

#[derive(clap::Args)]
pub struct Arguments {
    /// The shell that the script is for
    shell: Shell,
}

pub fn execute(Arguments { shell }: Arguments) -> Result<(), Failure> {
    // A program with stages of its own has a name of its own.
    let program = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
    let name = program.file_stem().and_then(|name| name.to_str()).unwrap_or("teejoin");
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut super::Cli::command(), name, &mut script);
    print_document(String::from_utf8_lossy(&script).trim_end())
}
