//! Who may use the studio.
//!
//! The token keeps out other users of the machine. The check of `Host` keeps out a site whose name
//! has been pointed at this address, and the check of `Origin` any other site's scripts.

use std::io;

use axum::http::StatusCode;
use axum::http::header::{HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use subtle::ConstantTimeEq;

pub(crate) struct Guard {
    token: String,
    hosts: Vec<String>,
}

pub(crate) fn random_word() -> io::Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

impl Guard {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            token: random_word()?,
            hosts: ["localhost", "127.0.0.1", "[::1]"].map(String::from).into(),
        })
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    pub fn allow(&mut self, host: String) {
        self.hosts.push(host);
    }

    pub fn admit(&self, request: &Parts) -> Result<(), (StatusCode, &'static str)> {
        let host =
            request.headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let host = host.or_else(|| request.uri.authority().cloned());
        let host = host
            .filter(|host| self.hosts.iter().any(|known| known.eq_ignore_ascii_case(host.host())));
        let host = host
            .ok_or((StatusCode::FORBIDDEN, "The studio does not answer under this host name."))?;
        let is_own = |origin: &[u8]| {
            ["http", "https"]
                .iter()
                .any(|scheme| origin.eq_ignore_ascii_case(format!("{scheme}://{host}").as_bytes()))
        };
        if !request.headers.get_all(ORIGIN).iter().all(|origin| is_own(origin.as_bytes())) {
            return Err((StatusCode::FORBIDDEN, "The studio does not answer other sites."));
        }
        let mut pairs = request.uri.query().unwrap_or_default().split('&');
        let token = pairs.find_map(|pair| pair.strip_prefix("token=")).unwrap_or_default();
        if !bool::from(token.as_bytes().ct_eq(self.token.as_bytes())) {
            return Err((
                StatusCode::UNAUTHORIZED,
                "Open the URL that the studio printed, with its token.",
            ));
        }
        Ok(())
    }
}
