//! How an agent shows that its machine was booted for it.
//!
//! ironic-python-agent sends no token with a lookup or an inventory, but it calls whatever URL its kernel
//! line gives. That URL therefore has the boot's key in it.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::extract::Request;
use ironlease_drivers::cache::{Content, Key};
use ironlease_drivers::media::has_parameter_area;
use ironlease_model::BootFiles;
use ironlease_model::agent::{Identity, KEYED_ROOT, Proof};
use ironlease_types::{Evidence, Sealed};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::access::step_aside;
use crate::call::Call;
use crate::edge::rewrite_path;
use crate::error::ApiError;

const REMEMBERED_ISOS: usize = 4096;

#[derive(Clone)]
pub struct BootKey(pub Sealed);

/// Moves the key from the path of one of an agent's routes to the request's extensions.
pub fn take_from_path(request: &mut Request) {
    let Some(rest) = request.uri().path().strip_prefix(KEYED_ROOT) else { return };
    let (key, route) = rest.split_once('/').unwrap_or((rest, ""));
    if matches!(route, "" | "v1" | "v1/lookup" | "v1/continue_inspection")
        || route.starts_with("v1/heartbeat")
    {
        let (key, path) = (BootKey(Sealed::new(key)), format!("/{route}"));
        request.extensions_mut().insert(key);
        rewrite_path(request.uri_mut(), |_| Some(path));
    }
}

/// Whether each recent ISO can carry a key. It is read once for all of its boots, since anybody can ask.
#[derive(Default)]
pub struct Isos(Mutex<VecDeque<(Key, Arc<OnceCell<bool>>)>>);

impl Isos {
    /// The caller's key, or else the finding that the machine's ISO cannot have told it one.
    pub async fn proof(&self, call: &Call, identity: &Identity) -> Result<Proof, ApiError> {
        if let Some(BootKey(key)) = &call.boot_key {
            return Ok(Proof::Key(key.clone()));
        }
        let Some(offer) = call.read(|fleet| Ok(identity.starting_medium(fleet))).await? else {
            return Ok(Proof::None);
        };
        let BootFiles::Iso(url) = &offer.files else { return Ok(Proof::None) };
        let reading = async {
            self.has_area(call.api.image_cache.fetch(url, None, offer.secret.expose()).await?).await
        };
        let has_area = reading.await.map_err(|evidence| {
            // An agent's ISO is an admin's, and never a stack's hidden image.
            tracing::warn!(why = evidence.detail, "cannot read the ISO of an agent that has called");
            ApiError::unavailable("The agent's ISO cannot be read; the conductor's log says why. Retry.")
        })?;
        Ok(if has_area { Proof::None } else { Proof::UnpatchedIso(offer.secret) })
    }

    async fn has_area(&self, iso: Content) -> Result<bool, Evidence> {
        let finding = iso.key().map(|key| self.finding(key)).unwrap_or_default();
        if !finding.initialized() {
            step_aside();
        }
        finding.get_or_try_init(|| has_parameter_area(iso.read(0..u64::MAX))).await.copied()
    }

    fn finding(&self, key: Key) -> Arc<OnceCell<bool>> {
        let mut known = self.0.lock();
        if let Some((_, finding)) = known.iter().find(|(other, _)| *other == key) {
            return finding.clone();
        }
        let finding = Arc::<OnceCell<bool>>::default();
        known.truncate(REMEMBERED_ISOS - 1);
        known.push_front((key, finding.clone()));
        finding
    }
}
