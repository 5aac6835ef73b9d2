//! Turns a `Trust` into a TLS configuration that needs no process-wide crypto provider.

use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore,
    SignatureScheme,
};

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
    let algorithms = provider.signature_verification_algorithms;
    Ok(ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { chains, pinned, algorithms }))
        .with_no_client_auth())
}

/// Says what to do about the failures that old servers cause, whose own names do not.
pub fn explain(error: &Error) -> String {
    use AlertDescription::{HandshakeFailure, InsufficientSecurity, ProtocolVersion};
    match error {
        Error::AlertReceived(HandshakeFailure | InsufficientSecurity | ProtocolVersion) | Error::PeerIncompatible(_) => {
            format!(
                "there is no cipher in common, as when a server has only CBC ciphers, RSA key exchange or TLS 1.1 ({error}). \
                 Turn on TLS 1.2 with an ECDHE and GCM cipher there, or update its firmware"
            )
        }
        Error::InvalidCertificate(CertificateError::Other(other))
            if matches!(other.0.downcast_ref(), Some(webpki::Error::UnsupportedCertVersion)) =>
        {
            "its certificate is of X.509 version 1, for which no CA can vouch. Renew it, or trust that very certificate"
                .to_owned()
        }
        other => other.to_string(),
    }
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
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// A pinned certificate counts only as its key, so it may be of X.509 version 1, as those of older BMCs are.
    fn verify_pinned(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let anchor =
            webpki::anchor_from_trusted_cert(certificate).map_err(|_| CertificateError::BadEncoding)?;
        let key = webpki::spki_for_anchor(&anchor);
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = of_scheme.flat_map(|(_, algorithms)| *algorithms);
        let is_signed =
            algorithms.any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok());
        if is_signed {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }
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
            Some(_) if self.pinned.contains(certificate) => {
                self.verify_pinned(message, certificate, signature)
            }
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
            Some(_) if self.pinned.contains(certificate) => {
                self.verify_pinned(message, certificate, signature)
            }
            Some(chains) => chains.verify_tls13_signature(message, certificate, signature),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
