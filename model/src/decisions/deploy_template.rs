//! Deploy templates: steps that a deploy runs when its instance asks for the trait of their name.

use std::collections::BTreeSet;

use ironlease_types::names::{check_traits, quoted};
use ironlease_types::{DriverStep, Object, Refusal};
use serde_json::json;

use crate::cache::Fleet;
use crate::decisions::plain::Settings;
use crate::records::{DeployTemplate, DeployTemplateSettings};
use crate::transaction::Draft;

impl Settings for DeployTemplateSettings {
    fn admitted(self, _: &mut Draft, old: Option<&DeployTemplate>) -> Result<Self, Refusal> {
        check_traits(&[self.name.clone()].into())?;
        Ok(Self { steps: admitted_steps(self.steps, old.map_or(&[], |old| &old.settings.steps))?, ..self })
    }
}

/// The steps of the templates that these traits name, in the order of the traits.
pub fn steps_for<'a>(fleet: &Fleet, traits: impl IntoIterator<Item = &'a String>) -> Vec<DriverStep> {
    let templates = traits.into_iter().filter_map(|name| fleet.table::<DeployTemplate>().with("name", name));
    templates.flat_map(|template| template.settings.steps.iter().cloned()).collect()
}

/// For a template or a runbook. A mask that comes back in a step's arguments keeps the secret that it hid.
pub(crate) fn admitted_steps(
    mut steps: Vec<DriverStep>,
    old: &[DriverStep],
) -> Result<Vec<DriverStep>, Refusal> {
    const MAX_BYTES: usize = 4 * Object::MAX_BYTES;
    let name = |step: &DriverStep| format!("{}.{}", step.interface, step.step);
    let mut names = BTreeSet::new();
    for step in &mut steps {
        if !names.insert(name(step)) {
            return Err(Refusal::invalid(format!(
                "The step {} is there twice. Keep one.",
                quoted(&name(step))
            )));
        }
        if let Some(old) = old.iter().find(|old| name(old) == name(step)) {
            step.args = old.args.edited("args", step.args.expose())?;
        }
    }
    if steps.is_empty() || json!(steps).to_string().len() > MAX_BYTES {
        return Err(Refusal::invalid(format!(
            "steps must hold one step at least, and at most {MAX_BYTES} bytes."
        )));
    }
    Ok(steps)
}
