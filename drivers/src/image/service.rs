//! A service that keeps images under ids, and that only a conductor logs in to.

use async_trait::async_trait;
use http::{HeaderMap, Response};
use ironlease_types::{Architecture, Chooser, Digest, Evidence, ImageFormat};
use uuid::Uuid;

use crate::transport::ResponseBody;

/// What the service says of an image.
pub struct ImageEntry {
    pub digest: Digest,
    /// The formats that its content may have, and the service's own word for them.
    pub formats: (&'static [ImageFormat], String),
    pub architecture: Option<Architecture>,
}

/// Each call fails if the image is not one that `chooser` may name.
#[async_trait]
pub trait ImageService: Send + Sync {
    async fn describe(&self, image: Uuid, chooser: Chooser) -> Result<ImageEntry, Evidence>;

    /// A success or a redirect, to a GET with these headers.
    async fn download(
        &self,
        image: Uuid,
        chooser: Chooser,
        headers: HeaderMap,
    ) -> Result<Response<ResponseBody>, Evidence>;
}
