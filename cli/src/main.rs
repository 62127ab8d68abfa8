//! The `teejoin` command, with the stock stage types.

/// Records are often made on one thread and dropped on another, which costs glibc several times as much.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    teejoin_cli::main(teejoin::config::Registry::new())
}
