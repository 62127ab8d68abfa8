//! The setting `url`. The client reads it, but for libpq's settings for TLS, which it lacks.

use std::path::PathBuf;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::{Captures, Regex};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::config::Problem;
use crate::connect::postgres::Database;
use crate::connect::tls::{self, Trust};

const KEYS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

pub(super) fn database(url: &str) -> Result<Database, Problem> {
    let (rest, mut given) = split(url);
    // The parser's own message may quote a part of the password.
    let mut config: Config = rest.parse().map_err(|_| {
        Problem::of_setting("url", "this is no URL of a PostgreSQL database")
            .with_help("write `postgres://user@host/database` or `host=.. user=.. dbname=..`")
    })?;
    for (key, value) in KEYS.iter().zip(&mut given) {
        let variable = || std::env::var(format!("PG{}", key.to_uppercase())).ok();
        *value = value.take().or_else(variable).filter(|value| !value.is_empty());
    }
    let [mode, root, cert, key] = given;
    let is_system = root.as_deref() == Some("system");
    let mode = mode.as_deref().unwrap_or(if is_system { "verify-full" } else { "prefer" });
    let fault = |why: &str| Problem::of_setting("url", why);
    let (first, second) = match mode {
        _ if is_system && mode != "verify-full" => {
            return Err(fault("`sslrootcert=system` needs `sslmode=verify-full`"));
        }
        "disable" => (SslMode::Disable, None),
        "allow" => (SslMode::Disable, Some(SslMode::Require)),
        "prefer" => (SslMode::Prefer, Some(SslMode::Disable)),
        "require" | "verify-ca" | "verify-full" => (SslMode::Require, None),
        _ => {
            return Err(fault(
                "`sslmode` is disable, allow, prefer, require, verify-ca or verify-full",
            ));
        }
    };
    // TLS wants a name.
    if config.get_hosts().is_empty() {
        config.get_hostaddrs().to_vec().iter().for_each(|it| _ = config.host(it.to_string()));
    }
    let is_on_a_network = config.get_hosts().iter().any(|host| matches!(host, Host::Tcp(_)));
    if mode == "disable" || !is_on_a_network {
        config.ssl_mode(SslMode::Disable);
        return Ok(Database::new(config, tokio_postgres::NoTls));
    }
    let (root, cert) = (file(root, "root.crt"), file(cert, "postgresql.crt"));
    let key = file(key, "postgresql.key");
    let trust = match (root.as_deref(), mode) {
        _ if is_system => Trust::System,
        (Some(root), "verify-full") => Trust::File(root),
        (Some(root), _) => Trust::FileForAnyName(root),
        (None, "verify-ca" | "verify-full") => {
            let help = "set `sslrootcert` to a file, or to `system`";
            return Err(
                fault("there is no root certificate to check the server's by").with_help(help)
            );
        }
        (None, _) => Trust::Any,
    };
    if cert.is_some() && key.is_none() {
        return Err(fault("`sslcert` needs an `sslkey`"));
    }
    let mut tls =
        tls::client(trust, cert.as_deref().zip(key.as_deref())).map_err(|why| fault(&why))?;
    tls.alpn_protocols = vec![b"postgresql".to_vec()];
    let fallback = second.map(|mode| config.clone().ssl_mode(mode).clone());
    config.ssl_mode(first);
    Ok(Database::with_fallback(config, fallback, MakeRustlsConnect::new(tls)))
}

/// The file that is given, or else libpq's default if that is there.
fn file(given: Option<String>, default: &str) -> Option<PathBuf> {
    let default = || Some(std::env::home_dir()?.join(".postgresql").join(default));
    given.map(PathBuf::from).or_else(|| default().filter(|path| path.exists()))
}

/// The text without the [`KEYS`], and their values.
fn split(url: &str) -> (String, [Option<String>; 4]) {
    static PAIR: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(\w+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|((?:\\.|\S)*))").expect("it is valid")
    });
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\(.)").expect("it is valid"));
    let mut values = <[Option<String>; 4]>::default();
    let mut takes = |key: &str, value: &str| {
        let place = KEYS.iter().position(|it| *it == key);
        place.inspect(|&at| values[at] = Some(value.to_owned())).is_some()
    };
    let rest = if url.starts_with("postgres://") || url.starts_with("postgresql://") {
        // A password may hold a `?`.
        let host = url.find('@').unwrap_or(0);
        let (base, query) = url.split_at(url[host..].find('?').map_or(url.len(), |at| host + at));
        let others = query.trim_start_matches('?').split('&').filter(|pair| {
            let (key, value) = pair.split_once('=').unwrap_or_default();
            !takes(key, &percent_decode_str(value).decode_utf8_lossy())
        });
        format!("{base}?{}", Vec::from_iter(others).join("&"))
    } else {
        let unless_taken = |pair: &Captures<'_>| {
            let value = pair.get(2).or(pair.get(3)).map_or("", |value| value.as_str());
            if takes(&pair[1], &ESCAPE.replace_all(value, "$1")) {
                String::new()
            } else {
                pair[0].to_owned()
            }
        };
        PAIR.replace_all(url, unless_taken).into_owned()
    };
    (rest, values)
}
