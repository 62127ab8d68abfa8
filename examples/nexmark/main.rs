//! Writes the events that the NEXMark queries in this folder read.
//!
//! `cargo run --release --example nexmark -- DIR [EVENTS]`, and then for instance
//! `teejoin run examples/nexmark/q5.yaml --set DATA=DIR`.

mod events;

fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let folder = arguments.next().ok_or_else(|| anyhow::anyhow!("give a folder to write to"))?;
    let count = arguments.next().map_or(Ok(1_000_000), |count| count.parse())?;
    let events = events::Events { seed: 1, count, per_second: 1000, bid_files: 2, disorder: 0 };
    std::fs::create_dir_all(&folder)?;
    Ok(events.write(folder.as_ref())?)
}
