//! A wait that is polled once and abandoned costs nothing: the next one, with another waker,
//! is woken, and each item arrives once.

use std::task::{Poll, Waker};

use loom::thread;

use crate::harness::{end, explore, pipe, recv_to_end, send};

#[test]
fn a_cancelled_receive_loses_nothing() {
    explore(2, || {
        let (pipe, mut writer, mut reader) = pipe(2);
        let writing = thread::spawn(move || {
            writer.item(1);
            writer.item(2);
            end(&pipe);
        });
        let mut received = Vec::new();
        if let Poll::Ready(item) = reader.poll_item(Some(Waker::noop())) {
            received.extend(item);
        }
        received.extend(recv_to_end(&mut reader));
        assert_eq!(received, [1, 2]);
        writing.join().unwrap();
    });
}

#[test]
fn a_cancelled_send_that_is_retried_arrives_once() {
    explore(2, || {
        let (pipe, mut writer, mut reader) = pipe(1);
        writer.item(1);
        let reading = thread::spawn(move || recv_to_end(&mut reader));
        let _abandoned = writer.poll_room(Waker::noop());
        assert!(send(&mut writer, 2));
        end(&pipe);
        assert_eq!(reading.join().unwrap(), [1, 2]);
    });
}
