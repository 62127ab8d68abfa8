//! Connecting again, and giving up.

use tokio::time::{sleep, timeout};

use super::*;

fn eager(address: SocketAddr, attempts: u32) -> TcpPeer {
    TcpPeer::from(address).reconnect(Retry::attempts(attempts).backoff(MILLI, MILLI))
}

on_both_runtimes! {
    async fn both_ends_wait_for_a_server_that_starts_late() {
        let ((from, from_address), (to, to_address)) = (reserve_port(), reserve_port());
        let p = Pipeline::new();
        let frames = p.read_tcp(eager(from_address, u32::MAX), Framing::lines()).take(1);
        frames.write_tcp(eager(to_address, u32::MAX), Framing::length_prefixed());
        let running = p.start().await.unwrap();
        sleep(20 * MILLI).await;
        let (from, to) = (from.listen(8).unwrap(), to.listen(8).unwrap());
        accept(&from).await.write_all(b"tee\n").await.unwrap();
        assert_eq!(read_to_end(accept(&to).await).await, prefixed(b"tee"));
        running.wait().await.unwrap();
    }

    async fn both_ends_give_up_after_their_attempts() {
        let (_port, address) = reserve_port();
        let (reading, writing) = (Pipeline::new(), Pipeline::new());
        reading.read_tcp(eager(address, 3), Framing::lines()).on_error(OnError::Skip).count();
        writing.iter(["tee"]).write_tcp(eager(address, 3), Framing::lines());
        for p in [reading, writing] {
            let error = p.run().await.unwrap_err();
            assert_mentions(error, &[&address.to_string(), "refused", "gave up at attempt 3"]);
        }
    }

    async fn a_source_outlives_any_number_of_connections_and_never_joins_their_halves() {
        let (listener, address) = listen();
        let p = Pipeline::new();
        let mut frames = p.read_tcp(eager(address, 2), Framing::lines()).receiver();
        let running = p.start().await.unwrap();
        for resets in [false, true, false, true] {
            let mut socket = accept(&listener).await;
            socket.write_all(b"tee\nha").await.unwrap();
            expect_frames(&mut frames, &["tee"]).await;
            if resets {
                socket.set_zero_linger().unwrap();
            }
        }
        let _socket = accept(&listener).await;
        let summary = running.shutdown(HOUR).await.unwrap();
        assert_eq!(errors_and_drops(&summary, "read_tcp#1"), (0, 4));
    }

    async fn a_source_connects_again_after_a_skipped_bad_length() {
        let (listener, address) = listen();
        let p = Pipeline::new();
        let frames = p.read_tcp(eager(address, 2), Framing::length_prefixed().max_bytes(4));
        let mut frames = frames.on_error(OnError::Skip).receiver();
        let running = p.start().await.unwrap();
        let mut first = accept(&listener).await;
        first.write_all(&[prefixed(b"too long"), prefixed(b"no")].concat()).await.unwrap();
        let mut second = accept(&listener).await;
        second.write_all(&prefixed(b"tee")).await.unwrap();
        expect_frames(&mut frames, &["tee"]).await;
        let summary = running.shutdown(HOUR).await.unwrap();
        assert_eq!(errors_and_drops(&summary, "read_tcp#1"), (1, 0));
    }

    async fn a_server_that_hangs_up_at_once_uses_up_the_attempts() {
        let (listener, address) = listen();
        let p = Pipeline::new();
        p.read_tcp(eager(address, 3), Framing::lines()).count();
        let running = p.start().await.unwrap();
        for _ in 0..3 {
            accept(&listener).await;
        }
        let error = running.wait().await.unwrap_err();
        assert_mentions(error, &["the peer closed it", "gave up at attempt 3"]);
    }

    async fn a_source_serves_signals_and_a_shutdown_during_its_backoff() {
        let (listener, address) = listen();
        let peer = TcpPeer::from(address).reconnect(Retry::attempts(9).backoff(HOUR, HOUR));
        let p = Pipeline::new();
        let seen = watch(p.read_tcp(peer, Framing::lines()).map(|_| 0), "spy");
        let running = p.start().await.unwrap();
        let mut socket = accept(&listener).await;
        socket.shutdown().await.unwrap();
        read_to_end(socket).await;
        running.inject(Mark).await.unwrap();
        until(|| seen.entries() == ["mark"]).await;
        running.shutdown(HOUR).await.unwrap();
    }

    async fn a_sink_begins_a_new_connection_with_the_whole_frame_that_was_cut() {
        let (listener, address) = listen();
        let huge = vec![7; 32 << 20];
        let p = Pipeline::new();
        let framing = Framing::length_prefixed().max_bytes(huge.len());
        let frames = [b"tee".to_vec(), huge.clone(), b"join".to_vec()];
        p.iter(frames).write_tcp(eager(address, 2), framing);
        let running = p.start().await.unwrap();
        expect_bytes(&mut accept(&listener).await, b"\0\0\0\x03tee\x02\0\0\0\x07").await;
        let rest = read_to_end(accept(&listener).await).await;
        assert!(rest == [prefixed(&huge), prefixed(b"join")].concat());
        running.wait().await.unwrap();
    }
}

on_runtime! { CurrentThread:
    async fn a_sink_loses_no_frame_to_a_peer_that_left_while_it_was_idle() {
        let (listener, address) = listen();
        let p = Pipeline::new();
        let (sender, flow) = p.sender();
        flow.write_tcp(eager(address, 2), Framing::lines());
        let _running = p.start().await.unwrap();
        for line in ["a", "b", "c", "d"] {
            sender.send(line).await.unwrap();
            expect_bytes(&mut accept(&listener).await, format!("{line}\n").as_bytes()).await;
            // Lets the runtime see the close.
            sleep(MILLI).await;
        }
    }

    async fn a_sink_below_an_endless_source_waits_for_its_peer_without_being_told_to() {
        let (warnings, (port, address)) = (crate::connectors::Warnings::capture(), reserve_port());
        let p = Pipeline::new();
        let (sender, flow) = p.sender();
        flow.write_tcp(address, Framing::lines());
        let _running = p.start().await.unwrap();
        sender.send("a").await.unwrap();
        warnings.until_one_says("cannot connect").await;
        let listener = port.listen(8).unwrap();
        for (expected, next) in [(b"a\n", "b"), (b"b\n", "c")] {
            expect_bytes(&mut accept(&listener).await, expected).await;
            // Lets the runtime see the close.
            sleep(MILLI).await;
            sender.send(next).await.unwrap();
        }
    }

    async fn the_frames_that_wait_for_a_peer_count_as_undelivered() {
        let (warnings, (_port, address)) = (crate::connectors::Warnings::capture(), reserve_port());
        let p = Pipeline::new();
        p.iter(["a", "b", "c"]).endless(true).write_tcp(address, Framing::lines());
        let running = p.start().await.unwrap();
        warnings.until_one_says("cannot connect").await;
        until(|| counts(&running.summary(), "write_tcp#1").0 > 0).await;
        running.abort();
        assert_eq!(running.wait().await.unwrap_err().undelivered(), 3);
    }

    async fn a_server_that_does_not_answer_is_given_up_at_the_connect_timeout() {
        let (port, address) = reserve_port();
        let (_listener, mut backlog) = (port.listen(1).unwrap(), Vec::new());
        while let Ok(socket) = timeout(100 * MILLI, TcpStream::connect(address)).await {
            backlog.push(socket.unwrap());
        }
        let p = Pipeline::new();
        p.read_tcp(TcpPeer::from(address).connect_timeout(5 * MILLI), Framing::lines()).count();
        assert_mentions(p.run().await.unwrap_err(), &["cannot connect", "no answer within 5ms"]);
    }
}
