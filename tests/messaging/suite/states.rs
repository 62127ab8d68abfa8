//! The saved states of pipelines.

use teejoin::{Checkpoint, SavedState};

use super::*;

#[derive(Stage, Default)]
#[stage(on_checkpoint = save, on_restore = restore)]
pub struct Total {
    #[input(on_number)]
    input: Input<u64>,
    #[output]
    out: Output<u64>,
    total: u64,
}

impl Total {
    fn on_number(&mut self, n: u64) -> StageResult {
        self.total += n;
        self.out.emit(self.total);
        Ok(())
    }

    fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        checkpoint.save(&self.total)
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        self.total = saved.read()?;
        Ok(())
    }
}

/// Adds `n` to the total that `stage` keeps in `pipeline`, and returns that.
pub async fn add(
    store: &Store,
    pipeline: &str,
    stage: &str,
    n: u64,
) -> Result<u64, teejoin::Error> {
    let p = Pipeline::new().checkpoints(store, pipeline);
    let total = p.iter([n]).through(stage, Total::default()).fold(0, |_, total| total);
    p.run().await?;
    total.get()
}

on_each_store! {
    async fn each_pipeline_resumes_from_its_own_states(store: Store) {
        assert_eq!(add(&store, "one", "total", 1).await.unwrap(), 1);
        assert_eq!(add(&store, "one. other *", "a total", 10).await.unwrap(), 10);
        assert_eq!(add(&store, "one", "total", 2).await.unwrap(), 3);
        assert_eq!(add(&store, "one. other *", "a total", 10).await.unwrap(), 20);
    }

    async fn state_that_no_stage_claims_is_an_error_until_it_is_forgotten(store: Store) {
        add(&store, "one", "total", 1).await.unwrap();
        assert_mentions(
            add(&store, "one", "sum", 2).await.unwrap_err(),
            &["`total`", "reset that state"],
        );
        assert!(!store.forget_state("one", "tot").await.unwrap());
        assert!(store.forget_state("one", "total").await.unwrap());
        assert_eq!(add(&store, "one", "sum", 2).await.unwrap(), 2);
    }

    async fn a_name_belongs_to_one_run_until_that_has_ended_or_is_dropped(store: Store) {
        let start = async || {
            let p = Pipeline::new().checkpoints(&store, "one");
            let (sender, numbers) = p.sender();
            numbers.through("total", Total::default()).count();
            sender.send(1).await.unwrap();
            (p.start().await.unwrap(), sender)
        };
        let (running, _sender) = start().await;
        let (second, forgotten) =
            tokio::join!(add(&store, "one", "total", 10), store.forget_state("one", "total"));
        assert_mentions(second.unwrap_err(), &["checkpoint name `one` is in use"]);
        assert_refused(forgotten, Kind::InUse, &["`one`"]);
        running.shutdown(HOUR).await.unwrap();
        assert_eq!(add(&store, "one", "total", 10).await.unwrap(), 11);
        drop(start().await);
        add(&store, "one", "total", 0).await.unwrap();
    }
}
