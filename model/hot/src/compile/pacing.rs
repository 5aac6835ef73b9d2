//! Reads a group's `update_policy`.

use serde_json::Value;

use super::handle::Handle;
use super::{Compiler, settled};
use crate::error::{Result, Under, refuse};
use crate::expr::Node;
use crate::properties::check::Checker;
use crate::properties::schema::UPDATE_POLICY;
use crate::{Pace, Pacing, python};

impl Compiler<'_> {
    pub(super) fn pacing(&self, policy: Node, handle: &Handle) -> Result<Option<Pacing>> {
        if settled(&policy, "the policy")?.is_none_or(python::is_empty) {
            return Ok(None);
        }
        let checker = Checker { may_quote: &|key| self.discretion.may_quote(key), external: false };
        let members = match handle {
            Handle::Group { members, .. } => Vec::from_iter(members.iter().map(|(name, _)| name.clone())),
            Handle::Unknown => return checker.record(&UPDATE_POLICY, policy).map(|_| None),
            _ => return refuse!("only an OS::Heat::ResourceGroup has an `update_policy`; remove it"),
        };
        let checked = checker.record(&UPDATE_POLICY, policy)?;
        let pace = |name: &str| pace(&checked[name], members.len()).under(name);
        Ok(Some(Pacing { create: pace("batch_create")?, update: pace("rolling_update")?, members }))
    }
}

fn pace(policy: &Value, members: usize) -> Result<Option<Pace>> {
    const MAX_PAUSE_SECS: f64 = 86_400.0;
    if policy.is_null() {
        return Ok(None);
    }
    let pause = python::number(&policy["pause_time"]).and_then(|secs| secs.as_f64());
    let Some(pause) = pause.filter(|secs| (0.0..=MAX_PAUSE_SECS).contains(secs)) else {
        return refuse!("this must be a number of seconds from 0 to {MAX_PAUSE_SECS}").under("pause_time");
    };
    let count = |name: &str| policy[name].as_u64().unwrap_or_default() as usize;
    let spare = members.saturating_sub(count("min_in_service"));
    Ok(Some(Pace {
        batch: count("max_batch_size").min(spare).max(1),
        pause_secs: pause.ceil() as u32,
        keeps_all_in_service: spare == 0,
    }))
}
