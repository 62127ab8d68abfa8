//! Credit bounds a pipe by items not yet taken, however they are packed, and order is kept.

use std::sync::Arc;

use loom::thread;

use crate::channel::{ByteBudget, Writer};
use crate::harness::{end, explore, intake, pipe, recv, recv_to_end, send, wait};

#[test]
fn items_and_chunks_stay_in_order_and_within_capacity() {
    const CAPACITY: usize = 2;
    explore(1, || {
        let (pipe, mut writer, mut reader) = pipe(CAPACITY);
        let writing = thread::spawn(move || {
            let mut rest = vec![1, 2, 3];
            while !rest.is_empty() {
                let room = wait(|waker| writer.poll_room(waker));
                writer.chunk(rest.drain(..room.min(rest.len())).collect());
                assert!(writer.credit().depth() <= CAPACITY);
            }
            send(&mut writer, 4);
            assert!(writer.credit().depth() <= CAPACITY);
            end(&pipe);
        });
        for expected in 1..=4 {
            assert_eq!(recv(&mut reader), Some(expected));
            assert_eq!(
                reader.reader.as_ref().unwrap().credit().taken(),
                expected,
                "the rest of a chunk keeps its credit"
            );
        }
        assert_eq!(recv(&mut reader), None);
        writing.join().unwrap();
    });
}

#[test]
fn a_new_reader_goes_on_in_the_middle_of_a_chunk() {
    explore(2, || {
        let (pipe, mut writer, mut reader) = pipe(2);
        writer.chunk(vec![1, 2]);
        let written = Arc::clone(&pipe);
        let writing = thread::spawn(move || {
            send(&mut writer, 3);
            end(&written);
        });
        assert_eq!(recv(&mut reader), Some(1));
        drop(reader);
        assert_eq!(recv_to_end(&mut intake::<i32>(pipe.clone()).1), [2, 3]);
        writing.join().unwrap();
        assert_eq!(pipe.credit.depth(), 0);
    });
}

#[test]
fn a_writer_that_is_over_its_byte_budget_goes_on_once_enough_is_taken() {
    explore(2, || {
        let (pipe, _, mut reader) = pipe::<usize>(8);
        let size_of = Arc::new(|items: &[usize]| items.iter().sum());
        pipe.set_byte_budget(ByteBudget { bytes: 5, size_of, is_default: false });
        let mut writer = Writer::new(Arc::clone(&pipe));
        writer.chunk(vec![2, 3]);
        let writing = thread::spawn(move || {
            send(&mut writer, 9);
            assert!(writer.credit().taken() >= 2, "a chunk's bytes come back with its last item");
            end(&pipe);
        });
        assert_eq!(recv_to_end(&mut reader), [2, 3, 9]);
        writing.join().unwrap();
    });
}
