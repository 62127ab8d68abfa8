//! The `teejoin` command, with the stock stage types.

fn main() -> std::process::ExitCode {
    teejoin_cli::main(teejoin::config::Registry::new())
}
