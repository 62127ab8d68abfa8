//! Setting up rustls, with *ring*, from PEM files. No provider is installed for the process.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::extend::fs;

/// Which servers a client accepts.
#[derive(Clone, Copy)]
pub(crate) enum Trust<'a> {
    /// Those that the system's authorities vouch for, under their name.
    System,
    /// Those that the authorities in this file vouch for, under their name.
    File(&'a Path),
    /// The same under any name.
    FileForAnyName(&'a Path),
    Any,
    None,
}

/// The files of a certificate and its key.
pub(crate) type Identity<'a> = (&'a Path, &'a Path);

pub(crate) fn client(trust: Trust<'_>, own: Option<Identity<'_>>) -> Result<ClientConfig, String> {
    let of_file = |path, checks_name| {
        let certificates = certificates(path)?;
        let roots = Some((roots(path, &certificates)?, certificates));
        Ok::<_, String>(Verifier { roots, checks_name })
    };
    let verifier: Arc<dyn ServerCertVerifier> = match trust {
        Trust::System => {
            Arc::new(rustls_platform_verifier::Verifier::new(provider()).map_err(cannot)?)
        }
        Trust::File(path) => Arc::new(of_file(path, true)?),
        Trust::FileForAnyName(path) => Arc::new(of_file(path, false)?),
        Trust::Any => Arc::new(Verifier { roots: None, checks_name: false }),
        Trust::None => {
            let roots = Some((RootCertStore::empty(), Vec::new()));
            Arc::new(Verifier { roots, checks_name: true })
        }
    };
    let tls = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let tls = tls.map_err(cannot)?.dangerous().with_custom_certificate_verifier(verifier);
    let Some((cert, key)) = own else { return Ok(tls.with_no_client_auth()) };
    tls.with_client_auth_cert(certificates(cert)?, private_key(key)?).map_err(cannot)
}

/// With `clients`, each client must show a certificate that an authority in that file has signed.
pub(crate) fn server(
    (cert, key): Identity<'_>,
    clients: Option<&Path>,
) -> Result<rustls::ServerConfig, String> {
    use rustls::server::{ServerConfig, WebPkiClientVerifier};
    let verifier = match clients {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(path) => {
            let roots = Arc::new(roots(path, &certificates(path)?)?);
            WebPkiClientVerifier::builder_with_provider(roots, provider())
                .build()
                .map_err(cannot)?
        }
    };
    let tls = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let tls = tls.map_err(cannot)?.with_client_cert_verifier(verifier);
    let mut tls = tls.with_single_cert(certificates(cert)?, private_key(key)?).map_err(cannot)?;
    // A client that closes with a ticket unread resets the connection, and loses its last bytes.
    tls.send_tls13_tickets = 0;
    Ok(tls)
}

#[allow(deprecated, reason = "it lacks post-quantum key exchange, but aws-lc is a long C build")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn cannot(error: impl std::fmt::Display) -> String {
    format!("cannot set up TLS: {error}")
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

// The parser's own messages may quote a line of a key.
fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let all: Option<Vec<_>> =
        CertificateDer::pem_slice_iter(&read(path)?).map(Result::ok).collect();
    let all = all.filter(|all| !all.is_empty());
    all.ok_or_else(|| format!("{} holds no certificate as PEM", path.display()))
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, String> {
    let key = PrivateKeyDer::from_pem_slice(&read(path)?);
    key.map_err(|_| format!("{} holds no unencrypted private key as PEM", path.display()))
}

fn roots(path: &Path, certificates: &[CertificateDer<'static>]) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    match roots.add_parsable_certificates(certificates.iter().cloned()) {
        (0, _) => Err(format!("{} holds no certificate that can be used", path.display())),
        _ => Ok(roots),
    }
}

/// rustls's own always checks the name, and refuses what `openssl req -x509` makes, since that may
/// also sign others.
#[derive(Debug)]
struct Verifier {
    roots: Option<(RootCertStore, Vec<CertificateDer<'static>>)>,
    checks_name: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some((roots, listed)) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let (parsed, all) = (ParsedCertificate::try_from(own)?, algorithms().all);
        match verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, all) {
            // Its dates have been checked before that fault is found.
            Err(Error::InvalidCertificate(rustls::CertificateError::Other(_)))
                if listed.contains(own) => {}
            verdict => verdict?,
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, own, signature, &algorithms())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, own, signature, &algorithms())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        algorithms().supported_schemes()
    }
}

fn algorithms() -> rustls::crypto::WebPkiSupportedAlgorithms {
    provider().signature_verification_algorithms
}
