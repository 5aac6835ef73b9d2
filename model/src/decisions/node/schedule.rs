//! Which clean, deploy and service steps run, in what order, and who carries each out.

use std::cmp::Reverse;

use ironlease_types::agent::Catalogue;
use ironlease_types::names::quoted;
use ironlease_types::{Cause, DriverStep, Evidence, Id, Phase, Refusal, State};

use super::{Order, bmc_steps, deploy, netboot};
use crate::cache::Fleet;
use crate::records::{Goal, Node, NodeSettings, Step, Work};
use crate::transaction::Draft;

const DEFAULT_WAIT_SECS: u32 = 30;
const MAX_WAIT_SECS: u32 = 86_400;

/// Highest priority first, without those that are turned off.
pub(super) fn runs(mut steps: Vec<DriverStep>) -> impl Iterator<Item = Step> {
    steps.sort_by_key(|step| Reverse(step.priority));
    steps.into_iter().filter(|step| step.priority > 0).map(Step::Run)
}

/// Those of the templates that `instance_info.traits` names, unless the request has its own of that name.
pub(super) fn requested_for_deploy(fleet: &Fleet, node: &Node, own: &[DriverStep]) -> Vec<DriverStep> {
    let mut steps = crate::decisions::deploy_template::steps_for(
        fleet,
        &node.settings.instance_traits().unwrap_or_default(),
    );
    steps.retain(|step| !own.iter().any(|own| own.is_same_as(step)));
    steps.extend_from_slice(own);
    steps
}

/// Manual cleaning and servicing run the given steps in the given order.
pub(super) fn start_chosen(
    draft: &mut Draft,
    node: &mut Node,
    goal: Goal,
    order: &Order,
    from: State,
) -> Result<(), Refusal> {
    if order.steps.is_empty() {
        return Err(Refusal::invalid(format!("The verb {0} needs {0}_steps, or a runbook.", goal.name())));
    }
    let for_agent = order.steps.iter().find(|step| needs_agent(step, &node.settings));
    if let Some(step) = for_agent {
        if order.without_ramdisk {
            return Err(Refusal::invalid(
                step.invalid("needs an agent, so disable_ramdisk cannot be set").detail,
            ));
        }
        netboot::require_agent_image(draft, node, &goal)?;
        // The operation would find a wrong argument only after it had shut the machine down.
        for step in &order.steps {
            without_agent(step, &node.settings).map_err(|evidence| Refusal::invalid(evidence.detail))?;
        }
    }
    let (first, last): (&[_], &[_]) = match (&goal, for_agent) {
        (Goal::Service, Some(_)) => (&[Step::TryShutDown, Step::NeedAgent], &Step::BACK_TO_TENANT),
        // The service that failed may have left an agent running.
        (Goal::Service, None) if from == State::ServiceFailed => (&[], &Step::BACK_TO_TENANT),
        (Goal::Service, None) => (&[], &[Step::DropAgent]),
        (_, Some(_)) => (&[Step::NeedAgent], &[Step::DropAgent, Step::PowerOff, Step::EjectMedia]),
        (_, None) => (&[], &[Step::PowerOff]),
    };
    let chosen: Vec<_> = order.steps.iter().cloned().map(Step::Run).collect();
    let work = node.start(draft, goal, &[first, &chosen, last].concat());
    // Steps that fail alike on every machine are the client's fault.
    let shown: String = order.steps.iter().map(|step| step.shown().to_string()).collect();
    work.trial = for_agent.map(|_| Id::derived(&[shown.as_bytes()]));
    Ok(())
}

pub(super) fn needs_agent(step: &DriverStep, settings: &NodeSettings) -> bool {
    matches!(without_agent(step, settings), Ok(None))
}

/// The steps that carry `step` out, unless it is for an agent.
fn without_agent(step: &DriverStep, settings: &NodeSettings) -> Result<Option<Vec<Step>>, Evidence> {
    Ok(Some(match step.step.as_str() {
        "hold" => vec![Step::Hold],
        "wait" => {
            let seconds = step.args.expose().remove("seconds");
            let secs = seconds
                .map_or(Some(DEFAULT_WAIT_SECS), |secs| secs.to_string().trim_matches('"').parse().ok());
            let secs = secs.filter(|&secs| secs <= MAX_WAIT_SECS);
            vec![Step::Pause {
                secs: secs
                    .ok_or_else(|| step.invalid(&format!("takes seconds from 0 to {MAX_WAIT_SECS}")))?,
            }]
        }
        "power_on" => vec![Step::PowerOn],
        "power_off" => vec![Step::DropAgent, Step::PowerOff],
        "reboot" => vec![Step::DropAgent, Step::PowerOff, Step::PowerOn],
        _ => match bmc_steps::expand(step, settings)? {
            None if !settings.driver.has_machine && deploy::is_core(step) => Vec::new(),
            None if !settings.driver.has_machine => {
                return Err(step.invalid("is not one of this driver's"));
            }
            steps => return Ok(steps),
        },
    }))
}

impl Work {
    fn driver_steps(&self) -> impl Iterator<Item = &DriverStep> {
        let runs =
            self.steps.iter().filter_map(|step| if let Step::Run(step) = step { Some(step) } else { None });
        runs.filter(|step| !(self.goal == Goal::Deploy && deploy::is_core(step)))
    }

    /// Those still to run that an agent must have. A wrong argument of any step ends the operation
    /// here, before the steps ahead of it have changed the machine.
    pub(super) fn steps_for_agent(&self, settings: &NodeSettings) -> Result<Vec<&DriverStep>, Evidence> {
        let for_agent =
            |step| without_agent(step, settings).map(|steps| steps.is_none().then_some(step)).transpose();
        self.driver_steps().filter_map(for_agent).collect()
    }

    pub(super) fn begin(&mut self, step: DriverStep, node: &Node) -> Result<(), Evidence> {
        if self.running.is_none() {
            self.steps_for_agent(&node.settings)?;
        }
        let core = (self.goal == Goal::Deploy).then(|| deploy::core_steps(&step, node)).flatten();
        let steps = match core {
            Some(steps) => steps,
            None => without_agent(&step, &node.settings)?
                .unwrap_or_else(|| vec![Step::NeedAgent, Step::AgentStep]),
        };
        self.insert(steps);
        self.running = Some(step);
        Ok(())
    }

    /// Checks the steps to come against what an agent has, and adds the agent's own where they are wanted.
    pub(super) fn take_catalogue(
        &mut self,
        draft: &Draft,
        node: &Node,
        catalogue: &Catalogue,
    ) -> Result<(), Evidence> {
        for step in self.steps_for_agent(&node.settings)? {
            let advertised =
                catalogue.find(step).ok_or_else(|| step.invalid("is neither the BMC's nor the agent's"))?;
            let args = step.args.expose();
            if let Some(name) = advertised.required_args.iter().find(|name| !args.contains_key(*name)) {
                return Err(step.invalid(&format!("needs the argument {}", quoted(name))));
            }
        }
        if !std::mem::take(&mut self.takes_agent_steps) {
            return Ok(());
        }
        let phase = self.goal.phase();
        let priorities = &draft.policy.provisioning.clean_priorities;
        let is_missing = |name: &String| catalogue.steps.iter().all(|known| known.step.step != *name);
        let missing = priorities.iter().find(|(name, priority)| **priority > 0 && is_missing(name));
        if let Some((name, _)) = missing.filter(|_| phase == Some(Phase::Clean)) {
            let detail =
                format!("clean.priorities asks for the step {}, which the agent lacks.", quoted(name));
            return Err(Evidence::new(Cause::Unsupported, detail));
        }
        for advertised in &catalogue.steps {
            let mut step = advertised.step.clone();
            if phase == Some(Phase::Clean) {
                step.priority = priorities.get(&step.step).copied().unwrap_or(step.priority);
            }
            let is_settled = deploy::is_core(&step) || self.requested.iter().any(|own| own.is_same_as(&step));
            if step.priority > 0 && !is_settled {
                self.schedule(step);
            }
        }
        if phase == Some(Phase::Clean) && node.disk_is_written && self.driver_steps().next().is_none() {
            let detail =
                "A tenant's data may be on the disks, and the agent has no clean step with a priority.";
            return Err(Evidence::new(Cause::Unsupported, detail));
        }
        Ok(())
    }

    /// After the steps of its priority or a higher one, and while the agent still runs.
    fn schedule(&mut self, new: DriverStep) {
        let comes_later = |step: &Step| match step {
            Step::Run(step) => step.priority < new.priority || deploy::ends_agent(step),
            other => *other == Step::DropAgent,
        };
        let place = self.steps.iter().position(comes_later).unwrap_or(self.steps.len());
        self.steps.insert(place, Step::Run(new));
    }
}
