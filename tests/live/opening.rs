//! `on_open`: a stage that cannot start is found before anything moves.

use super::*;

#[derive(Stage, Default)]
#[stage(on_open = open, on_start = start)]
struct Door {
    #[input(on_item)]
    input: Input<u64>,
    #[output]
    out: Output<u64>,
    is_locked: bool,
    is_open: bool,
    starts: Arc<AtomicU64>,
}

impl Door {
    fn open(&mut self) -> StageResult {
        self.is_open = !self.is_locked;
        if self.is_open { Ok(()) } else { Err("it is locked".into()) }
    }

    fn start(&mut self) -> StageResult {
        assert!(self.is_open);
        self.starts.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    fn on_item(&mut self, item: u64) -> StageResult {
        self.out.emit(12_u64.checked_div(item).ok_or("zero")?);
        Ok(())
    }
}

on_both_runtimes! {
    async fn an_edit_whose_stage_cannot_open_is_refused_and_the_old_graph_runs_on() {
        let p = Pipeline::new();
        let (sender, items) = p.sender();
        let mut results = items.through("door", Door::default()).receiver();
        let running = p.start().await.unwrap();
        let edit = running.edit().await;
        edit.replace("door", Door { is_locked: true, ..Door::default() });
        let error = edit.apply(HOUR).await.unwrap_err();
        assert_eq!(error.kind(), teejoin::ErrorKind::Invalid);
        assert_eq!(error.faults()[0].to_string(), "`door`: it is locked");
        sender.send(4).await.unwrap();
        assert_eq!(results.recv().await, Some(3));
    }

    async fn no_stage_starts_if_one_cannot_open() {
        let (p, starts) = (Pipeline::new(), Arc::<AtomicU64>::default());
        let door = |is_locked| Door { is_locked, starts: Arc::clone(&starts), ..Door::default() };
        p.iter([1]).through("first", door(false)).through("second", door(true)).count();
        let error = p.start().await.unwrap().ready().await.unwrap_err();
        assert_eq!((error.stage(), starts.load(Ordering::Relaxed)), (Some("second"), 0));
    }

    async fn a_restarted_stage_is_opened_again() {
        let p = Pipeline::new();
        let retry = teejoin::Retry::attempts(2).backoff(Duration::ZERO, Duration::ZERO);
        let door = teejoin::Restart::new(retry, Door::default);
        let results = p.iter([3, 0, 4]).through("door", door).collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(results.get().unwrap(), [4, 3]);
    }
}
