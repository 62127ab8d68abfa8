//! Running cases, each on a thread of its own, and reporting those that panic or hang.

use std::collections::BTreeMap;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, Once};
use std::time::Duration;
use std::{env, panic, thread};

use fastrand::Rng;

use crate::mutate::Mutator;

const WATCHDOG: Duration = Duration::from_secs(60);
const CASE: &str = "case of ";

/// The place and message of the first panic of a case, by the name of its threads.
static PANICS: Mutex<BTreeMap<String, (String, String)>> = Mutex::new(BTreeMap::new());

/// A hook also sees the panics that the runtime catches and turns into errors.
fn note_panics() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let thread = thread::current();
            let Some(name) = thread.name().filter(|name| name.starts_with(CASE)) else {
                return usual(info);
            };
            let place = info.location().map(ToString::to_string).unwrap_or_default();
            PANICS.lock().unwrap().entry(name.to_owned()).or_insert((place, info.to_string()));
        }));
    });
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect("it is a number"))
}

/// Gives `case` that many inputs. It tells whether the parser took the input.
///
/// It goes on after a panic, and reports the shortest input for each place that has panicked.
pub fn fuzz(
    cases: u64,
    mutator: &Mutator,
    case: impl AsyncFnOnce(&[u8], &mut Rng) -> bool + Clone + Send + 'static,
) {
    note_panics();
    let (first, cases) = (setting("TEEJOIN_SEED", 0), setting("TEEJOIN_CASES", cases));
    let name = format!("{CASE}{:?}", thread::current().id());
    let (mut failures, mut taken) = (BTreeMap::<String, (usize, String)>::new(), 0);
    for seed in first..first + cases {
        let mut rng = Rng::with_seed(seed);
        let input = mutator.input(&mut rng);
        let (done, outcome) = channel();
        let (case, bytes, blocking) = (case.clone(), input.clone(), name.clone());
        let work = move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let runtime = runtime.enable_time().thread_name(blocking).build().unwrap();
            let _ = done.send(runtime.block_on(case(&bytes, &mut rng)));
        };
        thread::Builder::new().name(name.clone()).spawn(work).unwrap();
        let outcome = outcome.recv_timeout(WATCHDOG);
        taken += u64::from(outcome == Ok(true));
        let hangs = outcome == Err(RecvTimeoutError::Timeout);
        let panic = PANICS.lock().unwrap().remove(&name);
        if let Some((place, why)) = panic.or(hangs.then(|| (String::new(), "it hangs".into())))
            && failures.get(&place).is_none_or(|(length, _)| input.len() < *length)
        {
            let shown = input.escape_ascii();
            let report = format!("TEEJOIN_SEED={seed} TEEJOIN_CASES=1\ninput: b\"{shown}\"\n{why}");
            failures.insert(place, (input.len(), report));
        }
        if hangs {
            break;
        }
    }
    println!("{cases} cases, of which the parser took {taken}");
    let reports: Vec<_> = failures.into_values().map(|(_, report)| report).collect();
    assert!(reports.is_empty(), "\n{}", reports.join("\n\n"));
    assert!(cases < 100 || taken > 0, "every input was refused, so little was tested");
}
