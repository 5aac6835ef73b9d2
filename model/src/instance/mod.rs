//! An instance: an image running on whichever node can take it.

mod step;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strum::{Display, EnumIter};

pub(crate) use self::step::{lose_node, next, step};
use crate::faults::{Hint, Trial};
use crate::image::{Image, Location};
use crate::image_check::CheckedImage;
use crate::names::{check_name, quoted};
use crate::node::Node;
use crate::placement::{Needs, Slot};
use crate::secret::Sealed;
use crate::verdict::{Cause, Evidence};
use crate::{Draft, Id, Kind, Record, Refusal, Tag, Timestamp, Unknown};

pub const DEFAULT_ATTEMPTS: usize = 3;
pub const MAX_ATTEMPTS: usize = 10;
pub const MAX_USER_DATA_BYTES: usize = 48 * 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Instance {
    pub id: Id<Instance>,
    pub name: String,
    pub state: InstanceState,
    pub needs: Needs,
    pub max_attempts: usize,
    /// Copied from the catalogue, so that deleting the entry harms no instance.
    pub image: Location,
    pub catalogue_entry: Option<Id<Image>>,
    pub checked: Option<CheckedImage>,
    pub user_data: Option<Sealed>,
    pub node: Option<Id<Node>>,
    pub slot: Option<Slot>,
    /// Oldest first. One that is under way or has succeeded has no hint.
    pub attempts: Vec<Attempt>,
    /// Why it is in error.
    pub hint: Option<Hint>,
    pub created_at: Timestamp,
    pub updated_at: Option<Timestamp>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumIter)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum InstanceState {
    Building,
    Active,
    Error,
    Deleting,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub node: Id<Node>,
    pub node_name: Option<String>,
    pub started_at: Timestamp,
    pub hint: Option<Hint>,
    /// Set if the failure could have been either side's.
    trial: Option<Id<Trial>>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Instance {
    pub fn is_busy(&self) -> bool {
        matches!(self.state, InstanceState::Building | InstanceState::Deleting)
    }
}

impl Record for Instance {
    fn id(&self) -> Id<Self> {
        self.id
    }

    fn name(&self) -> Option<&str> {
        Some(&self.name)
    }

    fn unique_values(&self) -> Vec<(&'static str, String)> {
        let placed = self.slot.as_ref().zip(self.needs.spread.as_ref());
        placed.map(|(slot, spread)| (Slot::FIELD, slot.unique_value(spread))).into_iter().collect()
    }

    fn tags(&self) -> Vec<Tag> {
        self.is_busy().then_some(Tag::Attended(Kind::Instance)).into_iter().collect()
    }

    fn summary(&self) -> Option<Value> {
        Some(
            json!({"uuid": self.id, "name": self.name, "state": self.state, "node": self.node, "hint": self.hint}),
        )
    }

    fn touch(&mut self, now: Timestamp) {
        self.updated_at = Some(now);
    }
}

pub struct InstanceRequest<'a> {
    pub name: &'a str,
    /// A name or UUID in the catalogue, or a URL.
    pub image: &'a str,
    /// Replaces the catalogue's.
    pub checksum: Option<&'a str>,
    pub needs: Needs,
    pub max_attempts: usize,
    pub user_data: Option<&'a str>,
}

pub fn create(draft: &mut Draft, request: InstanceRequest) -> Result<Id<Instance>, Refusal> {
    check_name("instance name", request.name)?;
    request.needs.check(draft.policy)?;
    if !(1..=MAX_ATTEMPTS).contains(&request.max_attempts) {
        return Err(Refusal::invalid(format!("max_attempts must be from 1 to {MAX_ATTEMPTS}.")));
    }
    if request.user_data.is_some_and(|data| Value::from(data).to_string().len() > MAX_USER_DATA_BYTES) {
        return Err(Refusal::invalid(format!(
            "user_data is larger than {MAX_USER_DATA_BYTES} bytes. Shorten it."
        )));
    }
    let entry = draft.fleet.table::<Image>().find(request.image);
    let image = match entry {
        Some(Image { location, .. }) => {
            let checksum = request.checksum.or(location.checksum.as_ref().map(Sealed::expose));
            Location::new("image", location.url.expose(), checksum)
        }
        None if request.image.contains(['/', ':']) => Location::new("image", request.image, request.checksum),
        None => {
            let detail = format!("There is no image named {}.", quoted(request.image));
            Err(Evidence::new(Cause::ImageUnknown, detail).in_field("image"))
        }
    };
    let instance = Instance {
        id: draft.new_id(),
        name: request.name.to_owned(),
        state: InstanceState::Building,
        needs: request.needs,
        max_attempts: request.max_attempts,
        image: image.map_err(|evidence| Hint::new(&evidence, None, draft.now))?,
        catalogue_entry: entry.map(Image::id),
        checked: None,
        user_data: request.user_data.map(Sealed::new),
        node: None,
        slot: None,
        attempts: Vec::new(),
        hint: None,
        created_at: draft.now,
        updated_at: None,
        unknown: Unknown::new(),
    };
    Ok(draft.create(instance)?.id)
}

/// Accepted in any state. The record goes when its node has been given back.
pub fn delete(draft: &mut Draft, ident: &str) -> Result<Instance, Refusal> {
    let instance = draft.require::<Instance>(ident)?;
    if let Some(node) = instance.node.and_then(|id| draft.get(id)) {
        node.require_unprotected()?;
    }
    Ok(draft.put_announced(Instance { state: InstanceState::Deleting, ..instance }))
}
