//! Tokens that an identity service has issued.

use std::time::SystemTime;

use async_trait::async_trait;
use ironlease_types::Refusal;

use super::Grant;

/// Whose a token is.
#[derive(Clone)]
pub struct Holder {
    pub user: String,
    pub grant: Grant,
    pub expires: SystemTime,
}

#[async_trait]
pub trait Issuer: Send + Sync {
    /// `None` if the token is not, or no longer, one of its own.
    async fn holder_of(&self, token: &str) -> Result<Option<Holder>, Refusal>;
}
