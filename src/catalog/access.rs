//! The settings that say whom a listener lets in, and what a TCP client shows to one.

use std::net::IpAddr;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::Problem;
#[cfg(feature = "tls")]
use crate::connect::tls;
use crate::extend::fs;
use crate::stages::listen::Guard;
#[cfg(feature = "tcp")]
use crate::{config::ClientTls, stages::listen::Credentials};

/// TLS for a listener. The files are PEM.
#[derive(Deserialize, JsonSchema)]
#[cfg_attr(not(feature = "tls"), allow(dead_code))]
pub(super) struct ServerTls {
    /// Its certificate, and then any between that and the authority.
    cert: PathBuf,
    /// The private key of `cert`.
    key: PathBuf,
    /// Lets in only clients with a certificate that one of these authorities has signed.
    client_ca: Option<PathBuf>,
}

/// Whom a listener on `host` lets in. Other machines must be kept out, or said to be welcome.
pub(super) fn guard(
    host: Option<&str>,
    token: Option<&str>,
    tls: Option<&ServerTls>,
    is_open_to_all: bool,
) -> Result<Guard, Problem> {
    let is_local = |host: &str| {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        host == "localhost" || address.is_ok_and(|it| it.to_canonical().is_loopback())
    };
    let checks_clients = token.is_some() || tls.is_some_and(|tls| tls.client_ca.is_some());
    if !(host.is_none_or(is_local) || checks_clients || is_open_to_all) {
        let help = "set a `token`, or `client_ca` under `tls`, or `unauthenticated: true`";
        let why = "anybody who can reach this address could send records";
        return Err(Problem::of_setting("host", why).with_help(help));
    }
    #[cfg(not(feature = "tls"))]
    tls.map_or(Ok(()), |_| Err(crate::config::built_without("tls", "tls")))?;
    Ok(Guard {
        authorities: tls.and_then(|tls| fs::read(tls.client_ca.as_ref()?).ok()).map(Into::into),
        token: token.map(checked).transpose()?,
        #[cfg(feature = "tls")]
        tls: (tls.map(|it| tls::server((&it.cert, &it.key), it.client_ca.as_deref())))
            .transpose()
            .map_err(|why| Problem::of_setting("tls", why))?
            .map(Into::into),
    })
}

/// What a TCP client shows.
#[cfg(feature = "tcp")]
pub(super) fn credentials(
    token: Option<&str>,
    tls: Option<&ClientTls>,
) -> Result<Credentials, Problem> {
    #[cfg(not(feature = "tls"))]
    tls.map_or(Ok(()), |_| Err(crate::config::built_without("tls", "tls")))?;
    Ok(Credentials {
        token: token.map(checked).transpose()?,
        #[cfg(feature = "tls")]
        tls: tls.map(ClientTls::config).transpose()?.map(Into::into),
    })
}

fn checked(token: &str) -> Result<std::sync::Arc<str>, Problem> {
    if (1..=Guard::LONGEST_TOKEN).contains(&token.len())
        && token.bytes().all(|it| it.is_ascii_graphic())
    {
        return Ok(token.into());
    }
    let most = Guard::LONGEST_TOKEN;
    Err(Problem::of_setting(
        "token",
        format_args!("a token is 1 to {most} ASCII characters, with no spaces"),
    ))
}
