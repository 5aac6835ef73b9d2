//! Runbooks: named lists of clean or service steps.

use ironlease_types::names::{MAX_NAME_CHARS, check_length, check_name, check_traits};
use ironlease_types::{DriverStep, Refusal};

use crate::decisions::deploy_template::admitted_steps;
use crate::decisions::plain::Settings;
use crate::records::{Node, Runbook, RunbookSettings};
use crate::transaction::Draft;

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
