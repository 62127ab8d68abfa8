//! Signals and watermarks on a remote pipe.

use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};
use teejoin::{Sender, Watermark};

use super::*;

#[derive(Serialize, Deserialize)]
struct Page(u64);
impl Signal for Page {}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Event {
    Item(u64),
    Page(u64),
    Time(u64),
}

/// Turns events into items and signals.
#[derive(Stage, Default)]
struct Act {
    #[input(on_event)]
    input: Input<Event>,
    #[output]
    out: Output<u64>,
    #[context]
    cx: StageContext,
}

impl Act {
    fn on_event(&mut self, event: Event) -> StageResult {
        match event {
            Event::Item(n) => self.out.emit(n),
            Event::Page(n) => self.cx.raise(Page(n)),
            Event::Time(n) => self.cx.raise(Watermark::new(UNIX_EPOCH + Duration::from_secs(n))),
        }
        Ok(())
    }
}

/// Turns items and signals into events.
#[derive(Stage, Default)]
#[signal(Page, on_page)]
#[signal(Watermark, on_time)]
struct See {
    #[input(on_item)]
    input: Input<u64>,
    #[output]
    out: Output<Event>,
}

impl See {
    fn on_item(&mut self, n: u64) -> StageResult {
        self.out.emit(Event::Item(n));
        Ok(())
    }

    fn on_page(&mut self, page: &Page) -> StageResult {
        self.out.emit(Event::Page(page.0));
        Ok(())
    }

    fn on_time(&mut self, watermark: &Watermark) -> StageResult {
        self.out.emit(Event::Time(watermark.time().duration_since(UNIX_EPOCH)?.as_secs()));
        Ok(())
    }
}

fn pipe(context: &Context, name: &str) -> RemotePipe<u64> {
    RemotePipe::new(context, name).signal::<Page>("page").capacity(4).pack(8)
}

async fn acting(pipe: &RemotePipe<u64>, place: usize) -> (Running, Sender<Event>) {
    let p = Pipeline::new();
    let (sender, events) = p.sender();
    events.through("act", Act::default()).write_remote(pipe.writer(place));
    (p.start().await.unwrap(), sender)
}

async fn seeing(pipe: &RemotePipe<u64>) -> (Running, Receiver<Event>) {
    let p = Pipeline::new();
    let events = p.read_remote(pipe.reader(0)).through("see", See::default()).receiver();
    (p.start().await.unwrap(), events)
}

async fn working(from: &RemotePipe<u64>, to: &RemotePipe<u64>, place: usize) -> Running {
    let p = Pipeline::new();
    p.read_remote(from.reader(place)).map(|n| n).write_remote(to.writer(place));
    p.start().await.unwrap()
}

async fn send(sender: &Sender<Event>, events: impl IntoIterator<Item = Event>) {
    for event in events {
        sender.send(event).await.unwrap();
    }
}

/// Ten rounds of 50 items, each followed by its signal and a watermark past its items.
fn script() -> impl Iterator<Item = Event> {
    let round = |end| (end - 50..end).map(Event::Item).chain([Event::Page(end), Event::Time(end)]);
    (1..=10).map(|n| n * 50).flat_map(round)
}

#[tokio::test]
async fn a_registered_signal_keeps_its_place_and_another_stays_behind() {
    watched(async {
        let server = Server::start().await;
        let pipe = pipe(&server.connect().await, "p");
        let ((writing, sender), (_reading, events)) = (acting(&pipe, 0).await, seeing(&pipe).await);
        let (mut events, ()) = tokio::join!(events.collect::<Vec<_>>(), async {
            send(&sender, script()).await;
            writing.inject(Mark).await.unwrap();
            writing.inject(Page(0)).await.unwrap();
            drop(sender);
        });
        let is_untimed = |event: &Event| !matches!(event, Event::Time(_));
        events.retain(is_untimed);
        assert_eq!(events, Vec::from_iter(script().filter(is_untimed).chain([Event::Page(0)])));
    })
    .await;
}

#[tokio::test]
async fn through_several_workers_each_signal_comes_once_and_no_mark_overtakes_an_item() {
    watched(async {
        let server = Server::start().await;
        let context = server.connect().await;
        for keyed in [false, true] {
            let there = pipe(&context, &format!("there-{keyed}")).readers(3);
            let there = if keyed { there.by_key(|n| n / 20) } else { there };
            let back = pipe(&context, &format!("back-{keyed}")).writers(3);
            let _workers =
                futures::future::join_all((0..3).map(|w| working(&there, &back, w))).await;
            let ((_writing, sender), (_reading, events)) =
                (acting(&there, 0).await, seeing(&back).await);
            let sending = async move { send(&sender, script()).await };
            let (events, ()) = tokio::join!(events.collect::<Vec<_>>(), sending);
            let (mut due, mut pages) = (BTreeSet::from_iter(0..500), Vec::new());
            for &event in &events {
                match event {
                    Event::Item(n) => assert!(due.remove(&n)),
                    Event::Page(n) | Event::Time(n) => {
                        assert_eq!(due.range(..n).next(), None, "{event:?}")
                    }
                }
                pages.extend(matches!(event, Event::Page(_)).then_some(event));
            }
            assert_eq!(pages, Vec::from_iter((1..=10).map(|n| Event::Page(n * 50))));
            assert!(events.contains(&Event::Time(500)));
        }
    })
    .await;
}

#[tokio::test]
async fn a_reader_that_rejoins_still_has_the_copies_of_a_signal_that_came_before() {
    watched(async {
        let server = Server::start().await;
        let context = server.connect().await;
        let there = pipe(&context, "there").readers(2).capacity(256).by_key(|_| ());
        let back = pipe(&context, "back").writers(2);
        let (_writing, sender) = acting(&there, 0).await;
        send(&sender, [Event::Page(1), Event::Item(7)]).await;
        // The one that the key goes to starts first.
        eventually(async || stored(&context, "teejoin_pipe_there").await == 3).await;
        let last = context.get_stream("teejoin_pipe_there").await.unwrap().get_raw_message(3).await;
        let first = usize::from(last.unwrap().subject.contains(".1.data"));
        let _first = working(&there, &back, first).await;
        let (reading, mut events) = seeing(&back).await;
        assert_eq!(events.recv().await, Some(Event::Item(7)));
        let (stopped, rest) = tokio::join!(reading.shutdown(MINUTE), events.count());
        assert_eq!((stopped.is_ok(), rest), (true, 0));

        let _second = working(&there, &back, 1 - first).await;
        let (_reading, mut events) = seeing(&back).await;
        assert_eq!(events.recv().await, Some(Event::Page(1)));
        drop(sender);
        assert_eq!(events.recv().await, None);
        assert_eq!(stored(&context, "teejoin_pipe_back").await, 2, "only the ends stay");
    })
    .await;
}

#[tokio::test]
async fn the_watermark_is_the_earliest_of_the_writers_that_have_not_ended() {
    watched(async {
        let server = Server::start().await;
        let pipe = pipe(&server.connect().await, "p").writers(2);
        let ((_a, ahead), (_b, behind)) = (acting(&pipe, 0).await, acting(&pipe, 1).await);
        let (_reading, mut events) = seeing(&pipe).await;
        send(&ahead, [Event::Time(9)]).await;
        send(&behind, [Event::Time(4)]).await;
        assert_eq!(events.recv().await, Some(Event::Time(4)));
        drop(behind);
        assert_eq!(events.recv().await, Some(Event::Time(9)));
    })
    .await;
}

#[tokio::test]
async fn a_signal_that_the_reader_does_not_know_is_an_error() {
    watched(async {
        let server = Server::start().await;
        let context = server.connect().await;
        let (_writing, sender) = acting(&pipe(&context, "p"), 0).await;
        send(&sender, [Event::Page(1)]).await;
        let (reading, _events) = seeing(&RemotePipe::new(&context, "p").capacity(4)).await;
        assert_mentions(reading.wait().await.unwrap_err(), &["signal `page`", "Register"]);
    })
    .await;
}

#[tokio::test]
async fn a_writer_that_commits_with_checkpoints_keeps_signals_and_watermarks_in_their_places() {
    watched(async {
        let events =
            [Event::Item(1), Event::Page(1), Event::Item(2), Event::Item(3), Event::Time(5)];
        let bodies = events.map(|event| serde_json::to_string(&event).unwrap());
        let (_server, context) = source::filled(bodies).await;
        let pipe = pipe(&context, "p").readers(2).by_key(|_| 0);
        let p = exact::saved(&teejoin::messaging::Store::memory());
        let items =
            p.read_jetstream(Source::new(&context, "S", "c")).through("act", Act::default());
        items.write_remote(pipe.writer(0));
        let see = |place| {
            p.read_remote(pipe.reader(place)).through(format!("see{place}"), See::default())
        };
        let (mut keyed, mut other) = (see(1).receiver(), see(0).receiver());
        let _running = p.start().await.unwrap();
        assert_eq!(next(&mut keyed, 5).await, events);
        assert_eq!(next(&mut other, 2).await, [Event::Page(1), Event::Time(5)]);
    })
    .await;
}
