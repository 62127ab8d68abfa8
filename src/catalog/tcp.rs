//! Lines over TCP.

use schemars::JsonSchema;
use serde::Deserialize;

use super::access::{ServerTls, credentials, guard};
use super::common::read_each;
use super::line_format::{Format, LINE, MAX_BYTES, as_it_came};
use crate::Retry;
use crate::config::{Build, ClientTls, Footprint, Problem, Registry, Rejected, StageType};
use crate::prelude::*;
use crate::record::json::JsonParser;
use crate::record::{Field, Names, Record, Value};
use crate::stages::listen::Port;
use crate::stages::tcp::Frame;
use crate::stages::{Framing, TcpPeer};

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "TCP";
    registry.register::<ReadTcp>(FAMILY, "read_tcp");
    registry.register::<AcceptTcp>(FAMILY, "accept_tcp");
    registry.register::<WriteTcp>(FAMILY, "write_tcp");
}

/// Connects to a server, and emits a record for each line that it sends.
#[derive(Deserialize, JsonSchema)]
struct ReadTcp {
    /// The server, as `host:port`.
    address: String,
    /// What a line holds.
    #[serde(default)]
    format: Format,
    /// Connects again whenever connecting fails or the connection ends, until this many attempts have
    /// failed in a row. The default is to connect once.
    attempts: Option<u32>,
    /// The longest line, in bytes. The default is 1 MiB.
    max_bytes: Option<usize>,
    /// Has it use TLS. `{}` trusts the system's authorities.
    tls: Option<ClientTls>,
}

impl StageType for ReadTcp {
    const INPUTS: &[&str] = &[];

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let mut peer = peer(&self.address, self.attempts)?;
        peer.credentials = credentials(None, self.tls.as_ref())?;
        let lines = cx.pipeline().read_frames(peer, framing(self.max_bytes));
        decode(self.format, cx, lines);
        Ok(())
    }
}

/// Listens for clients, and emits a record for each line that they send, until the run is stopped.
#[derive(Deserialize, JsonSchema)]
struct AcceptTcp {
    /// The port that it listens on.
    port: u16,
    /// The address that it listens on. The default, `127.0.0.1`, is for this machine alone.
    host: Option<String>,
    /// What a line holds.
    #[serde(default)]
    format: Format,
    /// How many clients it reads at once. When more wait, quiet ones are closed. The default is 256.
    max_connections: Option<usize>,
    /// The longest line, in bytes. The default is 1 MiB.
    max_bytes: Option<usize>,
    /// What each client must send as its first line.
    token: Option<String>,
    /// Has it use TLS.
    tls: Option<ServerTls>,
    /// Lets anybody send, though `host` is not for this machine alone.
    #[serde(default)]
    unauthenticated: bool,
}

impl StageType for AcceptTcp {
    const INPUTS: &[&str] = &[];
    const HAS_SECRETS: bool = true;

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        cx.contends_for(format_args!("port {}", self.port));
        let (host, token) = (self.host.as_deref(), self.token.as_deref());
        let port =
            Port::at(host, self.port, guard(host, token, self.tls.as_ref(), self.unauthenticated)?);
        let most = self.max_connections.unwrap_or(256);
        let lines = cx.pipeline().accept_frames(port, most, framing(self.max_bytes));
        decode(self.format, cx, lines);
        Ok(())
    }
}

/// Connects to a server, and sends each record as a line.
#[derive(Deserialize, JsonSchema)]
struct WriteTcp {
    /// The server, as `host:port`.
    address: String,
    /// What a line holds.
    #[serde(default)]
    format: Format,
    /// Connects again whenever connecting fails or the connection ends, until this many attempts have
    /// failed in a row. The default is to connect once, or without limit below a source that has no end.
    attempts: Option<u32>,
    /// The longest line, in bytes. The default is 1 MiB.
    max_bytes: Option<usize>,
    /// The `token` of the `accept_tcp` that it sends to.
    token: Option<String>,
    /// Has it use TLS. `{}` trusts the system's authorities.
    tls: Option<ClientTls>,
}

impl StageType for WriteTcp {
    const OUTPUTS: &[&str] = &[];
    const HAS_SECRETS: bool = true;

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let mut peer = peer(&self.address, self.attempts)?;
        peer.credentials = credentials(self.token.as_deref(), self.tls.as_ref())?;
        let (format, mut field, most) =
            (self.format, Field::new(LINE), self.max_bytes.unwrap_or(MAX_BYTES));
        let line_of = move |record: &Record| match format.encode(&mut field, record)? {
            line if line.len() <= most => Ok(line),
            _ => Err(format!("the line is longer than `max_bytes`, {most} bytes")),
        };
        let lines = read_each(cx, "in", line_of, |line, _| line);
        let _ = lines.write_tcp(peer, framing(self.max_bytes));
        Ok(())
    }
}

impl Footprint for Frame {
    fn footprint(&self) -> usize {
        self.bytes.len()
    }
}

fn decode(format: Format, cx: &mut Build<'_>, lines: Flow<Frame>) {
    let (names, mut json) = (Names::new([LINE]).unwrap_or_default(), JsonParser::default());
    let records = cx.each(lines, move |Frame { bytes, fault, origin }, out| {
        let record = match fault {
            None => format.record_of(bytes, &names, &mut json),
            Some(fault) if bytes.is_empty() => Err(Rejected::new(fault.why, Value::Null)),
            Some(fault) => Err(Rejected::new(fault.why, as_it_came(&bytes, &names))),
        };
        if let Some(mut record) = record.map_err(|rejected| rejected.with_origin(origin.clone()))? {
            record.origin = origin;
            out.emit(record);
        }
        Ok(())
    });
    cx.output(records);
}

fn framing(max_bytes: Option<usize>) -> Framing {
    Framing::lines().max_bytes(max_bytes.unwrap_or(MAX_BYTES))
}

fn peer(address: &str, attempts: Option<u32>) -> Result<TcpPeer, Problem> {
    let parts = address.rsplit_once(':');
    if parts.is_none_or(|(host, port)| host.is_empty() || port.parse::<u16>().is_err()) {
        return Err(Problem::of_setting("address", "expected `host:port`, as in `localhost:9000`"));
    }
    Ok(attempts.map(Retry::attempts).into_iter().fold(TcpPeer::new(address), TcpPeer::reconnect))
}
