//! Closing a pipe from either end wakes whoever waits, and leaves no item behind.
//!
//! Items are clones of one `Arc`, whose count shows a leak while the pipe is still alive.

use std::sync::Arc;
use std::task::Poll;

use loom::thread;

use crate::channel::Head;
use crate::harness::{end, erased, explore, pipe, recv_to_end, send, wait};

#[test]
fn closing_the_reader_wakes_a_waiting_writer() {
    explore(4, || {
        let (pipe, mut writer, mut reader) = pipe(1);
        let item = Arc::new(());
        writer.item(Arc::clone(&item));
        let closing = thread::spawn(move || reader.close());
        assert!(!send(&mut writer, Arc::clone(&item)));
        closing.join().unwrap();
        assert_eq!((Arc::strong_count(&item), pipe.credit.refused()), (1, 1));
    });
}

#[test]
fn closing_the_reader_wakes_a_producer_that_is_not_sending() {
    explore(4, || {
        let (pipe, _writer, mut reader) = pipe::<u8>(1);
        let closing = thread::spawn(move || reader.close());
        wait(|waker| {
            pipe.credit.hangup.arm(waker);
            if pipe.credit.is_closed() { Poll::Ready(()) } else { Poll::Pending }
        });
        closing.join().unwrap();
        assert!(pipe.credit.is_idle());
    });
}

#[test]
fn items_written_while_the_reader_closes_are_dropped() {
    explore(4, || {
        let (pipe, mut writer, mut reader) = pipe(3);
        let item = Arc::new(());
        let closing = thread::spawn(move || reader.close());
        writer.item(Arc::clone(&item));
        writer.chunk(vec![Arc::clone(&item); 2]);
        closing.join().unwrap();
        assert_eq!(Arc::strong_count(&item), 1);
        assert_eq!(pipe.credit.sent() + pipe.credit.refused(), 3);
    });
}

#[test]
fn the_end_wakes_the_reader_and_follows_every_item() {
    explore(2, || {
        let (pipe, mut writer, mut reader) = pipe(3);
        let writing = thread::spawn(move || {
            writer.item(1);
            writer.chunk(vec![2, 3]);
            end(&pipe);
        });
        assert_eq!(recv_to_end(&mut reader), [1, 2, 3]);
        writing.join().unwrap();
    });
}

#[test]
fn items_returned_while_the_pipe_closes_are_dropped() {
    explore(4, || {
        let (pipe, mut writer, mut reader) = pipe(1);
        let item = Arc::new(());
        writer.item(Arc::clone(&item));
        assert!(matches!(reader.head(None), Head::Items));
        let leaving = thread::spawn(move || drop(reader));
        erased(&pipe).close();
        leaving.join().unwrap();
        assert_eq!(Arc::strong_count(&item), 1);
    });
}
