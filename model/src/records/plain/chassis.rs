//! Chassis: enclosures that nodes can be listed by.

use ironlease_types::{Object, Unknown};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::records::{Fields, Plain, Summary};

pub type Chassis = Plain<ChassisSettings>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChassisSettings {
    pub description: Option<String>,
    pub extra: Object,
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl Fields for ChassisSettings {
    fn unknown(&mut self) -> &mut Unknown {
        &mut self.unknown
    }

    fn summary(&self, uuid: Uuid) -> Summary<'_> {
        Summary::Chassis { uuid, description: self.description.as_deref() }
    }
}
