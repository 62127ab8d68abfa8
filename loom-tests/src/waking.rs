//! Neither end of a pipe sleeps through the change that it waits for.

use std::sync::Arc;
use std::task::Poll;

use loom::thread;

use crate::channel::{Envelope, Head, Origin, SIGNAL_LIMIT, StageWaker};
use crate::harness::{explore, pipe, recv, send, wait};
use crate::sync::{AtomicUsize, Ordering};

#[test]
fn an_item_wakes_the_reader_of_an_empty_pipe() {
    explore(3, || {
        let (_, mut writer, mut reader) = pipe(2);
        let writing = thread::spawn(move || assert!(writer.item(1) && writer.item(2)));
        assert_eq!([recv(&mut reader), recv(&mut reader)], [Some(1), Some(2)]);
        writing.join().unwrap();
    });
}

#[test]
fn room_wakes_the_writer_of_a_full_pipe() {
    explore(4, || {
        let (_, mut writer, mut reader) = pipe(1);
        writer.item(1);
        let writing = thread::spawn(move || assert!(send(&mut writer, 2)));
        assert_eq!([recv(&mut reader), recv(&mut reader)], [Some(1), Some(2)]);
        writing.join().unwrap();
    });
}

#[test]
fn taking_a_signal_wakes_the_writer_of_a_pipe_full_of_signals() {
    explore(2, || {
        let (pipe, mut writer, mut reader) = pipe::<u8>(1);
        let signal = Box::new(());
        let envelope =
            Arc::new(Envelope { origin: Origin::Injected, number: 1, signal, _ticket: None });
        (0..SIGNAL_LIMIT).for_each(|_| writer.signal(&envelope));
        assert_eq!(pipe.credit.room(), 0);
        let reading = thread::spawn(move || {
            assert!(matches!(reader.head(None), Head::Signal(_)));
            // Dropping it here would wake the writer too.
            reader
        });
        assert_eq!(wait(|waker| writer.poll_room(waker)), 1);
        reading.join().unwrap();
    });
}

#[test]
fn a_task_that_goes_to_sleep_hears_a_wakeup_of_its_stage() {
    explore(3, || {
        let (stage, work) = (Arc::new(StageWaker::default()), Arc::new(AtomicUsize::new(0)));
        let (waker, given) = (Arc::clone(&stage), Arc::clone(&work));
        let waking = thread::spawn(move || {
            given.store(1, Ordering::Relaxed);
            waker.notify();
        });
        wait(|task| if stage.sleep(0, task) { Poll::Pending } else { Poll::Ready(()) });
        assert_eq!(work.load(Ordering::Relaxed), 1, "a wake-up came before its work");
        waking.join().unwrap();
    });
}
