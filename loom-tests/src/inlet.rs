//! Senders that share an inlet: reservations hold room, and the end follows all that was accepted.

use std::sync::Arc;

use loom::thread;

use crate::channel::{AnyInlet, Inlet, Intake, Pipe, Refusal};
use crate::harness::{explore, intake, recv, recv_to_end, wait};

fn inlet(capacity: usize) -> (Arc<Inlet<u8>>, Intake<u8>) {
    let pipe = Pipe::new(capacity);
    (Arc::new(Inlet::new(Arc::clone(&pipe))), intake(pipe).1)
}

fn spawn_with<R: 'static>(
    inlet: &Arc<Inlet<u8>>,
    work: impl FnOnce(&Inlet<u8>) -> R + 'static,
) -> thread::JoinHandle<R> {
    let inlet = Arc::clone(inlet);
    thread::spawn(move || work(&inlet))
}

#[test]
fn two_senders_never_share_the_last_place() {
    explore(4, || {
        let (inlet, mut reader) = inlet(1);
        let reserving = spawn_with(&inlet, |inlet| {
            inlet.try_reserve().map(|()| inlet.send_reserved(1).unwrap()).is_ok()
        });
        let sent = inlet.try_send(2).is_ok();
        assert_ne!(reserving.join().unwrap(), sent, "exactly one fits");
        inlet.close();
        assert_eq!(recv_to_end(&mut reader), [if sent { 2 } else { 1 }]);
    });
}

#[test]
fn a_waiting_sender_follows_a_reserved_item_within_capacity() {
    explore(1, || {
        let (inlet, mut reader) = inlet(1);
        inlet.try_reserve().unwrap();
        let first = spawn_with(&inlet, |inlet| inlet.send_reserved(1).unwrap());
        let second = spawn_with(&inlet, |inlet| {
            wait(|waker| inlet.poll_reserve(waker)).unwrap();
            inlet.send_reserved(2).unwrap();
            assert!(inlet.credit().depth() <= 1);
        });
        assert_eq!([recv(&mut reader), recv(&mut reader)], [Some(1), Some(2)]);
        first.join().unwrap();
        second.join().unwrap();
    });
}

#[test]
fn a_released_reservation_wakes_a_waiting_sender() {
    explore(4, || {
        let (inlet, _reader) = inlet(1);
        inlet.try_reserve().unwrap();
        let releasing = spawn_with(&inlet, Inlet::release);
        assert_eq!(wait(|waker| inlet.poll_reserve(waker)), Ok(()));
        releasing.join().unwrap();
    });
}

#[test]
fn closing_an_inlet_refuses_a_waiting_sender() {
    explore(4, || {
        let (inlet, mut reader) = inlet(1);
        inlet.try_send(1).unwrap();
        let closing = spawn_with(&inlet, Inlet::close);
        assert_eq!(wait(|waker| inlet.poll_reserve(waker)), Err(Refusal::Closed));
        closing.join().unwrap();
        assert_eq!(recv_to_end(&mut reader), [1]);
    });
}

#[test]
fn a_send_that_races_closing_is_delivered_or_given_back() {
    explore(2, || {
        let (inlet, mut reader) = inlet(1);
        let closing = spawn_with(&inlet, Inlet::close);
        let sending = spawn_with(&inlet, |inlet| inlet.try_send(1));
        let received = recv_to_end(&mut reader);
        match sending.join().unwrap() {
            Ok(()) => assert_eq!(received, [1]),
            Err(refused) => assert_eq!((refused, received), ((1, Refusal::Closed), vec![])),
        }
        closing.join().unwrap();
    });
}

#[test]
fn the_end_waits_for_a_reservation_that_races_closing() {
    explore(2, || {
        let (inlet, mut reader) = inlet(1);
        let sending = spawn_with(&inlet, |inlet| {
            inlet.try_reserve().map(|()| inlet.send_reserved(1).unwrap())
        });
        let closing = spawn_with(&inlet, Inlet::close);
        wait(|waker| inlet.poll_done(waker));
        let received = recv_to_end(&mut reader);
        match sending.join().unwrap() {
            Ok(()) => assert_eq!(received, [1]),
            Err(refusal) => assert_eq!((refusal, received), (Refusal::Closed, vec![])),
        }
        closing.join().unwrap();
    });
}
