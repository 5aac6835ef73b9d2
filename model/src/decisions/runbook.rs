//! Runbooks: named lists of clean or service steps.

use std::collections::BTreeSet;

use ironlease_types::names::{MAX_NAME_CHARS, check_length, check_name, check_traits};
use ironlease_types::{DriverStep, Refusal};

use crate::decisions::deploy_template::admitted_steps;
use crate::decisions::plain::Settings;
use crate::records::{Node, Runbook, RunbookSettings};
use crate::transaction::Draft;

impl Runbook {
    /// By one of its traits or, as before runbooks had any, by its name.
    fn is_approved(&self, node: &Node, by_name: bool) -> bool {
        let (RunbookSettings { name, traits, .. }, has) = (&self.settings, &node.settings.traits);
        if by_name { has.contains(name) } else { !has.is_disjoint(traits) }
    }

    pub(crate) fn approving_traits(&self) -> BTreeSet<String> {
        self.settings.traits.iter().chain([&self.settings.name]).cloned().collect()
    }

    pub(crate) fn ordered_steps(&self) -> Vec<DriverStep> {
        let mut steps = self.settings.steps.clone();
        steps.sort_by_key(|step| step.priority);
        steps
    }

    /// Its steps in their order, if it is approved for the node.
    pub fn steps_for(&self, node: &Node, by_name: bool) -> Result<Vec<DriverStep>, Refusal> {
        if self.is_approved(node, by_name) {
            return Ok(self.ordered_steps());
        }
        let wanted = if by_name { "the trait of its name" } else { "one of its traits" };
        Err(Refusal::invalid(format!(
            "The runbook {} is not approved for node {}. Give the node {wanted}.",
            self.settings.name,
            node.label()
        )))
    }
}

impl Settings for RunbookSettings {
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
}
