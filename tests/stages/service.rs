//! The ends of a pipeline inside a service: sinks, channels, requests, and the example server.

#[cfg(unix)]
mod example;
mod requests;

use std::pin::Pin;
use std::task::{Context, Poll};

use futures::{FutureExt, SinkExt};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::support::*;

/// Logs what is asked of it, and fails at the step named.
struct Recorder(Log, &'static str);

type Step = Poll<Result<(), String>>;

impl Recorder {
    fn step(&self, step: &str) -> Result<(), String> {
        self.0.note(step).unwrap();
        if step == self.1 { Err(format!("no {step} today")) } else { Ok(()) }
    }
}

impl futures::Sink<u64> for Recorder {
    type Error = String;

    fn poll_ready(self: Pin<&mut Self>, _: &mut Context<'_>) -> Step {
        Step::Ready(Ok(()))
    }

    fn start_send(self: Pin<&mut Self>, n: u64) -> Result<(), String> {
        self.step(&n.to_string())
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Step {
        Step::Ready(self.step("flush"))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Step {
        Step::Ready(self.step("close"))
    }
}

on_both_runtimes!(
    async fn sinks_and_senders_share_a_pipe_and_each_keeps_its_order() {
        for p in pipelines() {
            let (sender, items) = p.sender::<(u8, u32)>();
            let items = items.receiver();
            let running = p.start().await.unwrap();
            for source in 0..3 {
                let numbers = stream::iter(0..300).map(move |n| Ok((source, n)));
                tokio::spawn(numbers.forward(sender.clone().into_sink()));
            }
            tokio::spawn(async move {
                for n in 0..300 {
                    sender.send((3, n)).await.unwrap();
                }
            });
            let all: Vec<_> = items.collect().await;
            running.wait().await.unwrap();
            for source in 0..4 {
                assert!(all.iter().filter(|item| item.0 == source).map(|item| item.1).eq(0..300));
            }
        }
    }

    async fn items_pass_from_a_channel_to_a_channel_and_to_a_sink() {
        for p in pipelines() {
            let ((sender, input), (channel, mut output)) = (mpsc::channel(3), mpsc::channel(2));
            let (sink, forwarded) = futures::channel::mpsc::channel(2);
            let [left, right] = p.channel(input).broadcast();
            let outcomes = [left.to_channel(channel), right.forward(sink)];
            tokio::spawn(async move {
                for n in 0..500 {
                    sender.send(n).await.unwrap();
                }
            });
            let received = stream::poll_fn(|cx| output.poll_recv(cx)).collect::<Vec<_>>();
            let (run, left, right) = tokio::join!(p.run(), received, forwarded.collect::<Vec<_>>());
            run.unwrap();
            assert_eq!([left, right], [Vec::from_iter(0..500), Vec::from_iter(0..500)]);
            assert!(outcomes.iter().all(|outcome| outcome.get().is_ok()));
        }
    }
);

on_a_paused_clock!(
    async fn a_cancelled_send_into_a_full_sink_delivers_nothing_and_holds_nobody_up() {
        let p = Pipeline::new().capacity(1);
        let (sender, items) = p.sender();
        let (mut sink, mut items) = (sender.clone().into_sink(), items.receiver());
        let running = p.start().await.unwrap();
        sink.send(1).await.unwrap();
        assert!(timeout(SECOND, sink.send(2)).await.is_err());
        let (sent, first) = tokio::join!(sender.send(3), items.recv());
        assert_eq!((sent.is_ok(), first), (true, Some(1)));
        running.shutdown(SECOND).await.unwrap();
        assert_eq!(items.collect::<Vec<_>>().await, [3]);
        assert!(!sink.send(4).await.unwrap_err().is_full());
    }

    async fn a_sink_behind_a_silent_stream_does_not_delay_a_shutdown() {
        let p = Pipeline::new();
        let (sender, items) = p.sender();
        let all = items.collect::<Vec<_>>();
        let running = p.start().await.unwrap();
        let silent = stream::iter([1, 2]).chain(stream::pending()).map(Ok);
        let mut forwarding = silent.forward(sender.into_sink());
        assert!((&mut forwarding).now_or_never().is_none());
        running.shutdown(SECOND).await.unwrap();
        assert_eq!(all.get().unwrap(), [1, 2]);
    }

    async fn a_waiting_sink_wakes_when_the_run_fails() {
        let p = Pipeline::new().capacity(1);
        let (sender, items) = p.sender();
        let fail_late = Then::new(|_| sleep(SECOND).map(|()| Err("gave up".into())));
        items.through("late", fail_late).for_each(drop);
        let running = p.start().await.unwrap();
        assert!(stream::iter(0..).map(Ok).forward(sender.into_sink()).await.is_err());
        assert_mentions(running.wait().await.unwrap_err(), &["`late`", "gave up"]);
    }

    async fn a_shutdown_closes_a_channel_and_delivers_what_it_had_accepted() {
        let (p, (sender, input)) = (Pipeline::new().capacity(1), mpsc::channel(50));
        let slow = Then::new(|n| sleep(SECOND).map(move |()| Ok(n)));
        let all = p.channel(input).through("slow", slow).collect::<Vec<_>>();
        let running = p.start().await.unwrap();
        (0..50).for_each(|n| sender.try_send(n).unwrap());
        running.shutdown(HOUR).await.unwrap();
        assert_eq!(all.get().unwrap(), Vec::from_iter(0..50));
        assert!(sender.is_closed());
    }

    async fn dropping_the_receiver_of_a_channel_ends_a_busy_or_an_idle_run() {
        for (items, dropped) in [(0, 0), (usize::MAX, 1)] {
            let (p, (channel, output)) = (Pipeline::new(), mpsc::channel(1));
            p.stream(stream::iter(0..items).chain(stream::pending())).to_channel(channel);
            let running = p.start().await.unwrap();
            sleep(SECOND).await;
            drop(output);
            let summary = running.wait().await.unwrap();
            assert_eq!(summary.stage("to_channel#1").unwrap().dropped(), dropped);
        }
    }

    async fn forward_flushes_without_further_input_and_closes_at_the_end() {
        let (p, log) = (Pipeline::new(), Log::default());
        let (sender, items) = p.sender();
        items.forward(Recorder(log.clone(), ""));
        let running = p.start().await.unwrap();
        sender.send(1).await.unwrap();
        sleep(SECOND).await;
        assert_eq!(log.entries(), ["1", "flush"]);
        sender.send(2).await.unwrap();
        running.inject(Mark).await.unwrap();
        running.shutdown(SECOND).await.unwrap();
        assert_eq!(log.entries(), ["1", "flush", "2", "flush", "close"]);
    }

    async fn an_error_of_a_sink_fails_the_run_under_any_policy_even_at_its_close() {
        for step in ["2", "flush", "close"] {
            let p = Pipeline::new();
            let items = p.stream(stream::iter(1..=3).then(|n| sleep(SECOND).map(move |()| n)));
            let outcome = items.forward(Recorder(Log::default(), step)).on_error(OnError::Skip);
            assert_mentions(p.run().await.unwrap_err(), &["`forward#1`", step]);
            assert!(outcome.get().is_err());
        }
    }
);
