//! No crash, restart or edit changes a result.
#![cfg(unix)]

mod blocks;
mod files;
mod random;
mod stages;

use std::sync::LazyLock;
use std::time::Duration;

use teejoin::config::{Live, PipelineFile, Registry};
use teejoin::testing::simulation::disk_path;

const GRACE: Duration = Duration::from_secs(3600);

/// `TEEJOIN_CASES` and `TEEJOIN_FIRST_SEED` ask for others.
fn seeds(count: u64) -> std::ops::Range<u64> {
    let asked = |name| std::env::var(name).ok().map(|it| it.parse::<u64>().unwrap());
    let first = asked("TEEJOIN_FIRST_SEED").unwrap_or(0);
    first..first + asked("TEEJOIN_CASES").unwrap_or(count)
}

/// A file with checkpoints and these stages, in which `@` is the simulated disk.
fn file(name: &str, stages: &str) -> PipelineFile {
    let text = format!(
        "version: 1
settings: {{ checkpoint_interval: 7ms, capacity: 8 }}
stores: {{ disk: {{ sqlite: store }} }}
checkpoints: {{ name: {name}, store: disk }}
stages:\n{stages}"
    );
    PipelineFile::parse("p.yaml", &text.replace('@', disk_path().to_str().unwrap())).unwrap()
}

fn registry() -> &'static Registry {
    static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::new);
    &REGISTRY
}

async fn start(file: &PipelineFile) -> Result<Live, String> {
    let started = async { registry().load(file).await?.start().await };
    started.await.map_err(|error| error.to_string())
}

/// The lines of a file on the simulated disk.
fn lines(name: &str) -> Vec<String> {
    let (bytes, mut text) =
        (std::fs::read(disk_path().join(name)).unwrap_or_default(), String::new());
    match name.ends_with(".gz") && !bytes.is_empty() {
        true => {
            _ = std::io::Read::read_to_string(
                &mut flate2::read::MultiGzDecoder::new(&bytes[..]),
                &mut text,
            )
        }
        false => text = String::from_utf8_lossy(&bytes).into_owned(),
    }
    text.lines().map(str::to_owned).collect()
}
