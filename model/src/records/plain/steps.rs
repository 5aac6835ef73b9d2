//! Stored lists of steps: deploy templates, runbooks and inspection rules.

use std::collections::BTreeSet;

use ironlease_types::{DriverStep, Object, Sealed, Unknown};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::records::{Fields, Summary};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeployTemplateSettings {
    pub name: String,
    pub steps: Vec<DriverStep>,
    pub extra: Object,
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl Fields for DeployTemplateSettings {
    fn summary(&self, uuid: Uuid) -> Summary<'_> {
        Summary::DeployTemplate { uuid, name: &self.name }
    }

    fn name(&self) -> Option<&str> {
        Some(&self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunbookSettings {
    pub name: String,
    pub description: Option<String>,
    /// As they were given. Each one's `priority` is its `order`.
    pub steps: Vec<DriverStep>,
    pub disable_ramdisk: bool,
    pub traits: BTreeSet<String>,
    pub public: bool,
    pub owner: Option<String>,
    pub extra: Object,
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl Fields for RunbookSettings {
    fn summary(&self, uuid: Uuid) -> Summary<'_> {
        Summary::Runbook { uuid, name: &self.name }
    }

    fn name(&self) -> Option<&str> {
        Some(&self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuleSettings {
    pub description: Option<String>,
    /// The highest runs first.
    pub priority: i64,
    /// Its conditions and actions are never shown.
    pub sensitive: bool,
    /// They may hold a BMC's password.
    pub script: Script,
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl Fields for RuleSettings {
    fn summary(&self, uuid: Uuid) -> Summary<'_> {
        Summary::InspectionRule { uuid, description: self.description.as_deref(), priority: self.priority }
    }
}

/// Conditions and actions that have been checked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Script(pub(crate) Sealed);
