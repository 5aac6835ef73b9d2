//! Chassis: enclosures that nodes can be listed by.

use ironlease_types::{Object, Unknown};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::records::{Fields, Summary};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChassisSettings {
    pub description: Option<String>,
    pub extra: Object,
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl Fields for ChassisSettings {
    fn summary(&self, uuid: Uuid) -> Summary<'_> {
        Summary::Chassis { uuid, description: self.description.as_deref() }
    }
}
