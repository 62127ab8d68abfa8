//! What the optimiser and the generator gain. It compiles two projects, which takes minutes at first.

#[path = "../support/mod.rs"]
mod support;

use std::collections::HashMap;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use support::{Target, best, header, row, timed, two_workers, wanted};
use teejoin::config::{PipelineFile, Profile, Registry};
use teejoin::optimize::{Generator, Optimizer, Plan, Rust};
use tokio::runtime::Runtime;

const ROWS: u64 = 3_000_000;
const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Like the routes of US airlines: 300 airports, and 43% of the counts are 1,000 or more.
fn routes() -> String {
    let mut rng = fastrand::Rng::with_seed(1);
    let code = |n: u16| {
        String::from_iter([n / 26 / 26, n / 26 % 26, n % 26].map(|c| char::from(b'A' + c as u8)))
    };
    let mut csv = "origin,destination,count\n".to_owned();
    for _ in 0..ROWS {
        let count = (-rng.f64().max(1e-9).ln() * 1185.0) as u64;
        writeln!(csv, "{},{},{count}", code(rng.u16(..300)), code(rng.u16(..300))).unwrap();
    }
    csv
}

fn by_hand(input: &Path) -> String {
    let (mut reader, mut row) = (csv::Reader::from_path(input).unwrap(), csv::StringRecord::new());
    let mut groups: HashMap<String, (usize, i64, u64)> = HashMap::new();
    while reader.read_record(&mut row).unwrap() {
        let count: i64 = row[2].parse().unwrap();
        if count < 1000 {
            continue;
        }
        match groups.get_mut(&row[0]) {
            Some((_, flights, routes)) => (*flights, *routes) = (*flights + count, *routes + 1),
            None => drop(groups.insert(row[0].to_owned(), (groups.len(), count, 1))),
        }
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, (first, ..))| *first);
    groups.iter().fold(String::new(), |mut out, (origin, (_, flights, routes))| {
        writeln!(out, r#"{{"origin":"{origin}","flights":{flights},"routes":{routes}}}"#).unwrap();
        out
    })
}

struct Bench {
    runtime: Runtime,
    dir: PathBuf,
    input: PathBuf,
    output: PathBuf,
}

impl Bench {
    fn bound(&self, file: &PipelineFile) -> PipelineFile {
        let file = file.clone().with_var("INPUT", self.input.to_str().unwrap());
        file.with_var("OUTPUT", self.output.to_str().unwrap())
    }

    fn run(&self, file: &PipelineFile, is_profiled: bool) -> (String, Profile) {
        self.runtime.block_on(async {
            let loaded = Registry::new().load(&self.bound(file)).await.unwrap();
            let live = if is_profiled { loaded.profiled() } else { loaded }.start().await.unwrap();
            live.wait().await.unwrap();
            (fs::read_to_string(&self.output).unwrap(), live.profile())
        })
    }

    fn plan(&self, optimizer: Optimizer, file: &PipelineFile) -> Plan {
        self.runtime.block_on(optimizer.cores(2).optimize(file)).unwrap()
    }

    /// With no profile, as `teejoin build FILE` does.
    fn compile(&self, name: &str, file: &PipelineFile) -> impl Fn() -> String + use<'_> {
        let (plan, project) = (
            self.plan(Optimizer::new(&Registry::new()).for_compiling(), file),
            self.dir.join(name),
        );
        drop(fs::remove_dir_all(&project));
        Rust::new(name).teejoin_path(ROOT).generate(&plan).unwrap().write_to(&project).unwrap();
        fs::copy(Path::new(ROOT).join("Cargo.lock"), project.join("Cargo.lock")).unwrap();
        let target = self.dir.ancestors().nth(2).unwrap();
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .args(["build", "--release", "--quiet"])
            .current_dir(&project)
            .env("CARGO_TARGET_DIR", target);
        assert!(cargo.status().unwrap().success());
        let program = target.join("release").join(name);
        move || {
            let output =
                Command::new(&program).env("INPUT", &self.input).env("OUTPUT", "-").output();
            String::from_utf8(output.unwrap().stdout).unwrap()
        }
    }
}

fn main() {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("optimize");
    fs::create_dir_all(&dir).unwrap();
    let bench = Bench {
        runtime: two_workers(),
        input: dir.join("in.csv"),
        output: dir.join("out.jsonl"),
        dir,
    };
    fs::write(&bench.input, routes()).unwrap();
    let read = |path: &str| PipelineFile::read(Path::new(ROOT).join(path)).unwrap();
    header();
    if wanted("order") {
        let plain = read("benches/optimize/disordered.yaml");
        let (expected, profile) = bench.run(&plain, true);
        let plan = bench.plan(Optimizer::new(&Registry::new()).profile(profile), &plain);
        let time = |file| timed(ROWS, &expected, || bench.run(file, false).0);
        let [ours, peer] = best([&mut || time(plan.file()), &mut || time(&plain)]);
        row("badly ordered: optimised / as written", "ns", ours, peer, Target::TimesAsFast(2.0));
    }
    if wanted("routes") {
        let program = bench.compile("routes", &read("examples/pipelines/routes.yaml"));
        let expected = by_hand(&bench.input);
        let [ours, peer] = best([&mut || timed(ROWS, &expected, &program), &mut || {
            timed(ROWS, &expected, || by_hand(&bench.input))
        }]);
        row("routes.yaml: generated / csv and HashMap", "ns", ours, peer, Target::AtMost(1.2));
    }
    if wanted("scripts") {
        let file = read("benches/optimize/scripted.yaml");
        let (program, (expected, _)) = (bench.compile("scripted", &file), bench.run(&file, false));
        // Splitting this run can slow it, so the peer is the better of the two.
        let mut fused = file.clone();
        fused.set(&["settings", "fusion"], "always").unwrap();
        let interpreted = |file| timed(ROWS, &expected, || bench.run(file, false).0);
        let [ours, auto, always] = best([
            &mut || timed(ROWS, &expected, &program),
            &mut || interpreted(&file),
            &mut || interpreted(&fused),
        ]);
        row(
            "many scripts: generated / interpreted",
            "ns",
            ours,
            auto.min(always),
            Target::TimesAsFast(3.0),
        );
    }
}
