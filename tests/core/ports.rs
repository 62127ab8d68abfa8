//! The kinds of port: groups, optional outputs, pulled inputs and paused ones.

use teejoin::TryRecvError;

use crate::support::*;

/// Sends what comes on input `i` to the output at the other end of the group.
#[derive(Stage)]
struct Cross<T: Send + 'static> {
    #[input(on_item, on_end = on_end)]
    inputs: Group<Input<T>>,
    #[output]
    outputs: Group<Output<T>>,
    ended: Log,
}

impl<T: Send + 'static> Cross<T> {
    fn on_item(&mut self, index: usize, item: T) -> StageResult {
        let last = self.outputs.len() - 1;
        self.outputs[last - index].emit(item);
        Ok(())
    }

    fn on_end(&mut self, index: usize) -> StageResult {
        self.ended.note(index)
    }
}

/// For each pushed item, reports what `try_recv` finds.
#[derive(Stage, Default)]
struct Peek {
    #[input(on_ask)]
    ask: Input<()>,
    #[input]
    pulled: Pull<u64>,
    #[output]
    found: Output<Result<u64, TryRecvError>>,
    #[output(optional)]
    asked: Output<()>,
}

impl Peek {
    fn on_ask(&mut self, (): ()) -> StageResult {
        self.found.emit(self.pulled.try_recv());
        self.asked.emit(());
        Ok(())
    }
}

/// Passes on what it pulls, and cancels every wait that is not served promptly.
#[derive(Stage, Default)]
#[stage(on_start = drain)]
struct Impatient {
    #[input]
    pulled: Pull<u64>,
    #[output]
    out: Output<u64>,
}

impl Impatient {
    async fn drain(&mut self) -> StageResult {
        loop {
            tokio::select! {
                item = self.pulled.recv() => match item {
                    Some(n) => self.out.send(n).await?,
                    None => return Ok(()),
                },
                () = tokio::task::yield_now() => {}
            }
        }
    }
}

/// Lets one item through for each ticket.
#[derive(Stage, Default)]
#[stage(on_start = shut)]
struct Turnstile {
    #[input(on_item)]
    items: Input<u64>,
    #[input(on_ticket)]
    tickets: Input<()>,
    #[output]
    out: Output<u64>,
}

impl Turnstile {
    fn shut(&mut self) -> StageResult {
        self.items.pause();
        self.tickets.resume();
        Ok(())
    }

    fn on_item(&mut self, n: u64) -> StageResult {
        self.out.emit(n);
        self.shut()
    }

    fn on_ticket(&mut self, (): ()) -> StageResult {
        self.items.resume();
        self.tickets.pause();
        Ok(())
    }
}

on_both_runtimes!(
    async fn a_generic_stage_tells_the_ports_of_a_group_apart() {
        for p in pipelines() {
            let ended = Log::default();
            let cross = p.add(
                "cross",
                Cross { inputs: Group::new(3), outputs: Group::new(3), ended: ended.clone() },
            );
            for (text, input) in ["tee", "and", "join"].into_iter().zip(cross.inputs) {
                p.iter(text.chars()).to(input);
            }
            let texts = Vec::from_iter(cross.outputs.into_iter().map(Flow::collect::<String>));
            p.run().await.unwrap();
            assert_eq!(
                Vec::from_iter(texts.iter().map(|text| text.get().unwrap())),
                ["join", "and", "tee"]
            );
            let mut ended = ended.entries();
            ended.sort();
            assert_eq!(ended, ["0", "1", "2"]);
        }
    }

    async fn try_pull_tells_empty_from_ended_and_a_loose_optional_output_counts_its_items() {
        let p = Pipeline::new();
        let peek = p.add("peek", Peek::default());
        let ((ask, asks), (number, numbers)) = (p.sender(), p.sender());
        asks.to(peek.ask);
        numbers.to(peek.pulled);
        let mut found = peek.found.receiver();
        let running = p.start().await.unwrap();
        let mut peek = async || {
            ask.send(()).await.unwrap();
            found.recv().await.unwrap()
        };
        assert_eq!(peek().await, Err(TryRecvError::Empty));
        number.send(7).await.unwrap();
        running.inject(Mark).await.unwrap();
        number.close();
        assert_eq!([peek().await, peek().await], [Ok(7), Err(TryRecvError::Ended)]);
        assert_eq!(running.shutdown(HOUR).await.unwrap().stage("peek").unwrap().dropped(), 3);
    }

    async fn a_pull_that_loses_a_select_loses_no_item() {
        let p = Pipeline::new().capacity(1);
        let stage = p.add("impatient", Impatient::default());
        p.iter(0..2_000).through("slow", Then::slow()).to(stage.pulled);
        let all = stage.out.capacity(64).collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(all.get().unwrap(), Vec::from_iter(0..2_000));
    }
);

on_a_paused_clock!(
    async fn a_paused_input_gives_nothing_until_it_is_resumed() {
        for p in pipelines() {
            let stage = p.add("turnstile", Turnstile::default());
            p.iter(0..).to(stage.items);
            p.iter([(); 30]).to(stage.tickets);
            let out = watch(stage.out, "out");
            let _running = p.start().await.unwrap();
            tokio::time::sleep(SECOND).await;
            assert_eq!(out.entries(), Vec::from_iter((0..30).map(|n| n.to_string())));
        }
    }
);
