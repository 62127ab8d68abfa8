use std::future::pending;

use futures::FutureExt;
use teejoin::prelude::*;
use teejoin::testing::{model, simulate, simulation};
use teejoin::{ErrorKind, RequestError, Responder, Restart, Retry, WeakAddress};
use tokio::sync::oneshot;

use crate::{SECOND, settle};

#[derive(Debug, PartialEq)]
struct Add(u32);
struct Get;
struct Block(oneshot::Receiver<()>);
struct Panic;
struct Fail;
struct Await(usize);

#[derive(Stage, Default)]
#[message(Add, on_add)]
#[message(Get -> Vec<u32>, on_get)]
#[message(Block, on_block)]
#[message(Panic, on_panic)]
#[message(Fail, on_fail)]
#[message(Await -> u32, on_await, later)]
struct List {
    numbers: Vec<u32>,
    waiting: Vec<(usize, Responder<u32>)>,
}

impl List {
    fn on_add(&mut self, Add(number): Add) -> StageResult {
        self.numbers.push(number);
        let due = self.waiting.extract_if(.., |(index, _)| *index + 1 == self.numbers.len());
        due.for_each(|(_, caller)| caller.reply(number));
        Ok(())
    }

    fn on_get(&mut self, _: Get) -> StageResult<Vec<u32>> {
        Ok(self.numbers.clone())
    }

    async fn on_block(&mut self, Block(until): Block) -> StageResult {
        until.await.ok();
        Ok(())
    }

    fn on_panic(&mut self, _: Panic) -> StageResult {
        panic!("on purpose")
    }

    fn on_fail(&mut self, _: Fail) -> StageResult {
        Err("no".into())
    }

    fn on_await(&mut self, Await(index): Await, caller: Responder<u32>) -> StageResult {
        self.waiting.push((index, caller));
        Ok(())
    }
}

async fn blocked(list: &Address<List>) -> oneshot::Sender<()> {
    let (release, until) = oneshot::channel();
    list.tell(Block(until)).await.unwrap();
    settle().await;
    release
}

fn kind(cause: &RequestError) -> Option<ErrorKind> {
    if let RequestError::Failed(error) = cause { Some(error.kind()) } else { None }
}

#[tokio::test(start_paused = true)]
async fn a_full_mailbox_refuses_or_waits_and_a_cancelled_tell_is_withdrawn() {
    let (list, _) = teejoin::spawn("list", List::default()).await.unwrap();
    list.set_capacity(2);
    let release = blocked(&list).await;
    list.try_tell(Add(1)).unwrap();
    list.try_tell(Add(2)).unwrap();
    let refused = list.try_tell(Add(9)).unwrap_err();
    assert!(refused.is_full());
    assert_eq!(refused.into_inner(), Add(9));
    assert!(tokio::time::timeout(SECOND, list.tell(Add(9))).await.is_err());

    let (third, fourth, ()) = tokio::join!(list.tell(Add(3)), list.tell(Add(4)), async {
        settle().await;
        drop(release);
    });
    third.and(fourth).unwrap();
    assert_eq!(list.ask(Get).await.unwrap(), [1, 2, 3, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_reply_can_be_given_later() {
    let (list, _) = teejoin::spawn("list", List::default()).await.unwrap();
    let (second, _, _) = tokio::join!(list.ask(Await(1)), list.tell(Add(7)), list.tell(Add(8)));
    assert_eq!(second.unwrap(), 8);
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_is_never_given_is_an_error() {
    let (list, running) = teejoin::spawn("list", List::default()).await.unwrap();
    let (answer, ended) = tokio::join!(list.ask(Await(5)), running.shutdown(SECOND));
    ended.unwrap();
    let error = answer.unwrap_err();
    assert!(matches!(error.cause(), RequestError::Dropped) && !error.is_unhandled());
}

#[tokio::test(start_paused = true)]
async fn after_a_failure_only_messages_that_no_handler_saw_come_back() {
    let (list, running) = teejoin::spawn("list", List::default()).await.unwrap();
    let (first, second) = tokio::join!(list.ask(Panic), list.ask(Add(1)));
    let (first, second) = (first.unwrap_err(), second.unwrap_err());
    assert_eq!((kind(first.cause()), first.is_unhandled()), (Some(ErrorKind::Panic), false));
    assert_eq!(kind(second.cause()), Some(ErrorKind::Panic));
    assert_eq!(second.into_message(), Some(Add(1)));

    assert_eq!(running.wait().await.unwrap_err().kind(), ErrorKind::Panic);
    assert!(list.tell(Add(2)).await.unwrap_err().is_closed());
    let late = list.ask(Add(3)).await.unwrap_err();
    assert_eq!(kind(late.cause()), Some(ErrorKind::Panic));
    assert_eq!(late.into_message(), Some(Add(3)));
}

#[tokio::test(start_paused = true)]
async fn the_error_of_a_told_message_goes_to_the_policy() {
    let (list, running) = teejoin::spawn("list", List::default()).await.unwrap();
    list.tell(Fail).await.unwrap();
    assert_eq!(running.wait().await.unwrap_err().to_string(), "stage `list` failed: no");

    let p = Pipeline::new();
    let list = p.add("list", List::default()).on_error(OnError::Skip).address;
    list.tell(Fail).await.unwrap();
    let running = p.start().await.unwrap();
    list.ask(Fail).await.unwrap_err();
    drop(list);
    assert_eq!(running.wait().await.unwrap().stage("list").unwrap().errors(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_weak_address_does_not_keep_its_stage_alive() {
    let (list, running) = teejoin::spawn("list", List::default()).await.unwrap();
    let weak = list.downgrade();
    weak.upgrade().unwrap().ask(Add(1)).await.unwrap();
    drop(list);
    running.wait().await.unwrap();
    assert!(weak.upgrade().is_none());
}

#[tokio::test(start_paused = true)]
async fn the_address_of_a_pipeline_that_never_starts_closes() {
    let p = Pipeline::new();
    let list = p.add("list", List::default()).address;
    let (answer, ()) = tokio::join!(list.ask(Add(1)), async { drop(p) });
    assert_eq!(answer.unwrap_err().into_message(), Some(Add(1)));
}

#[tokio::test(start_paused = true)]
async fn an_address_outlives_a_restart() {
    let stage = Restart::new(Retry::attempts(2), List::default);
    let (list, _) = teejoin::spawn("list", stage).await.unwrap();
    let (_, failed, _, after) =
        tokio::join!(list.tell(Add(1)), list.ask(Panic), list.tell(Add(2)), list.ask(Get));
    assert_eq!(kind(failed.unwrap_err().cause()), Some(ErrorKind::Panic));
    assert_eq!(after.unwrap(), [2]);
}

#[test]
fn no_message_is_lost_or_reordered_by_replacements_and_a_shutdown() {
    simulate(0..300, async || {
        let p = Pipeline::new().capacity(simulation::random(1..9) as usize);
        let list = p.add("list", List::default()).address;
        let running = p.start().await.unwrap();
        let telling = async {
            for number in 0..30 {
                list.tell(Add(number)).await.unwrap();
            }
        };
        let editing = async {
            for _ in 0..3 {
                let edit = running.edit().await;
                edit.replace("list", List::default());
                edit.hand_over("list", |old: &mut List, new: &mut List| {
                    new.numbers = std::mem::take(&mut old.numbers);
                });
                assert!(edit.apply(SECOND).await.unwrap().is_clean());
            }
        };
        futures::join!(telling, editing);
        let (all, ended) = futures::join!(list.ask(Get), running.shutdown(SECOND));
        ended.unwrap();
        match all {
            Ok(all) => assert_eq!(all, Vec::from_iter(0..30)),
            Err(error) => assert!(error.is_unhandled()),
        }
    });
}

#[tokio::test(start_paused = true)]
async fn an_address_closes_if_the_replacement_takes_other_messages() {
    let p = Pipeline::new();
    let list = p.add("list", List::default()).address;
    let running = p.start().await.unwrap();
    let edit = running.edit().await;
    let _peer = edit.replace("list", Peer::default());
    edit.apply(SECOND).await.unwrap();
    assert_eq!(list.tell(Add(1)).await.unwrap_err().into_inner(), Add(1));
}

#[tokio::test(start_paused = true)]
async fn a_stage_with_no_ports_serves_the_others_until_they_have_drained() {
    let p = Pipeline::new();
    let list = p.add("list", List::default()).address;
    let (sender, numbers) = p.sender();
    let counts = numbers.map_async(1, move |number| {
        let list = list.clone();
        async move {
            settle().await;
            list.tell(Add(number)).await.unwrap();
            list.ask(Get).await.unwrap().len()
        }
    });
    let counts = counts.collect::<Vec<_>>();
    let running = p.start().await.unwrap();
    (0..3).for_each(|number| sender.try_send(number).unwrap());
    running.shutdown(10 * SECOND).await.unwrap();
    assert_eq!(counts.get().unwrap(), [1, 2, 3]);
}

/// Is passed along the addresses, by asking. The reply is the error that ended it, if any.
struct Relay(Vec<WeakAddress<Peer>>);
struct Flood(Address<Peer>);
struct Hang;

#[derive(Stage, Default)]
#[message(Relay -> Option<String>, on_relay)]
#[message(Flood -> usize, on_flood)]
#[message(Hang, on_hang)]
struct Peer {}

impl Peer {
    async fn on_relay(&mut self, Relay(mut rest): Relay) -> StageResult<Option<String>> {
        let Some(next) = rest.pop().and_then(|next| next.upgrade()) else { return Ok(None) };
        Ok(next.ask(Relay(rest)).await.unwrap_or_else(|error| Some(error.to_string())))
    }

    async fn on_flood(&mut self, Flood(own): Flood) -> StageResult<usize> {
        let mut sent = 0;
        while own.tell(Relay(Vec::new())).await.is_ok() {
            sent += 1;
        }
        Ok(sent)
    }

    async fn on_hang(&mut self, _: Hang) -> StageResult {
        pending().await
    }
}

async fn peer(name: &str) -> Address<Peer> {
    teejoin::spawn(name, Peer::default()).await.unwrap().0
}

#[tokio::test(start_paused = true)]
async fn a_stage_that_would_wait_for_itself_gets_an_error() {
    let (a, b, c) = (peer("a").await, peer("b").await, peer("c").await);
    let error = a.ask(Relay(vec![a.downgrade()])).await.unwrap().unwrap();
    assert!(error.contains("the handler of `a` would wait for `a`"), "{error}");
    let ring = vec![a.downgrade(), c.downgrade(), b.downgrade()];
    let error = a.ask(Relay(ring)).await.unwrap().unwrap();
    let path = "`c` would wait for `a`, which waits for `b`, which waits for `c`";
    assert!(error.contains(path), "{error}");
    assert_eq!(a.ask(Relay(vec![c.downgrade(), b.downgrade()])).await.unwrap(), None);
    a.set_capacity(3);
    assert_eq!(a.ask(Flood(a.clone())).await.unwrap(), 3);
}

#[test]
fn stages_that_ask_each_other_never_hang_and_get_no_false_error() {
    simulate(0..300, async || {
        let (a, b) = (peer("a").await, peer("b").await);
        let (there, back) = (|| Relay(vec![b.downgrade()]), || Relay(vec![a.downgrade()]));
        assert_eq!(a.ask(there()).await.unwrap(), None);
        assert_eq!(b.ask(back()).await.unwrap(), None);
        let (first, second) = futures::join!(a.ask(there()), b.ask(back()));
        assert!(first.unwrap().is_none() || second.unwrap().is_none());
    });
}

#[tokio::test(start_paused = true)]
async fn a_hung_stage_gives_back_what_was_told_to_it() {
    let (a, running) = teejoin::spawn("a", Peer::default()).await.unwrap();
    for _ in 0..3 {
        a.tell(Hang).await.unwrap();
    }
    let mut asking = Box::pin(a.ask(Hang));
    assert!(asking.as_mut().now_or_never().is_none());
    let error = running.shutdown(SECOND).await.unwrap_err();
    assert_eq!((error.undelivered(), error.take_undelivered::<Hang>().len()), (3, 2));
    assert_eq!(error.unrecovered(), 1);
    assert!(asking.await.unwrap_err().is_unhandled());
}

#[test]
fn a_model_finds_no_race_between_two_askers() {
    model(async || {
        let (list, running) = teejoin::spawn("list", List::default()).await.unwrap();
        let other = list.clone();
        let thread = loom::thread::spawn(move || other.try_tell(Add(1)).unwrap());
        list.tell(Add(2)).await.unwrap();
        thread.join().unwrap();
        assert_eq!(list.ask(Get).await.unwrap().len(), 2);
        drop(list);
        running.wait().await.unwrap();
    });
}

#[derive(Stage, Default)]
#[message(Hang, on_hang)]
#[message(Relay -> Option<String>, on_relay)]
#[message(Flood -> usize, on_flood)]
#[message(Get -> u32, on_get)]
struct NewPeer {}

impl NewPeer {
    fn on_hang(&mut self, _: Hang) -> StageResult {
        Ok(())
    }

    fn on_relay(&mut self, _: Relay) -> StageResult<Option<String>> {
        Ok(Some("new".to_owned()))
    }

    fn on_flood(&mut self, _: Flood) -> StageResult<usize> {
        Ok(0)
    }

    fn on_get(&mut self, _: Get) -> StageResult<u32> {
        Ok(7)
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_that_only_the_replacement_takes_waits_for_it_or_comes_back() {
    let (old, running) = teejoin::spawn("peer", Peer::default()).await.unwrap();
    for is_applied in [false, true] {
        let edit = running.edit().await;
        let new = edit.replace("peer", NewPeer::default()).address;
        let (got, relayed, ()) = tokio::join!(new.ask(Get), old.ask(Relay(Vec::new())), async {
            settle().await;
            match is_applied {
                true => drop(edit.apply(SECOND).await.unwrap()),
                false => drop(edit),
            }
        });
        assert_eq!(
            got.map_err(|error| error.is_unhandled()),
            if is_applied { Ok(7) } else { Err(true) }
        );
        assert_eq!(relayed.unwrap().is_some(), is_applied);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stage_with_no_ports_keeps_no_job_from_ending() {
    let p = Pipeline::new();
    let list = p.add("list", List::default()).address;
    let ticks = p.stream(futures::stream::pending()).auxiliary();
    p.iter([1]).merge(ticks).for_each(move |number| list.try_tell(Add(number)).unwrap());
    p.run().await.unwrap();
}

#[derive(Stage)]
#[stage(new)]
#[message(Add, on_add)]
struct Front {
    back: Address<List>,
}

impl Front {
    async fn on_add(&mut self, add: Add) -> StageResult {
        settle().await;
        Ok(self.back.ask(add).await?)
    }
}

#[tokio::test(start_paused = true)]
async fn a_stage_with_no_ports_serves_those_added_after_it_to_the_end() {
    let p = Pipeline::new();
    let back = p.add("back", List::default()).address;
    let front = p.add("front", Front::new(back.clone())).address;
    (0..3).for_each(|number| front.try_tell(Add(number)).unwrap());
    p.start().await.unwrap().shutdown(10 * SECOND).await.unwrap();
    assert!(back.is_closed());
}
