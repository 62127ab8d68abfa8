//! A client that needs no setting up.

use std::io;
use std::sync::Arc;

use reqwest::Client;
use reqwest::redirect::Policy;
use rustls_platform_verifier::BuilderVerifierExt;

/// A client for an [`Sink`](super::Sink) that trusts the system's certificates and follows
/// no redirect. It uses rustls with *ring*, and installs no provider for the process.
///
/// Any other `reqwest::Client` serves as well. Fails if the system has no certificates.
pub fn client() -> io::Result<Client> {
    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange, but aws-lc is a long C build"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(BuilderVerifierExt::with_platform_verifier)
        .map_err(|error| io::Error::other(format!("cannot set up TLS: {error}")))?;
    let builder = Client::builder().tls_backend_preconfigured(tls.with_no_client_auth());
    builder.redirect(Policy::none()).build().map_err(io::Error::other)
}
