//! The order of a stage's hooks, however it ends.

use crate::support::*;

#[derive(Stage, Default)]
#[stage(on_validate = validate, on_start = start, on_finish = finish, on_close = close)]
struct Diary {
    #[input(on_item, on_end = on_end)]
    input: Input<u64>,
    #[output]
    out: Output<u64>,
    #[context]
    cx: StageContext,
    log: Log,
    fails_at: &'static str,
}

impl Diary {
    fn note(&self, event: &str) -> StageResult {
        assert_eq!(self.cx.name(), "diary");
        self.log.note(event)?;
        if event == self.fails_at { Err(event.into()) } else { Ok(()) }
    }

    fn validate(&mut self) -> StageResult {
        self.note("validate")
    }

    async fn start(&mut self) -> StageResult {
        tokio::task::yield_now().await;
        self.note("start")
    }

    fn on_item(&mut self, _: u64) -> StageResult {
        self.note("item")
    }

    fn on_end(&mut self) -> StageResult {
        self.note("end")
    }

    async fn finish(&mut self) -> StageResult {
        self.out.send(99).await?;
        self.note("finish")
    }

    async fn close(&mut self) -> StageResult {
        tokio::task::yield_now().await;
        self.note("close")
    }
}

async fn diary(fails_at: &'static str) -> (String, Result<Vec<u64>, teejoin::Error>) {
    let (p, log) = (Pipeline::new(), Log::default());
    let diary = Diary { log: log.clone(), fails_at, ..Diary::default() };
    let all = p.iter([1]).through("diary", diary).collect();
    let result = p.run().await.and_then(|_| all.get());
    (log.entries().join(" "), result)
}

on_both_runtimes!(
    async fn hooks_run_in_order_and_on_finish_may_send() {
        let (events, result) = diary("").await;
        assert_eq!(events, "validate start item end finish close");
        assert_eq!(result.unwrap(), [99]);
    }

    async fn after_an_error_only_on_close_runs_and_only_if_the_stage_started() {
        for (fails_at, expected) in [
            ("validate", "validate"),
            ("start", "validate start close"),
            ("item", "validate start item close"),
            ("end", "validate start item end close"),
            ("finish", "validate start item end finish close"),
            ("close", "validate start item end finish close"),
        ] {
            let (events, result) = diary(fails_at).await;
            assert_eq!(events, expected);
            assert_mentions(result.unwrap_err(), &["diary", fails_at]);
        }
    }

    async fn the_neighbours_of_a_failed_stage_close_without_finishing() {
        for p in pipelines() {
            let (log, (sender, flow)) = (Log::default(), p.sender());
            let flow = flow.through("before", Spy::on_hooks(&log)).try_map(|_| Err("bad"));
            flow.through("after", Spy::on_hooks(&log)).for_each(drop);
            let running = p.start().await.unwrap();
            running.ready().await.unwrap();
            sender.send(1).await.unwrap();
            running.wait().await.unwrap_err();
            assert_eq!(log.entries(), ["close"; 2]);
        }
    }

    async fn ready_fails_with_on_start() {
        let p = Pipeline::new();
        p.iter([1])
            .through("diary", Diary { fails_at: "start", ..Diary::default() })
            .for_each(drop);
        let running = p.start().await.unwrap();
        assert_eq!(running.ready().await.unwrap_err().stage(), Some("diary"));
    }

    async fn an_empty_pipeline_ends_at_once() {
        assert!(Pipeline::new().run().await.unwrap().stages().is_empty());
    }
);
