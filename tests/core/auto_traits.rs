//! Which public types are `Send`, `Sync` and `Clone`.

use std::cell::Cell;

use teejoin::{
    Closed, Error, Fault, Hold, Outcome, Permit, Receiver, RunHandle, Running, SendError, Sender,
    StageSummary, Summary, TryRecvError,
};

use crate::support::*;

/// Neither `Sync` nor `Clone`.
struct Item(#[expect(dead_code)] Cell<u8>);

fn send<T: Send>() {}
fn shared<T: Send + Sync>() {}
fn cloned<T: Clone + Send + Sync>() {}
fn send_value(_: impl Send) {}

#[test]
fn results_and_handles_can_be_cloned_and_shared() {
    cloned::<(Error, ErrorKind, Fault, Closed, TryRecvError, SendError<u8>)>();
    cloned::<(Summary, StageSummary, RunHandle, Sender<Item>, Fusion, OnError)>();
    shared::<(Pipeline, Running, Flow<Item>, Target<Item>, Outcome<Item>, Receiver<Item>)>();
    shared::<(Permit<'static, Item>, StageError, Hold)>();
}

#[test]
fn the_parts_of_a_stage_are_send() {
    send::<(Input<Item>, Pull<Item>, Output<Item>, Feed<Item>, Group<Input<Item>>)>();
    send::<(Timer, StageContext)>();
}

on_both_runtimes!(
    async fn every_public_future_is_send() {
        send_value(Pipeline::new().run());
        send_value(Pipeline::new().start());
        send_value(Pipeline::new().run_until(async {}, HOUR));
        let p = Pipeline::new();
        let (sender, flow) = p.sender();
        let mut receiver = flow.receiver();
        let running = p.start().await.unwrap();
        send_value((sender.send(Item(Cell::new(0))), sender.reserve(), receiver.result()));
        send_value(receiver.recv());
        send_value((running.wait(), running.ready(), running.inject(Mark), running.shutdown(HOUR)));
    }

    async fn a_pipeline_over_borrowed_strings_runs_inside_a_spawned_task() {
        let task = tokio::spawn(async {
            let p = Pipeline::new();
            let lengths = p
                .iter(["tee and", "join"])
                .flat_map(|line: &str| line.split(' '))
                .filter(|word| !word.starts_with('a'))
                .map(|word: &str| word.trim())
                .map_async(2, |word| async move { word.len() })
                .collect::<Vec<_>>();
            p.run().await?;
            lengths.get()
        });
        assert_eq!(task.await.unwrap().unwrap(), [3, 4]);
    }
);
