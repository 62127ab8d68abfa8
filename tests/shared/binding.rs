//! Declaring variables, and binding the fields of stages to them.

use teejoin::messaging::Store;
use teejoin::shared::*;
use teejoin::stages::Replicas;
use teejoin::{Restart, Retry};

use crate::support::*;

/// Counts its items, and fails on 13.
#[derive(Stage, Default)]
struct Tally {
    #[input(on_item)]
    input: Input<u32>,
    #[output]
    out: Output<u32>,
    #[shared]
    seen: SharedMut<Counter>,
}

impl Tally {
    fn on_item(&mut self, item: u32) -> StageResult {
        self.seen.post(CounterOp::Add(1))?;
        self.out.emit(Some(item).filter(|&item| item != 13).ok_or("unlucky")?);
        Ok(())
    }
}

#[derive(Stage, Default)]
#[stage(on_start = start)]
struct Changes {
    #[shared(limit)]
    watched: Shared<Value<u32>>,
    #[feed(on_change)]
    changes: Feed<Snapshot<Value<u32>>>,
    #[output]
    out: Output<u32>,
}

impl Changes {
    fn start(&mut self) -> StageResult {
        self.changes = Feed::stream(self.watched.watch());
        Ok(())
    }

    fn on_change(&mut self, now: Snapshot<Value<u32>>) -> StageResult {
        self.out.emit(now.0);
        Ok(())
    }
}

/// A tally with a variable of its own.
struct Counted;

impl Composite for Counted {
    type Ports = (Target<u32>, Flow<u32>);

    fn build(self, p: &Pipeline) -> Self::Ports {
        p.declare(Variable::new("seen", Counter(100)).mutable());
        let tally = p.add("tally", Tally::default());
        (tally.input, tally.out)
    }
}

fn seen(scope: Scope) -> Variable<Counter, Mutable> {
    Variable::new("seen", Counter(0)).scope(scope).mutable()
}

async fn counts_of<const N: usize>(p: Pipeline, names: [&str; N]) -> [i64; N] {
    let running = p.start().await.unwrap();
    running.wait().await.unwrap();
    names.map(|name| running.variable::<Counter>(name).unwrap().peek().0)
}

fn two_tallies_in_two_replicas(scope: Scope) -> Pipeline {
    let p = Pipeline::new();
    p.declare(seen(scope));
    let copy = |f: Flow<u32>| f.through("a", Tally::default()).through("b", Tally::default());
    let _ = p.iter(100..164).replicate("r", Replicas::ordered(2), copy).count();
    p
}

on_both_runtimes! {
    async fn the_scope_decides_who_shares_a_copy() {
        let p = two_tallies_in_two_replicas(Scope::Private);
        let [a0, a1, b0] = counts_of(p, ["r/0/a.seen", "r/1/a.seen", "r/0/b.seen"]).await;
        assert_eq!((a0 + a1, b0), (64, a0));
        let p = two_tallies_in_two_replicas(Scope::Static);
        assert_eq!(counts_of(p, ["r/*/a.seen", "r/*/b.seen"]).await, [64, 64]);
        assert_eq!(counts_of(two_tallies_in_two_replicas(Scope::Public), ["seen"]).await, [128]);
    }

    async fn a_composites_variable_hides_a_public_one_only_inside_it() {
        let p = Pipeline::new();
        p.declare(seen(Scope::Public));
        let _ = p.iter(0..3).through("inner", Counted).through("outer", Tally::default()).count();
        assert_eq!(counts_of(p, ["inner/tally.seen", "seen"]).await, [103, 3]);
    }

    async fn validation_lists_every_field_that_cannot_be_bound() {
        let p = Pipeline::new();
        p.declare(Variable::new("count", Counter(0)).scope(Scope::Public));
        p.declare(Variable::new("limit", Value("ten")).scope(Scope::Public));
        p.declare(Variable::new("limit", Value("ten")).scope(Scope::Public));
        p.declare(Variable::new("count", Counter(0)).scope(Scope::Public).eternal().store(&Store::memory()));
        p.declare(Variable::new("a.b", Counter(0)).scope(Scope::Public));
        let constant = Tally { seen: SharedMut::named("count"), ..Tally::default() };
        let flow = p.add("changes", Changes::default()).out.through("inner", Counted);
        let _ = flow.through("missing", Tally::default()).through("constant", constant).count();
        let error = p.run().await.unwrap_err();
        assert_eq!(error.faults().len(), 6, "{error}");
        assert_mentions(error, &[
            "`limit` is declared twice",
            "`count` is declared again with another type or other modifiers",
            "`a.b`: a name has",
            "`changes.watched`: the variable `limit` is a `Value<&str>`, not a `Value<u32>`",
            "`missing.seen`: no variable `seen` is declared for it; it sees `count`, `limit`",
            "`constant.seen`: the variable `count` is constant",
        ]);
    }

    async fn a_run_gives_out_only_the_handles_that_were_declared() {
        let p = Pipeline::new();
        p.declare(Variable::new("limit", Value(1_u32)).scope(Scope::Public));
        let running = p.start().await.unwrap();
        assert_mentions(running.variable_mut::<Value<u32>>("limit").unwrap_err(), &["constant"]);
        assert_mentions(running.variable::<Counter>("limit").unwrap_err(), &["not a `Counter`"]);
        assert_mentions(running.variable::<Counter>("limt").unwrap_err(), &["limt", "limit"]);
    }

    async fn a_watch_feeds_a_stage_until_shutdown() {
        let limit = Variable::new("limit", Value(1_u32)).mutable().open().await.unwrap();
        let p = Pipeline::new();
        p.share(&limit);
        let mut changes = p.add("changes", Changes::default()).out.receiver();
        let running = p.start().await.unwrap();
        assert_eq!(changes.recv().await, Some(1));
        limit.set(2).await.unwrap();
        assert_eq!(changes.recv().await, Some(2));
        running.shutdown(HOUR).await.unwrap();
    }

    async fn a_restarted_stage_finds_its_variable() {
        let p = Pipeline::new();
        p.declare(seen(Scope::Private));
        let tally = Restart::new(Retry::attempts(2).backoff(MILLI, MILLI), Tally::default);
        let _ = p.iter([12, 13, 14]).through("tally", tally).count();
        assert_eq!(counts_of(p, ["tally.seen"]).await, [3]);
    }

    async fn a_replacement_finds_the_variable_and_a_refused_edit_declares_nothing() {
        let p = Pipeline::new();
        let (sender, items) = p.sender();
        let mut out = items.through("c", Counted).receiver();
        let running = p.start().await.unwrap();
        for _ in 0..2 {
            sender.send(1).await.unwrap();
            out.recv().await.unwrap();
            let edit = running.edit().await;
            let _ = edit.replace("c", Counted);
            edit.apply(HOUR).await.unwrap();
        }
        assert_eq!(running.variable::<Counter>("c/tally.seen").unwrap().peek().0, 102);

        let edit = running.edit().await;
        edit.declare(Variable::new("other", Counter(0)).scope(Scope::Public));
        edit.replace("c", Tally::default());
        assert_mentions(edit.apply(HOUR).await.unwrap_err(), &["no variable `seen`"]);
        assert!(running.variable::<Counter>("other").is_err());
    }

    async fn a_plain_stage_that_outruns_the_store_is_held_back_and_flushed_at_the_end() {
        let store = Store::memory();
        let variable = || seen(Scope::Public).eternal().store(&store).protocol(Protocol::Buffered);
        let p = Pipeline::new().fusion(Fusion::Always);
        p.declare(variable().linger(HOUR));
        let queued = Log::default();
        let counter = variable().linger(HOUR).open().await.unwrap();
        let note = queued.clone();
        let behind = move |n: &u32| {
            if i64::from(*n) - counter.peek().0 > 20_000 {
                note.note(n).unwrap();
            }
            true
        };
        let _ = p.iter(14..60_014).through("tally", Tally::default()).filter(behind).count();
        assert_eq!(counts_of(p, ["seen"]).await, [60_000]);
        assert_eq!(queued.entries().first(), None);
    }

    async fn a_checkpoint_commits_only_after_the_buffered_writes_before_it() {
        let store = Store::memory();
        let queue = store.queue::<u32>("items").await.unwrap();
        queue.send(&1).await.unwrap();
        let p = Pipeline::new().checkpoint_interval(MILLI);
        let variable = seen(Scope::Public).eternal().store(&store);
        p.declare(variable.protocol(Protocol::Buffered).linger(HOUR));
        let consumer = queue.consumer().await.unwrap();
        let _ = p.consume(consumer).through("tally", Tally::default()).count();
        let running = p.start().await.unwrap();
        while queue.backlog().await.unwrap() > 0 {
            tokio::time::sleep(MILLI).await;
        }
        assert_eq!(running.variable::<Counter>("seen").unwrap().peek().0, 1);
    }
}
