//! Live edits: pipes change hands while items flow and while the stages end.

use std::sync::Arc;

use loom::thread;

use crate::channel::{
    InputQueue, Intake, Mailbox, Message, Move, Moved, Pipe, PipeRef, Splice, Writer,
};
use crate::harness::{end, erased, explore, intake, recv, recv_to_end};

fn moving(what: Moved<()>, to: &Arc<InputQueue>) -> Move<()> {
    Move { what, to: Arc::clone(to), required: Some(()) }
}

fn apply(moves: Vec<Move<()>>) -> bool {
    Splice::<(), ()> { moves, messages: Vec::new() }.apply(|| ()).is_ok()
}

/// A pipe that holds `items`, as one chunk, and then the end.
fn ended_pipe(items: &[u8]) -> PipeRef {
    let pipe = Pipe::new(8);
    Writer::new(Arc::clone(&pipe)).chunk(items.to_vec());
    end(&pipe);
    erased(&pipe)
}

/// Reads to the end and closes, as a stage does.
fn consume(mut intake: Intake<u8>) -> Vec<u8> {
    let items = recv_to_end(&mut intake);
    intake.close();
    items
}

#[test]
fn a_pipe_handed_to_a_new_consumer_gives_each_item_once_and_in_order() {
    explore(3, || {
        let pipe = Pipe::<u8>::new(8);
        let mut writer = Writer::new(Arc::clone(&pipe));
        writer.chunk(vec![1, 2]);
        let (old, old_intake) = intake(erased(&pipe));
        let first = thread::spawn(move || consume(old_intake));
        let new = Arc::new(InputQueue::default());
        assert!(apply(vec![moving(Moved::Contents(old, ()), &new)]));
        writer.item(3);
        end(&pipe);
        let second = consume(Intake::new(new));
        assert_eq!([first.join().unwrap(), second].concat(), [1, 2, 3]);
    });
}

#[test]
fn an_idle_consumer_learns_that_it_has_lost_its_pipe() {
    explore(3, || {
        let (old, old_intake) = intake(erased(&Pipe::<u8>::new(8)));
        let consumer = thread::spawn(move || consume(old_intake));
        assert!(apply(vec![moving(Moved::Contents(old, ()), &Arc::default())]));
        assert_eq!(consumer.join().unwrap(), [0_u8; 0]);
    });
}

#[test]
fn a_hand_over_that_races_with_the_end_happens_or_is_refused() {
    explore(3, || {
        let (old, old_intake) = intake(ended_pipe(&[1, 2]));
        let first = thread::spawn(move || consume(old_intake));
        let new = Arc::new(InputQueue::default());
        let applied = apply(vec![moving(Moved::Contents(old, ()), &new)]);
        let second = if applied { consume(Intake::new(new)) } else { Vec::new() };
        assert_eq!([first.join().unwrap(), second].concat(), [1, 2]);
    });
}

#[test]
fn a_new_producer_that_races_with_the_end_is_read_or_refused() {
    explore(3, || {
        let (queue, intake) = intake(ended_pipe(&[1]));
        let consumer = thread::spawn(move || consume(intake));
        let applied = apply(vec![moving(Moved::Pipe(ended_pipe(&[2])), &queue)]);
        assert_eq!(consumer.join().unwrap(), if applied { vec![1, 2] } else { vec![1] });
    });
}

#[test]
fn a_consumer_that_finishes_early_does_not_close_the_pipe_it_has_lost() {
    explore(3, || {
        let (old, mut old_intake) = intake(ended_pipe(&[1, 2]));
        assert_eq!(recv::<u8>(&mut old_intake), Some(1));
        let finishing = thread::spawn(move || old_intake.close());
        let new = Arc::new(InputQueue::default());
        if apply(vec![moving(Moved::Contents(old, ()), &new)]) {
            assert_eq!(consume(Intake::new(new)), [2]);
        }
        finishing.join().unwrap();
    });
}

#[test]
fn an_edit_that_races_with_a_stage_s_finish_is_read_by_it_or_moves_nothing() {
    explore(3, || {
        let (old, _old_intake) = intake::<u8>(ended_pipe(&[1]));
        let mailbox = Arc::new(Mailbox::default());
        let to = Arc::clone(&mailbox);
        let stage = thread::spawn(move || {
            let mut messages = 0;
            while !mailbox.close_if_empty() {
                messages += mailbox.take().unwrap();
            }
            messages
        });
        let new = Arc::new(InputQueue::default());
        let moves = vec![moving(Moved::Contents(Arc::clone(&old), ()), &new)];
        let messages = vec![Message { to, content: 1, required: Some(()) }];
        let applied = usize::from(Splice { moves, messages }.apply(|| ()).is_ok());
        assert_eq!(stage.join().unwrap(), applied);
        assert_eq!((new.pipes().len(), old.pipes().len()), (applied, 1 - applied));
    });
}
