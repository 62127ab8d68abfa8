//! Making connections while a file loads. No wait is endless, and no message has a password.

use std::fmt::Display;
use std::time::Duration;

use crate::config::Problem;

/// How long a connection may take.
pub const DEADLINE: Duration = Duration::from_secs(10);

/// Gives `attempt` until the [`DEADLINE`]. In the problem, `what` goes on from "cannot".
pub async fn in_time<T, E: Display>(
    what: &str,
    attempt: impl Future<Output = Result<T, E>>,
) -> Result<T, Problem> {
    let why = match tokio::time::timeout(DEADLINE, attempt).await {
        Ok(Ok(made)) => return Ok(made),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("no answer within {DEADLINE:?}"),
    };
    Err(Problem::new(format_args!("cannot {what}: {why}")))
}

/// Parses a setting `url`, in which servers are joined by commas. Needs the feature `nats`.
#[cfg(feature = "nats")]
pub fn nats_servers(urls: &str) -> Result<Vec<async_nats::ServerAddr>, Problem> {
    let servers = urls.split(',').map(|url| url.trim().parse()).collect::<Result<_, _>>();
    // The parser's own message may quote the URL.
    servers.map_err(|_| {
        Problem::of_setting("url", "this is no URL of a NATS server")
            .with_help("write `nats://host:4222` or `nats://user:password@host:4222`")
    })
}

/// Connects to those servers. A URL may have a user and a password, or a token.
#[cfg(feature = "nats")]
pub async fn jetstream(urls: &str) -> Result<async_nats::jetstream::Context, Problem> {
    jetstream_with(urls, None, None).await
}

/// `credentials` is a file with a user's JWT and seed.
#[cfg(feature = "nats")]
pub(crate) async fn jetstream_with(
    urls: &str,
    tls: Option<&super::client_tls::ClientTls>,
    credentials: Option<&std::path::Path>,
) -> Result<async_nats::jetstream::Context, Problem> {
    let servers = nats_servers(urls)?;
    let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into();
    // A request that the server forbids gets no answer, and only this says why.
    let options = async_nats::ConnectOptions::new().event_callback(|event| async move {
        if let async_nats::Event::ServerError(error) = event {
            tracing::warn!(%error, "the NATS server reports an error");
        }
    });
    let options = match servers.iter().find_map(|url| Some((url.username()?, url.password()))) {
        Some((user, Some(password))) => options.user_and_password(decoded(user), decoded(password)),
        Some((token, None)) => options.token(decoded(token)),
        None => options,
    };
    let options = match tls {
        Some(tls) => options.require_tls(true).tls_client_config(tls.config()?),
        None => options,
    };
    let options = match credentials {
        Some(path) => options.credentials_file(path).await.map_err(|error| {
            Problem::of_setting(
                "credentials",
                format_args!("cannot use {}: {error}", path.display()),
            )
        })?,
        None => options,
    };
    let places: Vec<_> =
        servers.iter().map(|url| format!("{}:{}", url.host(), url.port())).collect();
    let what = format!("connect to NATS at {}", places.join(", "));
    crate::stages::needs_network()
        .map_err(|why| Problem::new(format_args!("cannot {what}: {why}")))?;
    in_time(&what, options.connect(servers.clone())).await.map(async_nats::jetstream::new)
}
