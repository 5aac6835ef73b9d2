//! Turns a `Trust` into a TLS configuration that needs no process-wide crypto provider.

use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::Trust;

const MAX_CA_FILE_BYTES: u64 = 4 << 20;

/// Reads files, so it blocks.
pub fn client_config(trust: &Trust) -> Result<ClientConfig, String> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is the workspace's one provider")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let certificates = match trust {
        Trust::Anyone => None,
        Trust::SystemRoots => Some(rustls_native_certs::load_native_certs().certs),
        Trust::Pinned(pem) => {
            Some(CertificateDer::pem_slice_iter(pem.as_bytes()).map_while(Result::ok).collect())
        }
        Trust::Authorities(path) => Some(read_certificates(path)?),
    };
    let chains = certificates.as_ref().map(|roots| chain_verifier(roots, &provider)).transpose()?;
    let pinned = certificates.filter(|_| *trust != Trust::SystemRoots).unwrap_or_default();
    let schemes = provider.signature_verification_algorithms.supported_schemes();
    Ok(ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { chains, pinned, schemes }))
        .with_no_client_auth())
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let metadata = path.metadata().map_err(|error| error.to_string())?;
    if metadata.is_dir() {
        Ok(rustls_native_certs::load_certs_from_paths(None, Some(path)).certs)
    } else if metadata.is_file() && metadata.len() <= MAX_CA_FILE_BYTES {
        Ok(rustls_native_certs::load_certs_from_paths(Some(path), None).certs)
    } else {
        Err(format!("the path is neither a directory nor a file of at most {MAX_CA_FILE_BYTES} bytes"))
    }
}

fn chain_verifier(
    certificates: &[CertificateDer<'static>],
    provider: &Arc<CryptoProvider>,
) -> Result<Arc<WebPkiServerVerifier>, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.iter().cloned());
    WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider.clone())
        .build()
        .map_err(|_| "no readable PEM certificate was found".to_owned())
}

#[derive(Debug)]
struct Verifier {
    /// `None` accepts every server.
    chains: Option<Arc<WebPkiServerVerifier>>,
    /// Accepted as they are. Operators give a BMC's self-signed certificate as its CA, and such a
    /// certificate seldom passes as the end of a chain.
    pinned: Vec<CertificateDer<'static>>,
    schemes: Vec<SignatureScheme>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match &self.chains {
            Some(chains) if !self.pinned.iter().any(|pinned| pinned == certificate) => {
                chains.verify_server_cert(certificate, intermediates, name, ocsp, now)
            }
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match &self.chains {
            Some(chains) => chains.verify_tls12_signature(message, certificate, signature),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match &self.chains {
            Some(chains) => chains.verify_tls13_signature(message, certificate, signature),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.schemes.clone()
    }
}
