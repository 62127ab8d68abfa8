//! Running one graph under many settings.

use std::fmt::Debug;

use super::run::wait_for_end;
use super::site::Site;
use crate::{Fusion, Outcome, Pipeline};

const FUSIONS: [Fusion; 3] = [Fusion::Auto, Fusion::Off, Fusion::Always];
/// The default, one that cuts chunks unevenly, and the smallest.
const CAPACITIES: [usize; 4] = [1024, 7, 2, 1];

/// Builds and runs a graph under each [`Fusion`] with capacities of 1,024, 7, 2 and 1, and returns
/// the result that they all gave.
///
/// Where the order of items is unspecified, collect them into a set or a sum.
///
/// # Panics
///
/// If a run fails, does not end or gives another result. The message names its settings.
///
/// # Cancel safety
///
/// Dropping the future aborts the run that is under way.
///
/// ```
/// # use teejoin::testing::same_under_all_settings;
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// let sum = same_under_all_settings(|p| p.iter(1..=100).fold(0, |sum, n| sum + n)).await;
/// assert_eq!(sum, 5050);
/// # }
/// ```
#[track_caller]
pub fn same_under_all_settings<R: PartialEq + Debug>(
    mut build: impl FnMut(&Pipeline) -> Outcome<R>,
) -> impl Future<Output = R> {
    let site = Site::of_caller();
    async move {
        let mut first: Option<(String, R)> = None;
        for (fusion, capacity) in FUSIONS.into_iter().flat_map(|f| CAPACITIES.map(|c| (f, c))) {
            let settings = format!("`Fusion::{fusion:?}` and capacity {capacity}");
            let p = Pipeline::new().fusion(fusion).capacity(capacity);
            let outcome = build(&p);
            let result = result_of(p, outcome).await;
            let result = result.unwrap_or_else(|why| site.fail(format!("with {settings}: {why}")));
            match &first {
                None => first = Some((settings, result)),
                Some((_, expected)) if *expected == result => {}
                Some((others, expected)) => site.fail(format!(
                    "the results differ\nwith {others}: {expected:?}\nwith {settings}: {result:?}"
                )),
            }
        }
        first.expect("there are settings").1
    }
}

async fn result_of<R>(p: Pipeline, outcome: Outcome<R>) -> Result<R, Box<dyn std::error::Error>> {
    let running = p.start().await?;
    let ended = wait_for_end(&running).await?;
    Ok(ended.and_then(|_| outcome.get())?)
}
