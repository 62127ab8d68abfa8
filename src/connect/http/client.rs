//! A client that needs no setting up.

use std::io;

use reqwest::redirect::Policy;
use reqwest::{Client, NoProxy, Proxy};

use crate::connect::tls::{self, Trust};

/// To a proxy, these would mean its own machine.
const LOOPBACK: &str = "localhost,127.0.0.0/8,::1";

/// A client for an [`Sink`](super::Sink) that trusts the system's certificates and follows
/// no redirect. It uses rustls with *ring*, and installs no provider for the process.
///
/// It obeys `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY`, but reaches a loopback address
/// directly. On a system without certificates it trusts no `https://` server.
///
/// Any other `reqwest::Client` serves as well.
pub fn client() -> io::Result<Client> {
    let tls = tls::client(Trust::System, None).or_else(|_| tls::client(Trust::None, None));
    client_with(tls.map_err(io::Error::other)?)
}

pub(crate) fn client_with(tls: rustls::ClientConfig) -> io::Result<Client> {
    let builder = Client::builder().tls_backend_preconfigured(tls);
    let builder = proxies().fold(builder.no_proxy(), |builder, proxy| builder.proxy(proxy));
    builder.redirect(Policy::none()).build().map_err(io::Error::other)
}

/// reqwest would read the same variables, but takes no further exceptions to them.
fn proxies() -> impl Iterator<Item = Proxy> {
    let variable = |name: &str| {
        let value = std::env::var(name).or_else(|_| std::env::var(name.to_lowercase()));
        value.ok().filter(|value| !value.is_empty())
    };
    let direct = format!("{LOOPBACK},{}", variable("NO_PROXY").unwrap_or_default());
    // Under CGI, a request's header `Proxy` becomes `HTTP_PROXY`.
    let is_cgi = std::env::var_os("REQUEST_METHOD").is_some();
    let proxies = [
        variable("HTTP_PROXY").map(Proxy::http),
        variable("HTTPS_PROXY").map(Proxy::https),
        variable("ALL_PROXY").map(Proxy::all),
    ];
    let proxies = proxies.into_iter().flatten().flatten().filter(move |_| !is_cgi);
    proxies.map(move |proxy| proxy.no_proxy(NoProxy::from_string(direct.trim_end_matches(','))))
}
