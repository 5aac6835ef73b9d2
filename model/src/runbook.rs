//! Runbooks: named lists of clean or service steps.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::deploy_template::admitted_steps;
use crate::names::{MAX_NAME_CHARS, check_length, check_name, check_traits};
use crate::node::{DriverStep, Node};
use crate::plain::{Plain, Settings};
use crate::{Draft, Object, Refusal, Unknown};

pub type Runbook = Plain<RunbookSettings>;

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

impl Runbook {
    /// Its steps in their order, if it is approved for the node: by one of its traits or, as before runbooks
    /// had any, by its name.
    pub fn steps_for(&self, node: &Node, by_name: bool) -> Result<Vec<DriverStep>, Refusal> {
        let RunbookSettings { name, traits, steps, .. } = &self.settings;
        let has = &node.settings.traits;
        if if by_name { !has.contains(name) } else { has.is_disjoint(traits) } {
            let wanted = if by_name { "the trait of its name" } else { "one of its traits" };
            return Err(Refusal::invalid(format!(
                "The runbook {name} is not approved for node {}. Give the node {wanted}.",
                node.label()
            )));
        }
        let mut steps = steps.clone();
        steps.sort_by_key(|step| step.priority);
        Ok(steps)
    }
}

impl Settings for RunbookSettings {
    fn unknown(&mut self) -> &mut Unknown {
        &mut self.unknown
    }

    fn summary(&self) -> Value {
        json!({"name": self.name})
    }

    fn admitted(self, _: &mut Draft, old: Option<&Runbook>) -> Result<Self, Refusal> {
        check_name("runbook name", &self.name)?;
        check_length("description", self.description.as_deref(), MAX_NAME_CHARS)?;
        check_length("owner", self.owner.as_deref(), MAX_NAME_CHARS)?;
        check_traits(&self.traits)?;
        if self.public && self.owner.is_some() {
            return Err(Refusal::invalid("A public runbook has no owner. Unset one of the two."));
        }
        Ok(Self { steps: admitted_steps(self.steps, old.map_or(&[], |old| &old.settings.steps))?, ..self })
    }

    fn name(&self) -> Option<&str> {
        Some(&self.name)
    }
}
