//! `--seeds`: running a case in the simulator.
//!
//! Each seed has two simulations: a plain run, and a run that crashes and is started again.

use teejoin::config::printable;
use teejoin::testing::simulation::{
    chosen_seed, crash_within, fail_stores, random, run_seed, steps_taken,
};
use tracing::subscriber::NoSubscriber;

use super::trial::Trial;
use crate::failure::Failure;
use crate::terminal::say;

type Faults = Result<Vec<String>, Failure>;

/// That of a main thread on Linux, where files are loaded otherwise.
const STACK: usize = 8 << 20;
/// So many steps see a run through its start.
const EARLY: u64 = 64;

/// Gives the ways in which the case has failed, under the first seed that shows any.
pub fn run(trial: &Trial<'_>, count: u64) -> Faults {
    for variable in ["TEEJOIN_SEED", "TEEJOIN_STEPS"] {
        if std::env::var(variable).is_ok_and(|it| !it.is_empty() && it.parse::<u64>().is_err()) {
            return Err(Failure::refused(format_args!("{variable} must be a number")));
        }
    }
    for seed in chosen_seed().map_or(0..=count - 1, |seed| seed..=seed) {
        let mut steps = 0;
        let measured = &mut steps;
        let mut faults = simulate(seed, "a plain run", || async move {
            plainly(trial).await.inspect(|_| *measured = steps_taken())
        })?;
        if faults.is_empty() {
            faults = simulate(seed, "a crash and a second run", || after_a_crash(trial, steps))?;
            faults.iter_mut().for_each(|fault| fault.insert_str(0, "after a crash, "));
        }
        if !faults.is_empty() {
            faults.push(format!(
                "under seed {seed}. TEEJOIN_SEED={seed} before this command repeats it, and traces it"
            ));
            return Ok(faults);
        }
    }
    Ok(Vec::new())
}

async fn plainly(trial: &Trial<'_>) -> Faults {
    Ok(trial.judge(trial.start().await?.await))
}

/// `steps` is the length of the plain run.
async fn after_a_crash(trial: &Trial<'_>, steps: u64) -> Faults {
    // What is done to the first run would be warned of.
    let quiet = tracing::subscriber::set_default(NoSubscriber::new());
    fail_stores(if random(0..2) == 0 { 0.0 } else { 0.05 });
    let first = async {
        drop(plainly(trial).await);
        // The process must be gone, even if the run ends before the crash.
        loop {
            tokio::task::yield_now().await;
        }
    };
    let beyond_the_end = steps + steps / 4 + EARLY;
    crash_within::<()>(if random(0..4) == 0 { EARLY } else { beyond_the_end }, first).await;
    fail_stores(0.0);
    drop(quiet);
    match trial.start().await {
        // The records come again, on top of any state that they have left. No case says what results.
        Ok(ending) if trial.fixture.has_stores => Ok(trial.judge_error(ending.await)),
        Ok(ending) => Ok(trial.judge(ending.await)),
        Err(Failure::Refused(why) | Failure::Failed(why)) => {
            Ok(vec![format!("it could not start again: {}", trial.fixture.without_scratch(&why))])
        }
        Err(other) => Err(other),
    }
}

/// A simulation needs a thread that is in no runtime.
fn simulate<F: Future<Output = Faults>>(
    seed: u64,
    title: &str,
    test: impl FnOnce() -> F + Send,
) -> Faults {
    if chosen_seed().is_some() {
        say(format_args!("seed {seed}, {title}:"));
    }
    let ended = std::thread::scope(|threads| {
        let builder = std::thread::Builder::new().stack_size(STACK);
        builder.spawn_scoped(threads, || run_seed(seed, test())).map(|thread| thread.join())
    });
    match ended.map_err(Failure::failed)? {
        Ok(Ok(faults)) => faults,
        Ok(Err(hang)) => {
            Ok(vec![hang.to_string().lines().map(printable).collect::<Vec<_>>().join("\n")])
        }
        Err(_panic) => Ok(vec!["it panicked".to_owned()]),
    }
}
