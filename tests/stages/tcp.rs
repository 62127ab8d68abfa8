//! Frames over loopback sockets, each of which the test itself opens.

mod from_files;
#[path = "../config/kit.rs"]
mod kit;
mod reconnect;
mod sink;
mod source;

use std::net::SocketAddr;

use fastrand::Rng;
use teejoin::stages::{Framing, TcpPeer};
use teejoin::{Receiver, Retry, Summary};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::support::*;

/// A port that refuses connections until it listens, and that nothing else can take meanwhile.
fn reserve_port() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

fn listen() -> (TcpListener, SocketAddr) {
    let (socket, address) = reserve_port();
    (socket.listen(64).unwrap(), address)
}

async fn accept(listener: &TcpListener) -> TcpStream {
    let socket = listener.accept().await.unwrap().0;
    socket.set_nodelay(true).unwrap();
    socket
}

async fn connect_and_write(address: SocketAddr, bytes: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(bytes).await.unwrap();
    socket
}

async fn read_to_end(mut socket: TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    socket.read_to_end(&mut bytes).await.unwrap();
    bytes
}

async fn expect_bytes(socket: &mut TcpStream, expected: &[u8]) {
    let mut bytes = vec![0; expected.len()];
    socket.read_exact(&mut bytes).await.unwrap();
    assert_eq!(bytes, expected);
}

async fn expect_frames(frames: &mut Receiver<Vec<u8>>, expected: &[&str]) {
    for frame in expected {
        assert_eq!(frames.recv().await.as_deref(), Some(frame.as_bytes()));
    }
}

fn errors_and_drops(summary: &Summary, stage: &str) -> (u64, u64) {
    let stage = summary.stage(stage).unwrap();
    (stage.errors(), stage.dropped())
}

fn prefixed(frame: &[u8]) -> Vec<u8> {
    [&(frame.len() as u32).to_be_bytes(), frame].concat()
}

/// Frames, a framing that suits them, and their bytes on the wire by a plain model.
fn random_case(seed: u64) -> (Vec<Vec<u8>>, Framing, Vec<u8>) {
    let (rng, lines) = (&mut Rng::with_seed(seed), seed.is_multiple_of(2));
    let frame = |_| {
        let size = rng.choice([0, 1, 7, 300, 20_000]).unwrap();
        let bytes = (0..rng.usize(..=size)).map(|_| rng.u8(..));
        bytes.filter(|byte| !(lines && b"\r\n".contains(byte))).collect()
    };
    let frames: Vec<Vec<u8>> = (0..3 * seed).map(frame).collect();
    let wire =
        frames.iter().flat_map(|f| if lines { [f, &b"\n"[..]].concat() } else { prefixed(f) });
    let wire = wire.collect();
    let framing = if lines { Framing::lines() } else { Framing::length_prefixed() };
    let longest = frames.iter().map(Vec::len).fold(1, usize::max);
    (frames, framing.max_bytes(longest), wire)
}

on_both_runtimes! {
    async fn a_sink_and_a_listener_carry_any_frames_under_every_setting() {
        for (seed, p) in (10..).zip(pipelines()) {
            let (frames, framing, _) = random_case(seed);
            let (listener, address) = listen();
            p.iter(frames.clone()).write_tcp(address, framing);
            let read = p.accept_tcp(listener, 1, framing).take(frames.len()).collect::<Vec<_>>();
            p.run().await.unwrap();
            assert!(read.get().unwrap() == frames, "seed {seed}");
        }
    }

    async fn a_refused_connection_names_the_stage_and_the_peer() {
        let (_port, address) = reserve_port();
        let (reading, writing) = (Pipeline::new(), Pipeline::new());
        reading.read_tcp(address, Framing::lines()).on_error(OnError::Skip).count();
        writing.iter(["tee"]).write_tcp(address, Framing::lines()).on_error(OnError::Skip);
        for (p, stage) in [(reading, "read_tcp#1"), (writing, "write_tcp#1")] {
            let error = p.run().await.unwrap_err();
            assert_mentions(error, &[stage, &format!("cannot connect to {address}"), "refused"]);
        }
    }
}

on_two_workers! {
    async fn bad_settings_fail_validation_by_stage_and_name() {
        let (_port, address) = reserve_port();
        let (peer, lines) = (|| TcpPeer::from(address), Framing::lines());
        let no_host = format!(":{}", address.port());
        let malformed = ["", "127.0.0.1", "127.0.0.1:0", "127.0.0.1:65536", &no_host];
        let cases = malformed.map(|text| (text.into(), lines, "`address`")).into_iter().chain([
            (peer().connect_timeout(Duration::ZERO), lines, "`connect_timeout`"),
            (peer().reconnect(Retry::attempts(0)), lines, "`attempts`"),
            (peer(), lines.max_bytes(0), "`max_bytes`"),
            #[cfg(target_pointer_width = "64")]
            (peer(), Framing::length_prefixed().max_bytes(1 << 32), "`max_bytes`"),
        ]);
        for (peer, framing, setting) in cases {
            let p = Pipeline::new();
            p.read_tcp(peer.clone(), framing).write_tcp(peer, framing);
            let error = p.run().await.unwrap_err();
            let mut stages: Vec<_> = error.faults().iter().filter_map(|f| f.stage()).collect();
            stages.sort();
            assert_eq!(stages, ["read_tcp#1", "write_tcp#1"]);
            error.faults().iter().for_each(|fault| assert_mentions(fault.message(), &[setting]));
        }
    }

    async fn all_bad_settings_of_a_stage_are_listed_at_once() {
        let (listener, address) = listen();
        let peer = TcpPeer::from(address).connect_timeout(Duration::ZERO);
        let framing = Framing::lines().max_bytes(0);
        let p = Pipeline::new();
        p.accept_tcp(listener, 0, framing).write_tcp(peer, framing);
        let error = p.run().await.unwrap_err();
        assert_eq!(error.faults().len(), 4, "{error}");
        assert_mentions(error, &["accept_tcp#1", "`max_connections`", "`connect_timeout`"]);
    }
}
