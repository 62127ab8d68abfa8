//! Lines over TCP.

use schemars::JsonSchema;
use serde::Deserialize;

use super::common::{read_each, wrong_kind};
use crate::Retry;
use crate::config::{Build, Footprint, Problem, Registry, Rejected, StageType};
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
}

impl StageType for ReadTcp {
    const INPUTS: &[&str] = &[];

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let lines =
            cx.pipeline().read_frames(peer(&self.address, self.attempts)?, framing(self.max_bytes));
        self.format.decode(cx, lines);
        Ok(())
    }
}

/// Listens for clients, and emits a record for each line that they send, until the run is stopped.
#[derive(Deserialize, JsonSchema)]
struct AcceptTcp {
    /// The port that it listens on. Whoever can reach it can send: there is no authentication.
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
}

impl StageType for AcceptTcp {
    const INPUTS: &[&str] = &[];

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        cx.contends_for(format_args!("port {}", self.port));
        let port = Port::at(self.host.as_deref(), self.port);
        let most = self.max_connections.unwrap_or(256);
        let lines = cx.pipeline().accept_frames(port, most, framing(self.max_bytes));
        self.format.decode(cx, lines);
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
}

impl StageType for WriteTcp {
    const OUTPUTS: &[&str] = &[];

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let peer = peer(&self.address, self.attempts)?;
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

const LINE: &str = "line";
const MAX_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    /// UTF-8 text, which is the field `line`. This is the default.
    #[default]
    Lines,
    /// A JSON object, which is the record. Blank lines are skipped.
    Jsonl,
}

impl Format {
    fn decode(self, cx: &mut Build<'_>, lines: Flow<Frame>) {
        let (names, mut json) = (Names::new([LINE]).unwrap_or_default(), JsonParser::default());
        let records = cx.each(lines, move |Frame { bytes, fault, origin }, out| {
            let record = match fault {
                None => self.record_of(bytes, &names, &mut json),
                Some(fault) if bytes.is_empty() => Err(Rejected::new(fault.why, Value::Null)),
                Some(fault) => Err(Rejected::new(fault.why, as_it_came(&bytes, &names))),
            };
            if let Some(mut record) =
                record.map_err(|rejected| rejected.with_origin(origin.clone()))?
            {
                record.origin = origin;
                out.emit(record);
            }
            Ok(())
        });
        cx.output(records);
    }

    fn record_of(
        self,
        bytes: Vec<u8>,
        names: &Names,
        json: &mut JsonParser,
    ) -> Result<Option<Record>, Rejected> {
        let line = String::from_utf8(bytes).map_err(|error| {
            Rejected::new("the line is not UTF-8", as_it_came(error.as_bytes(), names))
        })?;
        match self {
            Self::Lines => Ok(Some(names.record(vec![line.into()]))),
            Self::Jsonl if line.trim().is_empty() => Ok(None),
            Self::Jsonl => json
                .parse_object(&line)
                .map(Some)
                .map_err(|error| Rejected::new(error, as_it_came(line.as_bytes(), names))),
        }
    }

    fn encode(self, line: &mut Field, record: &Record) -> Result<Vec<u8>, String> {
        if let Self::Jsonl = self {
            return serde_json::to_vec(record).map_err(|error| error.to_string());
        }
        match line.require(record).map_err(|error| format!("{error}; or set `format: jsonl`"))? {
            Value::Text(text) if text.contains('\n') || text.ends_with('\r') => {
                Err("the field `line` holds a line break".to_owned())
            }
            Value::Text(text) => Ok(text.as_bytes().to_vec()),
            other => Err(wrong_kind(LINE, other, "text")),
        }
    }
}

fn as_it_came(line: &[u8], names: &Names) -> Record {
    names.record(vec![str::from_utf8(line).map_or_else(|_| Value::Bytes(line.into()), Value::from)])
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
