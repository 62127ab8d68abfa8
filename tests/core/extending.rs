//! What `teejoin::extend` offers, used from outside the crate.

use std::sync::{Arc, Mutex};

use futures::FutureExt;
use futures::future::BoxFuture;
use teejoin::extend::{
    Accountable, BoxError, CustomMetrics, Failed, ItemOrigin, ResultSlot, RunResource, Slice,
    StateChanges, StateStore, States, Traced,
};
use teejoin::prelude::*;
use teejoin::{Checkpoint, Outcome, SavedState};

#[derive(Clone)]
struct Order(u32, ItemOrigin);

impl Traced for Order {
    fn origin(&self) -> ItemOrigin {
        self.1.clone()
    }
}

#[derive(Stage, Default)]
struct Share {
    #[input(on_order)]
    orders: Input<Order>,
    #[output]
    out: Output<u32>,
}

impl Share {
    fn on_order(&mut self, order: Order) -> StageResult {
        self.out.emit(12_u32.checked_div(order.0).ok_or("zero")?);
        Ok(())
    }
}

fn describe(failed: Failed<Order>) -> String {
    format!("{:?}: {}", failed.item.map(|order| order.0), failed.error)
}

#[tokio::test]
async fn a_failed_item_goes_to_the_error_output_and_the_others_go_on() {
    let p = Pipeline::new();
    let (ports, errors) = p.add_with_errors("share", Share::default(), describe);
    p.iter([3, 0, 4].map(|n| Order(n, ItemOrigin::default()))).to(ports.orders);
    let (out, errors) = (ports.out.collect::<Vec<_>>(), errors.collect::<Vec<_>>());
    assert_eq!(p.run().await.unwrap().stage("share#1").unwrap().errors(), 1);
    assert_eq!(out.get().unwrap(), [4, 3]);
    assert_eq!(errors.get().unwrap(), ["Some(0): zero"]);
}

#[derive(Clone, Default)]
struct Complaints(Arc<Mutex<Vec<String>>>);

impl Accountable for Complaints {
    fn item_failed(&self, cause: &str) -> bool {
        self.0.lock().unwrap().push(cause.to_owned());
        true
    }
}

#[tokio::test]
async fn a_failure_that_nothing_reads_is_left_to_the_items_origin() {
    let (p, complaints) = (Pipeline::new(), Complaints::default());
    let (ports, _unread) = p.add_with_errors("share", Share::default(), describe);
    let orders = [0, 6].map(|n| Order(n, ItemOrigin::new(complaints.clone())));
    p.iter(orders).endless(true).to(ports.orders);
    let out = ports.out.collect::<Vec<_>>();
    p.run().await.unwrap();
    assert_eq!(out.get().unwrap(), [2]);
    assert_eq!(*complaints.0.lock().unwrap(), ["stage `share#1` failed: zero"]);
}

#[derive(Clone, Debug, Default)]
struct Largest(u32);

impl CustomMetrics for Largest {
    fn subtract(&mut self, _: &Self) {}
}

#[derive(Default)]
struct Draft(Mutex<Option<(u32, Memory)>>);

impl RunResource for Draft {
    fn publish(&self) -> Result<(), BoxError> {
        let (sum, to) = self.0.lock().unwrap().take().ok_or("nothing was prepared")?;
        to.0.lock().unwrap().insert("published".into(), vec![sum as u8]);
        Ok(())
    }
}

#[derive(Clone, Default)]
struct Memory(Arc<Mutex<States>>);

impl StateStore for Memory {
    fn claim(&self) -> BoxFuture<'_, Result<States, BoxError>> {
        async { Ok(self.0.lock().unwrap().clone()) }.boxed()
    }

    fn save(&self, changes: StateChanges, _: bool) -> BoxFuture<'_, Result<(), BoxError>> {
        let saved = changes.into_iter().filter_map(|(key, state)| Some((key, state?)));
        self.0.lock().unwrap().extend(saved);
        async { Ok(()) }.boxed()
    }

    fn release(&self) -> BoxFuture<'static, ()> {
        async {}.boxed()
    }
}

#[derive(Stage, Default)]
#[stage(on_checkpoint = save, on_restore = restore, on_finish = finish)]
struct Sum {
    #[input(on_number)]
    numbers: Input<u32>,
    #[context]
    cx: StageContext,
    sum: u32,
    result: ResultSlot<u32>,
    destination: Memory,
}

impl Sum {
    fn on_number(&mut self, number: u32) -> StageResult {
        self.sum += number;
        self.cx.record(|largest: &mut Largest| largest.0 = largest.0.max(number));
        Ok(())
    }

    fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        checkpoint.save_bytes(self.sum.to_le_bytes().into());
        Ok(())
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        self.sum = u32::from_le_bytes(saved.as_bytes().try_into()?);
        Ok(())
    }

    fn finish(&mut self) -> StageResult {
        self.result.set(Some(self.sum));
        *self.cx.resource::<Draft>().0.lock().unwrap() = Some((self.sum, self.destination.clone()));
        if self.sum > 20 {
            self.cx.fail_at_end("the sum is too large");
        }
        Ok(())
    }
}

#[tokio::test]
async fn a_users_sink_resumes_from_a_users_store_and_publishes_only_on_success() {
    let (store, destination) = (Memory::default(), Memory::default());
    for (sum, published) in [(Some(9), 9), (Some(18), 18), (None, 18)] {
        let (p, result) = (Pipeline::new(), ResultSlot::default());
        p.keep_states_with(store.clone());
        let sink =
            Sum { result: result.clone(), destination: destination.clone(), ..Sum::default() };
        let ports = p.add_unnamed("sum", sink);
        let outcome = Outcome::new(result, ports.stage_ref());
        p.iter([2, 7]).to(ports.numbers);
        let running = p.start().await.unwrap();
        assert_eq!((running.wait().await.is_ok(), outcome.get().ok()), (sum.is_some(), sum));
        assert_eq!(destination.0.lock().unwrap()["published"], [published]);
        let summary = running.summary();
        assert_eq!(summary.stage("sum#1").unwrap().custom_metrics::<Largest>().unwrap().0, 7);
    }
}

#[derive(Stage, Default)]
struct Double {
    #[input(on_number, on_chunk = on_chunk)]
    numbers: Input<u64>,
    #[output]
    out: Output<u64>,
}

impl Double {
    fn on_number(&mut self, number: u64) -> StageResult {
        self.out.emit(number * 2);
        Ok(())
    }

    fn on_chunk(&mut self, slice: &mut Slice<'_>) -> Option<()> {
        slice.map_whole(&mut self.numbers, &mut self.out, |number| number * 2)
    }
}

#[tokio::test]
async fn chunks_and_single_items_keep_their_order() {
    let p = Pipeline::new();
    let doubled = p.iter(0..50_000).then("double", Double::default()).collect::<Vec<_>>();
    p.run().await.unwrap();
    assert!(doubled.get().unwrap().into_iter().eq((0..50_000).map(|number| number * 2)));
}
