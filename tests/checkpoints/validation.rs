//! Graphs that checkpoints cannot pass.

use super::*;

#[derive(Stage, Default)]
#[stage(on_finish = finish)]
struct Hoarder {
    #[input(on_item)]
    input: Input<u64>,
    #[input]
    more: Pull<u64>,
}

impl Hoarder {
    fn on_item(&mut self, _: u64) -> StageResult {
        Ok(())
    }

    fn finish(&mut self) -> StageResult {
        Ok(())
    }
}

on_a_paused_clock! {
    async fn an_undeclared_holder_a_pulled_input_and_a_loop_are_each_named() {
        let p = Pipeline::new();
        let [pushed, pulled, looped] = World::default().source(&p, 1, true, 1).broadcast();
        let hoarder = p.add("hoarder", Hoarder::default());
        pushed.to(hoarder.input);
        pulled.to(hoarder.more);
        let back = p.add("back", Then::slow());
        looped.merge(back.out).named("round").to(back.input);
        let error = p.run().await.unwrap_err();
        assert_eq!(error.faults().len(), 3, "{error}");
        assert_mentions(error, &["hoarder", "`checkpoints = holds`", "pulled input", "round", "loop"]);
    }

    async fn an_edit_is_held_to_the_same_rules() {
        let (p, world) = (Pipeline::new(), World::default());
        world.sink(world.source(&p, 1, false, 1));
        let running = p.start().await.unwrap();
        let edit = running.edit().await;
        edit.insert("source", |flow| flow.through("spy", Spy::default()));
        assert_mentions(edit.apply(SECOND).await.unwrap_err(), &["spy", "may hold items"]);
    }
}
