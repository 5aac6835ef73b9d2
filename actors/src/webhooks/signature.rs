//! The request that carries an event. It is signed twice: its body alone, and as Standard Webhooks has it.

use std::error::Error;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use http::Request;
use http::header::CONTENT_TYPE;
use ironlease_drivers::transport::{RequestBody, addressed};
use ironlease_model::Event;
use ironlease_types::Timestamp;
use sha2::Sha256;

use super::Webhook;

pub fn signed_request(
    webhook: &Webhook,
    event: &Event,
    now: Timestamp,
) -> Result<Request<RequestBody>, Box<dyn Error>> {
    let (body, id, secret) = (serde_json::to_vec(event)?, event.id.to_string(), webhook.secret.expose());
    let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes())?.chain_update(&body);
    Ok(addressed(&webhook.url)
        .method("POST")
        .header(CONTENT_TYPE, "application/json")
        .header("X-Ironlease-Event", &event.event_type)
        .header("X-Ironlease-Event-Id", &id)
        .header("X-Ironlease-Signature", format!("sha256={}", hex::encode(mac.finalize().into_bytes())))
        .header("webhook-id", &id)
        .header("webhook-timestamp", now.as_second())
        .header("webhook-signature", timed_signature(secret, &id, now.as_second(), &body)?)
        .body(RequestBody::new(body, None))?)
}

/// The standard writes a key as `whsec_` and its base64. Any other secret is its own key.
fn timed_signature(secret: &str, id: &str, timestamp: i64, body: &[u8]) -> Result<String, Box<dyn Error>> {
    let decode = |encoded: &str| BASE64_STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).ok();
    let key = secret.strip_prefix("whsec_").and_then(decode).unwrap_or_else(|| secret.into());
    let mac =
        Hmac::<Sha256>::new_from_slice(&key)?.chain_update(format!("{id}.{timestamp}.")).chain_update(body);
    Ok(format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes())))
}

#[cfg(test)]
mod tests {
    /// The expected value is from the `standardwebhooks` package for Python.
    #[test]
    fn a_key_in_the_standards_form_is_decoded() {
        let signed = super::timed_signature(
            "whsec_aXJvbmxlYXNlLXRlc3Qta2V5LTAxMjM0NTY3OA==",
            "id",
            1_800_000_000,
            b"{}",
        );
        assert_eq!(signed.unwrap(), "v1,d94tP6rALyhhsXyPNkHPx0c63EsyqEY61gs4Rk4w7vU=");
    }
}
