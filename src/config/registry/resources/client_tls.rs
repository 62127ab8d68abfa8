//! The setting `tls` of the connectors that are clients.
#![allow(dead_code, reason = "only connectors use it")]

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::Problem;
#[cfg(feature = "tls")]
use crate::connect::tls::{self, Trust};

/// TLS for a client. The files are PEM.
#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct ClientTls {
    /// The authorities to trust, or the server's own certificate. The default is the system's.
    pub ca: Option<PathBuf>,
    /// The client's certificate, for a server that asks for one.
    cert: Option<PathBuf>,
    /// The private key of `cert`.
    key: Option<PathBuf>,
}

impl ClientTls {
    pub fn identity(&self) -> Result<Option<(&Path, &Path)>, Problem> {
        if self.cert.is_some() != self.key.is_some() {
            return Err(Problem::of_setting("tls", "give both `cert` and `key`, or neither"));
        }
        Ok(self.cert.as_deref().zip(self.key.as_deref()))
    }

    #[cfg(feature = "tls")]
    pub fn config(&self) -> Result<rustls::ClientConfig, Problem> {
        let trust = self.ca.as_deref().map_or(Trust::System, Trust::File);
        tls::client(trust, self.identity()?).map_err(|why| Problem::of_setting("tls", why))
    }
}
