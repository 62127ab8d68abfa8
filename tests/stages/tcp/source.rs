//! Reading from a server, and from a listener's clients.

use teejoin::testing::{Probe, TestRun};

use super::*;

/// Reads from a server that writes `chunks` and closes.
async fn read<'a>(
    chunks: impl IntoIterator<Item = &'a [u8]>,
    framing: Framing,
    policy: OnError,
) -> Result<(Vec<Vec<u8>>, Summary), teejoin::Error> {
    let (listener, address) = listen();
    let p = Pipeline::new();
    let frames = p.read_tcp(address, framing).on_error(policy).collect();
    let running = p.start().await?;
    let mut socket = accept(&listener).await;
    for chunk in chunks {
        socket.write_all(chunk).await.unwrap();
        tokio::task::yield_now().await;
    }
    drop(socket);
    let summary = running.wait().await?;
    Ok((frames.get()?, summary))
}

on_both_runtimes! {
    async fn any_frames_are_read_however_the_bytes_arrive() {
        for seed in 0..12 {
            let (frames, framing, wire) = random_case(seed);
            let writes = wire.chunks(Rng::with_seed(seed).usize(1..3_000));
            assert!(read(writes, framing, OnError::Fail).await.unwrap().0 == frames, "seed {seed}");
        }
    }

    async fn records_that_arrive_a_byte_at_a_time_between_timers_and_signals_are_whole() {
        let records = [&b"tee"[..], b"", "caf\u{e9}".as_bytes()];
        let lines = records.map(|record| [record, b"\r\n"].concat());
        let lengths = records.map(prefixed);
        for (framing, wire) in [(Framing::lines(), lines), (Framing::length_prefixed(), lengths)] {
            let (listener, address) = listen();
            let p = Pipeline::new();
            let mut output = Probe::new(p.read_tcp(address, framing).batch(1, MILLI).flatten());
            let mut ticks = p.clock(MILLI).auxiliary().receiver();
            let run = TestRun::start(p).await;
            let mut socket = accept(&listener).await;
            for (record, bytes) in records.iter().zip(wire) {
                for byte in bytes {
                    ticks.recv().await.unwrap();
                    run.inject(Mark).await.unwrap();
                    output.expect_signal::<Mark>().await;
                    socket.write_all(&[byte]).await.unwrap();
                }
                output.expect([record.to_vec()]).await;
            }
            drop(socket);
            run.expect_success().await;
        }
    }

    async fn a_line_over_the_limit_is_one_error_and_reading_can_go_on() {
        let wire = [&b"four\r\n"[..], b"fives\n", &[b'x'; 50_000], b"\n\xff\rb\n"];
        let framing = Framing::lines().max_bytes(4);
        let (frames, summary) = read(wire, framing, OnError::Skip).await.unwrap();
        assert_eq!(frames, [&b"four"[..], b"\xff\rb"]);
        assert_eq!(errors_and_drops(&summary, "read_tcp#1"), (2, 0));

        let error = read([&b"four\nfives\n"[..]], framing, OnError::Fail).await.unwrap_err();
        assert_mentions(error, &["read_tcp#1", "frame 2 from 127.0.0.1:", "`max_bytes`, 4 bytes"]);
    }

    async fn a_frame_over_the_limit_is_refused_before_the_rest_of_it_comes() {
        let cases = [
            (Framing::lines(), OnError::Fail, &b"no end in sight"[..]),
            (Framing::length_prefixed(), OnError::Fail, b"\0\0\0\x05"),
            (Framing::length_prefixed(), OnError::Skip, b"\xff\xff\xff\xff"),
        ];
        for (framing, policy, start) in cases {
            let (listener, address) = listen();
            let p = Pipeline::new();
            p.read_tcp(address, framing.max_bytes(4)).on_error(policy).count();
            let running = p.start().await.unwrap();
            let mut socket = accept(&listener).await;
            socket.write_all(start).await.unwrap();
            assert_mentions(running.wait().await.unwrap_err(), &["frame 1", "`max_bytes`"]);
        }
    }

    async fn a_frame_cut_short_anywhere_is_an_error() {
        let lines = (Framing::lines(), b"tee\n".to_vec());
        for (framing, frame) in [lines, (Framing::length_prefixed(), prefixed(b"tee"))] {
            for size in 1..frame.len() {
                let wire = [&frame[..], &frame[..size]];
                let error = read(wire, framing, OnError::Fail).await.unwrap_err();
                assert_mentions(error, &["read_tcp#1", "frame 2", "cut short"]);
                let (frames, summary) = read(wire, framing, OnError::Skip).await.unwrap();
                assert_eq!(frames, [b"tee"]);
                assert_eq!(errors_and_drops(&summary, "read_tcp#1"), (1, 0));
            }
        }
    }

    async fn a_reset_is_not_taken_for_the_end() {
        let (listener, address) = listen();
        let p = Pipeline::new();
        let mut frames = p.read_tcp(address, Framing::lines()).on_error(OnError::Skip).receiver();
        let running = p.start().await.unwrap();
        let mut socket = accept(&listener).await;
        socket.write_all(b"tee\n").await.unwrap();
        expect_frames(&mut frames, &["tee"]).await;
        socket.set_zero_linger().unwrap();
        drop(socket);
        let error = running.wait().await.unwrap_err();
        assert_mentions(error, &[&format!("lost the connection to {address}"), "reset"]);
    }

    async fn a_shutdown_delivers_the_frames_already_read_and_counts_the_rest() {
        for listens in [false, true] {
            let (listener, address) = listen();
            let (p, framing) = (Pipeline::new().capacity(1), Framing::lines().max_bytes(4));
            let (flow, server) = match listens {
                true => (p.accept_tcp(listener, 1, framing), None),
                false => (p.read_tcp(address, framing), Some(listener)),
            };
            let mut frames = flow.named("source").receiver();
            let running = p.start().await.unwrap();
            let mut socket = match &server {
                Some(listener) => accept(listener).await,
                None => TcpStream::connect(address).await.unwrap(),
            };
            let wire = ["tee\n".repeat(50), "too long\njoin\nha".into()].concat();
            socket.write_all(wire.as_bytes()).await.unwrap();
            expect_frames(&mut frames, &["tee"]).await;
            let (summary, rest) = tokio::join!(biased; running.shutdown(HOUR), frames.concat());
            assert_eq!(String::from_utf8(rest).unwrap(), "tee".repeat(49) + "join");
            assert_eq!(errors_and_drops(&summary.unwrap(), "source"), (0, 2));
        }
    }

    async fn many_clients_are_each_read_in_order() {
        let (listener, address) = listen();
        let p = Pipeline::new().capacity(2);
        let frames = p.accept_tcp(listener, 3, Framing::length_prefixed()).take(8 * 200);
        let frames = frames.collect::<Vec<_>>();
        let running = p.start().await.unwrap();
        let sent = |client| (0..200).map(move |n| vec![client, n]);
        for client in 0..8 {
            let wire: Vec<_> = sent(client).flat_map(|frame| prefixed(&frame)).collect();
            connect_and_write(address, &wire).await;
        }
        running.wait().await.unwrap();
        let mut frames = frames.get().unwrap();
        frames.sort_by_key(|frame| frame[0]);
        assert!(frames.into_iter().eq((0..8).flat_map(sent)));
    }

    async fn a_client_past_the_limit_waits_until_another_leaves() {
        let (listener, address) = listen();
        let p = Pipeline::new();
        let mut frames = p.accept_tcp(listener, 1, Framing::lines()).receiver();
        let _running = p.start().await.unwrap();
        let mut first = connect_and_write(address, b"a\n").await;
        let _second = connect_and_write(address, b"waited\n").await;
        expect_frames(&mut frames, &["a"]).await;
        first.write_all(b"b\n").await.unwrap();
        expect_frames(&mut frames, &["b"]).await;
        drop(first);
        expect_frames(&mut frames, &["waited"]).await;
    }

    async fn a_long_line_closes_its_client_and_loses_none_of_its_other_lines() {
        let (listener, address) = listen();
        let p = Pipeline::new().capacity(1);
        let mut frames = p.accept_tcp(listener, 9, Framing::lines().max_bytes(4)).receiver();
        let running = p.start().await.unwrap();
        let wire = ["a\ntoo long\n".into(), "good\n".repeat(10_000)].concat();
        let client = connect_and_write(address, wire.as_bytes()).await;
        expect_frames(&mut frames, &["a"]).await;
        expect_frames(&mut frames, &["good"; 10_000]).await;
        assert_eq!(read_to_end(client).await, b"");
        connect_and_write(address, b"next\n").await;
        expect_frames(&mut frames, &["next"]).await;
        assert_eq!(errors_and_drops(&running.shutdown(HOUR).await.unwrap(), "accept_tcp#1"), (1, 0));
    }

    async fn a_shutdown_delivers_what_is_still_in_the_sockets_of_all_clients() {
        let (listener, address) = listen();
        let p = Pipeline::new().capacity(1);
        let mut frames = p.accept_tcp(listener, 1, Framing::lines()).receiver();
        let running = p.start().await.unwrap();
        let mut first = connect_and_write(address, b"a\na\na\na\n").await;
        let _waiting = connect_and_write(address, b"c\n").await;
        expect_frames(&mut frames, &["a"]).await;
        first.write_all(b"b\n").await.unwrap();
        let (summary, mut rest) = tokio::join!(biased; running.shutdown(HOUR), frames.concat());
        summary.unwrap();
        rest.sort();
        assert_eq!(rest, b"aaabc");
    }

    async fn a_shutdown_delivers_what_a_client_that_was_held_back_has_written() {
        let (listener, address) = listen();
        let p = Pipeline::new().capacity(1);
        let mut frames = p.accept_tcp(listener, 1, Framing::lines()).receiver();
        let running = p.start().await.unwrap();
        let client = connect_and_write(address, b"\n").await;
        expect_frames(&mut frames, &[""]).await;
        let (lines, mut written) = (("x".repeat(999) + "\n").repeat(100), 0);
        while let Ok(count) = client.try_write(&lines.as_bytes()[written % lines.len()..]) {
            written += count;
        }
        drop(client);
        let (summary, rest) = tokio::join!(biased; running.shutdown(HOUR), frames.count());
        summary.unwrap();
        assert_eq!(rest, written / 1_000);
    }

    async fn clients_that_stall_leave_or_send_a_bad_length_do_not_harm_the_others() {
        let (listener, address) = listen();
        let p = Pipeline::new();
        let frames = p.accept_tcp(listener, 9, Framing::length_prefixed().max_bytes(4));
        let mut frames = frames.on_error(OnError::Skip).receiver();
        let running = p.start().await.unwrap();
        let mut slow = connect_and_write(address, b"\0\0\0\x04jo").await;
        connect_and_write(address, b"\0\0\0\x04cu").await;
        let too_long = connect_and_write(address, &prefixed(b"too long")).await;
        assert_eq!(read_to_end(too_long).await, b"");
        until(|| errors_and_drops(&running.summary(), "accept_tcp#1") == (1, 1)).await;
        connect_and_write(address, &prefixed(b"tee")).await;
        expect_frames(&mut frames, &["tee"]).await;
        slow.write_all(b"in").await.unwrap();
        expect_frames(&mut frames, &["join"]).await;
        let summary = running.shutdown(HOUR).await.unwrap();
        assert_eq!(errors_and_drops(&summary, "accept_tcp#1"), (1, 1));
    }
}

on_runtime! { CurrentThread:
    async fn a_quiet_client_stays_while_there_is_room_and_gives_way_when_there_is_none() {
        let (warnings, (listener, address)) = (crate::connectors::Warnings::capture(), listen());
        let p = Pipeline::new();
        let mut frames = p.accept_tcp(listener, 2, Framing::lines()).receiver();
        let _running = p.start().await.unwrap();
        let mut quiet = connect_and_write(address, b"a\n").await;
        expect_frames(&mut frames, &["a"]).await;
        let silent = connect_and_write(address, b"half").await;
        warnings.until_one_says("`max_connections`, 2").await;
        tokio::time::pause();
        tokio::time::sleep(HOUR).await;
        tokio::time::resume();
        quiet.write_all(b"b\n").await.unwrap();
        expect_frames(&mut frames, &["b"]).await;

        let _third = connect_and_write(address, b"c\n").await;
        expect_frames(&mut frames, &["c"]).await;
        assert_eq!(read_to_end(silent).await, b"");

        tokio::time::pause();
        let _fourth = connect_and_write(address, b"d\n").await;
        expect_frames(&mut frames, &["d"]).await;
        assert_eq!(read_to_end(quiet).await, b"");
    }
}
