//! Checkpoints when a stage fails.

use std::sync::atomic::{AtomicBool, Ordering};

use teejoin::{Restart, Retry};

use super::*;

on_a_paused_clock! {
    async fn a_restart_rewinds_only_the_sources_above_it() {
        let (p, above, beside) = (Pipeline::new(), World::default(), World::default());
        let crashed = Arc::new(AtomicBool::new(false));
        let flaky = move || {
            let crashed = Arc::clone(&crashed);
            Then::new(move |n| {
                let crashes = n == 4 && !crashed.swap(true, Ordering::Relaxed);
                async move { if crashes { Err("crash".into()) } else { Ok(n) } }
            })
        };
        let offsets = beside.source(&p, 9, false, NO_LIMIT).named("other source");
        let world = beside.clone();
        offsets.for_each(move |offset| {
            world.excuse(offset);
            world.0.lock().unwrap().done.push(offset);
        });
        let offsets = above.source(&p, 9, false, NO_LIMIT).through("slow", Then::slow());
        above.sink(offsets.through("flaky", Restart::new(Retry::attempts(2), flaky)));
        let running = p.start().await.unwrap();
        until(|| (above.committed(), beside.committed()) == (9, 9) || running.has_ended()).await;
        running.shutdown(SECOND).await.unwrap();
        assert_eq!(beside.done(), Vec::from_iter(0..9));
    }
}
