//! Puts the page's bundle into `OUT_DIR`: a package's own from `dist`, or else one that npm builds.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

const BUNDLE: [&str; 2] = ["app.js", "app.css"];
const SOURCES: [&str; 5] =
    ["src", "build.mjs", "package.json", "package-lock.json", "tsconfig.json"];

type Result = std::result::Result<(), Box<dyn Error>>;

fn main() -> Result {
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo sets OUT_DIR")?);
    SOURCES.iter().for_each(|source| println!("cargo::rerun-if-changed=web/{source}"));
    let mut missing = String::new();
    // Only a package has the former. In a checkout, `dist` may be older than the sources.
    if Path::new("Cargo.toml.orig").exists() && Path::new("dist").exists() {
        BUNDLE.iter().try_for_each(|file| copy(&Path::new("dist").join(file), &out.join(file)))?;
    } else if let Err(why) = build(&out) {
        missing = format!("the studio's page was not built, which needs Node.js 20 and npm: {why}");
        println!("cargo::warning={missing}");
        println!("cargo::rerun-if-env-changed=PATH");
        BUNDLE.iter().try_for_each(|file| fs::write(out.join(file), ""))?;
    }
    Ok(fs::write(out.join("missing"), missing)?)
}

/// Works on a copy, since a build must not write among the sources.
fn build(out: &Path) -> Result {
    let (web, copy_of_web) = (Path::new("web"), out.join("web"));
    let lock = |folder: &Path| fs::read(folder.join("package-lock.json")).ok();
    let is_installed = lock(web) == lock(&copy_of_web) && out.join("installed").exists();
    drop(fs::remove_dir_all(copy_of_web.join("src")));
    fs::create_dir_all(&copy_of_web)?;
    SOURCES.iter().try_for_each(|source| copy(&web.join(source), &copy_of_web.join(source)))?;
    if !is_installed {
        drop(fs::remove_file(out.join("installed")));
        let npm = if cfg!(windows) { "npm.cmd" } else { "npm" };
        run(Command::new(npm)
            .args(["ci", "--omit=dev", "--ignore-scripts", "--prefer-offline", "--no-audit"])
            .current_dir(&copy_of_web))?;
        fs::write(out.join("installed"), "")?;
    }
    run(Command::new("node").arg("build.mjs").arg(out).current_dir(&copy_of_web))
}

fn run(command: &mut Command) -> Result {
    let program = command.get_program().display().to_string();
    let output =
        command.stdin(Stdio::null()).output().map_err(|error| format!("`{program}`: {error}"))?;
    let said: String =
        String::from_utf8_lossy(&output.stderr).replace('\n', " ").chars().take(600).collect();
    if output.status.success() { Ok(()) } else { Err(format!("`{program}` failed: {said}").into()) }
}

fn copy(from: &Path, to: &Path) -> Result {
    if !from.is_dir() {
        return Ok(fs::copy(from, to).map(drop)?);
    }
    fs::create_dir_all(to)?;
    fs::read_dir(from)?.try_for_each(|entry| {
        let name = entry?.file_name();
        copy(&from.join(&name), &to.join(&name))
    })
}
