//! Inspection rules: conditions on what an inspection found, and what to do to the node when they hold.

mod actions;
mod conditions;
mod operation;
mod text;

use ironlease_types::names::{MAX_NAME_CHARS, check_length};
use ironlease_types::{Cause, Evidence, Object, Refusal, Sealed};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::actions::Subject;
use self::operation::Operation;
use self::text::Budget;
use crate::decisions::plain::Settings;
use crate::records::{InspectionRule, Node, Occurrence, RuleSettings, Script};
use crate::transaction::Draft;

pub const MAX_RULES: usize = 256;
pub const MAX_PRIORITY: i64 = 9999;

#[derive(Default, Serialize, Deserialize)]
struct Operations {
    conditions: Vec<Operation>,
    actions: Vec<Operation>,
}

impl Script {
    /// From the two lists as Ironic's clients send them.
    pub fn parse(conditions: &Value, actions: &Value) -> Result<Self, Refusal> {
        let operations = Operations {
            conditions: Operation::parse_list("conditions", conditions, conditions::check)?,
            actions: Operation::parse_list("actions", actions, actions::check)?,
        };
        if operations.actions.is_empty() {
            return Err(Refusal::invalid("A rule needs one action at least."));
        }
        Object::new("A rule", &json!(operations).as_object().cloned().unwrap_or_default())?;
        Ok(Self(Sealed::of(&operations)))
    }

    fn open(&self) -> Operations {
        self.0.open().unwrap_or_default()
    }

    pub fn conditions(&self) -> Value {
        json!(self.open().conditions)
    }

    pub fn actions(&self) -> Value {
        json!(self.open().actions)
    }
}

impl Settings for RuleSettings {
    fn admitted(self, draft: &mut Draft, old: Option<&InspectionRule>) -> Result<Self, Refusal> {
        check_length("description", self.description.as_deref(), MAX_NAME_CHARS)?;
        let why = if !(0..=MAX_PRIORITY).contains(&self.priority) {
            format!("priority must be from 0 to {MAX_PRIORITY}.")
        } else if old.is_some_and(|old| old.settings.sensitive && !self.sensitive) {
            "A sensitive rule stays sensitive. Delete it, and create another.".into()
        } else if old.is_none() && draft.fleet.table::<InspectionRule>().len() >= MAX_RULES {
            format!("There may be at most {MAX_RULES} inspection rules. Merge some with loops.")
        } else {
            return Ok(self);
        };
        Err(Refusal::invalid(why))
    }
}

/// Runs every rule, the highest priority first and then the oldest. If one fails, nothing is changed.
pub fn apply(
    draft: &mut Draft,
    node: &mut Node,
    inventory: &Value,
    plugin_data: &mut Value,
) -> Result<(), Evidence> {
    let mut rules: Vec<_> = draft.fleet.table::<InspectionRule>().iter().collect();
    rules.sort_by_key(|rule| std::cmp::Reverse(rule.settings.priority));
    let failed = |detail: String| Evidence::new(Cause::InspectionRuleFailed, detail);
    let (mut subject, budget) =
        (Subject::new(draft.fleet, node, inventory, plugin_data.clone()), Budget::new());
    let mut applied = Vec::new();
    for rule in rules {
        let held = run(&rule.settings, &mut subject, &budget).map_err(|why| {
            let why = if rule.settings.sensitive { "It is sensitive, so it does not say why." } else { &why };
            let cause =
                if subject.is_rejected { Cause::MachineRejected } else { Cause::InspectionRuleFailed };
            Evidence::new(cause, format!("The inspection rule {} failed. {why}", rule.id))
        })?;
        applied.extend(held.then_some(rule.id));
    }
    if applied.is_empty() {
        return Ok(());
    }
    let saving = |draft: &mut Draft| subject.save(draft, node);
    *node.settings = draft
        .all_or_nothing(saving)
        .map_err(|refusal| failed(format!("The inspection rules leave the node invalid. {refusal}")))?;
    draft.emit(node.id, &Occurrence::RulesApplied { uuid: node.id, rules: &applied, log: &subject.log });
    *plugin_data = subject.plugin_data;
    Ok(())
}

/// Returns whether its conditions held.
fn run(rule: &RuleSettings, subject: &mut Subject, budget: &Budget) -> Result<bool, String> {
    let Operations { conditions, actions } = rule.script.open();
    for condition in &conditions {
        if !conditions::holds(condition, &subject.scope(budget))? {
            return Ok(false);
        }
    }
    let logged = subject.log.len();
    actions.iter().try_for_each(|action| subject.perform(action, budget))?;
    if rule.sensitive {
        subject.log.truncate(logged);
    }
    Ok(true)
}

#[cfg(test)]
mod tests;
