//! The API's side of TLS.

use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// A server's TLS settings, from PEM. The parser's messages are dropped, because they can quote a key.
pub fn tls_config(chain: &str, key: &str) -> Result<Arc<ServerConfig>> {
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain =
        chain.ok().filter(|chain| !chain.is_empty()).context("tls.cert_file has no PEM certificate")?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok();
    let key = key.context("tls.key_file has no PEM private key, or one with a passphrase")?;
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is the workspace's one provider")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let config = builder.with_no_client_auth().with_single_cert(chain, key);
    Ok(Arc::new(config.context("tls.key_file must have the key of the first certificate in tls.cert_file")?))
}
