//! Writing to a server, and closing.

use tokio::time::{pause, sleep};

use super::*;

/// Many times what the buffers of two sockets hold.
const FLOOD: usize = 64;
static MEGABYTE: [u8; 1 << 20] = [0; 1 << 20];

on_both_runtimes! {
    async fn any_frames_are_written_as_a_plain_model_writes_them() {
        for (seed, p) in (0..).zip(pipelines().chain(pipelines())) {
            let (frames, framing, wire) = random_case(seed);
            let (listener, address) = listen();
            p.iter(frames).write_tcp(address, framing);
            let running = p.start().await.unwrap();
            assert!(read_to_end(accept(&listener).await).await == wire, "seed {seed}");
            running.wait().await.unwrap();
        }
    }

    async fn a_frame_is_written_without_waiting_for_more() {
        for placement in [Placement::Runtime, Placement::Thread] {
            let (listener, address) = listen();
            let p = Pipeline::new();
            let (sender, flow) = p.sender();
            flow.write_tcp(address, Framing::lines()).placed(placement);
            let _running = p.start().await.unwrap();
            let mut socket = accept(&listener).await;
            for _ in 0..3 {
                sender.send("tee").await.unwrap();
                expect_bytes(&mut socket, b"tee\n").await;
            }
        }
    }

    async fn an_item_that_would_not_be_read_back_as_it_is_is_an_error_under_the_policy() {
        let cases =
            [("fives", "`max_bytes`, 4 bytes"), ("a\nb", "newline"), ("a\r", "carriage return")];
        for (item, cause) in cases {
            let (listener, address) = listen();
            let build = |policy| {
                let p = Pipeline::new();
                let framing = Framing::lines().max_bytes(4);
                p.iter(["four", item, "a\rb"]).write_tcp(address, framing).on_error(policy);
                p
            };
            let running = build(OnError::Skip).start().await.unwrap();
            assert_eq!(read_to_end(accept(&listener).await).await, b"four\na\rb\n");
            assert_eq!(errors_and_drops(&running.wait().await.unwrap(), "write_tcp#1"), (1, 0));
            let error = build(OnError::Fail).run().await.unwrap_err();
            assert_mentions(error, &["write_tcp#1", &format!("frame 2 to {address}"), cause]);
        }
    }

    async fn a_peer_that_answers_every_byte_does_not_block_the_sink() {
        let (listener, address) = listen();
        let p = Pipeline::new();
        p.iter([&MEGABYTE; FLOOD]).write_tcp(address, Framing::length_prefixed());
        let running = p.start().await.unwrap();
        let (mut from, mut to) = accept(&listener).await.into_split();
        let echoed = tokio::io::copy(&mut from, &mut to).await.unwrap();
        drop(to);
        running.wait().await.unwrap();
        assert_eq!(echoed as usize, FLOOD * (4 + MEGABYTE.len()));
    }

    async fn a_peer_that_does_not_read_holds_the_source_back_and_is_named_at_shutdown() {
        let (_listener, address) = listen();
        let p = Pipeline::new().capacity(1);
        p.iter([&MEGABYTE; FLOOD]).write_tcp(address, Framing::length_prefixed());
        let running = p.start().await.unwrap();
        let sent = || counts(&running.summary(), "iter#1").1 as usize;
        let mut before = 0;
        while sent() == 0 || sent() > std::mem::replace(&mut before, sent()) {
            sleep(50 * MILLI).await;
        }
        assert!(sent() < FLOOD);
        let error = running.shutdown(10 * MILLI).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Timeout);
        assert_mentions(error, &["write_tcp#1"]);
    }

    async fn a_peer_that_leaves_the_last_frame_unread_fails_the_run() {
        for leaves_first in [true, false] {
            let (listener, address) = listen();
            let p = Pipeline::new();
            let (sender, flow) = p.sender();
            flow.endless(false).write_tcp(address, Framing::lines()).on_error(OnError::Skip);
            let running = p.start().await.unwrap();
            let socket = Some(accept(&listener).await).filter(|_| !leaves_first);
            sender.send("tee").await.unwrap();
            if let Some(socket) = socket {
                socket.peek(&mut [0]).await.unwrap();
            }
            sender.close();
            let error = running.wait().await.unwrap_err();
            assert_mentions(error, &["write_tcp#1", &address.to_string()]);
        }
    }
}

/// Starts a sink and takes its connection. The clock is paused from then on.
async fn connected(
    is_endless: bool,
) -> (teejoin::Sender<&'static str>, TcpStream, teejoin::Running) {
    let (listener, address) = listen();
    let p = Pipeline::new();
    let (sender, flow) = p.sender();
    flow.endless(is_endless).write_tcp(address, Framing::lines());
    let running = p.start().await.unwrap();
    let socket = accept(&listener).await;
    running.ready().await.unwrap();
    pause();
    (sender, socket, running)
}

/// Returns whether the socket took an answer every 10 ms, `count` times.
async fn answer(socket: &mut TcpStream, count: usize) -> bool {
    for _ in 0..count {
        sleep(10 * MILLI).await;
        if socket.write_all(b"ok\n").await.is_err() {
            return false;
        }
    }
    true
}

on_runtime! { CurrentThread:
    async fn a_peer_that_closes_its_side_first_or_never_still_gets_every_frame() {
        for (closes, is_endless) in [(true, false), (true, true), (false, false)] {
            let (sender, mut socket, running) = connected(is_endless).await;
            if closes {
                socket.shutdown().await.unwrap();
                sleep(SECOND).await;
            }
            sender.send("tee").await.unwrap();
            running.shutdown(HOUR).await.unwrap();
            tokio::time::resume();
            assert_eq!(read_to_end(socket).await, b"tee\n");
        }
    }

    async fn a_late_reset_from_a_peer_that_had_closed_fails_the_run() {
        let (sender, mut socket, running) = connected(false).await;
        socket.shutdown().await.unwrap();
        sleep(SECOND).await;
        sender.send("tee").await.unwrap();
        sender.close();
        // Stands for the round trip that a reset takes on a real network.
        sleep(100 * MILLI).await;
        drop(socket);
        assert_mentions(running.wait().await.unwrap_err(), &["may not have read the last frames"]);
    }

    async fn a_slow_peer_that_is_still_answering_is_not_cut_off() {
        let (sender, mut socket, running) = connected(false).await;
        sender.send("tee").await.unwrap();
        sender.close();
        assert!(answer(&mut socket, 500).await);
        assert_eq!(read_to_end(socket).await, b"tee\n");
        running.wait().await.unwrap();
    }

    async fn a_peer_that_answers_for_ever_fails_the_run() {
        let (sender, mut socket, running) = connected(false).await;
        sender.close();
        assert!(!answer(&mut socket, usize::MAX).await);
        assert_mentions(running.wait().await.unwrap_err(), &["may not have read", "still sending"]);
    }
}
