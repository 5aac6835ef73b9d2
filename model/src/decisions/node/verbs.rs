//! The provisioning verbs. Any conductor records the intent; the owner carries it out.

use ironlease_types::agent::check_rescue_password;
use ironlease_types::hardware::{Feature, Interface};
use ironlease_types::names::MAX_NAME_CHARS;
use ironlease_types::{CheckedImage, DriverStep, Evidence, Refusal, Sealed, State, Verb};

use super::netboot;
use super::schedule::{self, runs};
use crate::cache::Fleet;
use crate::records::{Custody, Goal, Node, Occupancy, SavedDisk, Step, Stop, Subject, Work};
use crate::transaction::Draft;

/// What came with a verb.
#[derive(Clone, Default)]
pub struct Order {
    /// The clean, deploy or service steps, as the verb has them.
    pub steps: Vec<DriverStep>,
    /// Only a BMC's steps may run.
    pub without_ramdisk: bool,
    pub rescue_password: Option<Sealed>,
    /// Any other verb ends an intake.
    pub is_of_intake: bool,
}

impl Node {
    /// Says what can be done in place of `verb`, which may be one that we do not know.
    pub fn wrong_state(&self, verb: &str) -> Refusal {
        let allowed: Vec<_> = self.state.allowed_verbs().map(|verb| verb.to_string()).collect();
        let allowed =
            if allowed.is_empty() { "none until its operation has ended".into() } else { allowed.join(", ") };
        Refusal::invalid(format!(
            "The requested action \"{verb}\" can not be performed on node \"{}\" while it is in state \"{}\". \
             Allowed verbs: {allowed}.",
            self.label(),
            self.state
        ))
    }

    fn require_fit_for(&self, verb: Verb) -> Result<(), Refusal> {
        use Verb::*;
        if matches!(verb, Rebuild | Undeploy) || (self.is_occupied() && verb == Deploy) {
            self.require_unprotected()?;
        }
        // Ironic provides a node in maintenance, whose machine somebody may be repairing.
        let is_barred = matches!(verb, Clean | Deploy | Rebuild | Rescue | Unrescue | Service)
            || (verb == Provide && self.settings.driver.has_machine);
        if self.in_maintenance() && is_barred && !self.is_being_taken_in() {
            return Err(Refusal::invalid(format!(
                "Node {} is in maintenance, so it cannot {verb}. Resolve its ticket, or unset maintenance.",
                self.label()
            )));
        }
        match verb {
            Provide if self.settings.retired => Err(Refusal::conflict(format!(
                "Node {} is retired. Unset `retired` to provide it.",
                self.label()
            ))),
            Deploy | Rebuild => self.settings.instance_traits().map(drop),
            Inspect => self.require_interface(Interface::Inspect),
            Rescue | Unrescue => self.require_interface(Interface::Rescue),
            _ => Ok(()),
        }
    }
}

pub fn provision(draft: &mut Draft, node: Node, verb: Verb, order: &Order) -> Result<Node, Refusal> {
    let node = take_verb(draft, node, verb, order)?;
    if matches!(
        verb,
        Verb::Deploy | Verb::Rebuild | Verb::Inspect | Verb::Clean | Verb::Rescue | Verb::Service
    ) {
        node.require_addressable()?;
    }
    if matches!(verb, Verb::Deploy | Verb::Rebuild) {
        node.settings.check_deploy_options().map_err(|evidence| Refusal::invalid(evidence.detail))?;
    }
    Ok(node)
}

fn take_verb(draft: &mut Draft, mut node: Node, verb: Verb, order: &Order) -> Result<Node, Refusal> {
    // After a rebuild that has failed, every other verb would erase the tenant's disk.
    let keeps_tenant = verb == Verb::Rescue && node.state == State::DeployFailed && node.is_occupied();
    let next = if keeps_tenant { State::Active } else { node.state }
        .after(verb)
        .ok_or_else(|| node.wrong_state(&verb.to_string()));
    // A client that is told to wait with an undeploy may never ask again, and the node would keep its tenant.
    // A capture and a check have records of their own, which must see them end.
    let has_record =
        |work: &Work| matches!(work.goal, Goal::Capture { .. } | Goal::Repair { .. } | Goal::Recheck);
    let gives_way = verb == Verb::Undeploy && !node.work.as_deref().is_some_and(has_record);
    if let Ok(next) = next
        && (node.state.course().is_some() || gives_way)
        && node.work.is_some()
        && !node.is_observed()
    {
        return steer(draft, node, verb, next);
    }
    if let Err(mut refusal) = node.require_ready(draft) {
        if let Err(wrong_state) = next {
            refusal.message = format!("{} {}", refusal.message, wrong_state.message);
        }
        return Err(refusal);
    }
    let next = next?;
    node.intake.take_if(|_| !order.is_of_intake);
    node.require_fit_for(verb)?;
    if !node.is_occupied() {
        node.occupancy = if verb == Verb::Clean { Occupancy::KeptBack } else { Occupancy::Vacant };
    }
    node.failure = None;
    let from = node.state;
    node.set_state(next, draft.now);
    match verb {
        Verb::Manage if next == State::Verifying => _ = node.start(draft, Goal::Verify, &[Step::CheckBmc]),
        Verb::Manage | Verb::Unhold => {}
        Verb::Provide => {
            node.require_cleanable(draft)?;
            start_cleaning(draft, &mut node);
        }
        Verb::Inspect => start_inspection(draft, &mut node)?,
        Verb::Adopt => _ = node.start(draft, Goal::Adopt, &[Step::CheckBmc]),
        Verb::Clean => schedule::start_chosen(draft, &mut node, Goal::Clean, order, from)?,
        Verb::Service => schedule::start_chosen(draft, &mut node, Goal::Service, order, from)?,
        Verb::Abort => _ = node.start(draft, Goal::Service, &Step::BACK_TO_TENANT),
        Verb::Deploy | Verb::Rebuild => {
            if node.boots_from_disk() {
                netboot::require_agent_image(draft, &node, &Goal::Deploy)?;
            }
            node.lease_to_tenant(draft);
            start_deploy(draft, &mut node, None, None, &order.steps);
        }
        Verb::Undeploy => start_undeploy(draft, &mut node),
        Verb::Rescue => {
            node.has_undisturbed_tenant |= from == State::Active;
            start_rescue(draft, &mut node, order)?;
        }
        Verb::Unrescue if from == State::RescueFailed && node.has_undisturbed_tenant => {
            node.start(draft, Goal::Unrescue, &[Step::PowerOn]);
        }
        Verb::Unrescue => _ = node.start(draft, Goal::Unrescue, &Step::BACK_TO_TENANT),
    }
    Ok(draft.put_announced(node))
}

fn custody(is_reserved: bool) -> Custody {
    if is_reserved { Custody::Claimed } else { Custody::Unclaimed }
}

/// The verbs that are addressed to an operation under way.
fn steer(draft: &mut Draft, mut node: Node, verb: Verb, next: State) -> Result<Node, Refusal> {
    if verb == Verb::Undeploy {
        node.require_unprotected()?;
    }
    let Some(work) = &mut node.work else { return Ok(node) };
    if verb == Verb::Unhold {
        work.steps.pop_front();
        // Its owner may not have given the reservation up yet.
        let is_reserved = draft.get(Subject::Node(node.id).reservation_id()).is_some();
        if work.custody != Custody::HandedOver {
            work.custody = custody(is_reserved);
        }
        node.set_state(next, draft.now);
    } else if verb == Verb::Undeploy {
        work.stop = Stop::Undeploy;
    } else {
        work.abort();
    }
    Ok(draft.put_announced(node))
}

/// An instance passes what its own check found, so that the image is not fetched again.
pub(crate) fn start_deploy(
    draft: &mut Draft,
    node: &mut Node,
    image: Option<CheckedImage>,
    disk: Option<SavedDisk>,
    steps: &[DriverStep],
) {
    node.failure = None;
    node.set_state(State::Deploying, draft.now);
    let is_fake = !node.settings.driver.has_machine;
    node.fake_disk = is_fake.then(|| draft.new_id::<()>().uuid());
    let requested = schedule::requested_for_deploy(draft.fleet, node, steps);
    let work = node.start(draft, Goal::Deploy, &[Step::CheckImage]);
    if is_fake {
        work.steps.extend(disk.is_some().then_some(Step::RestoreDisk).into_iter().chain(runs(requested)));
    } else {
        work.requested = requested;
    }
    (work.image, work.disk) = (image, disk);
}

pub(crate) fn start_undeploy(draft: &mut Draft, node: &mut Node) {
    node.occupancy.end(Occupancy::Occupied);
    node.occupancy.end(Occupancy::KeptBack);
    node.netboot = None;
    node.set_state(State::Deleting, draft.now);
    let unsecure = node.step_to_unsecure();
    node.start(draft, Goal::Undeploy, &Step::SHUT_DOWN.into_iter().chain(unsecure).collect::<Vec<_>>());
}

impl Node {
    fn lease_to_tenant(&mut self, draft: &Draft) {
        if !draft.policy.provisioning.leases_to_tenant
            || draft.project().is_some()
            || self.settings.lessee.is_some()
        {
            return;
        }
        let info = self.settings.instance_info.shown().to_map();
        let project = info.get("project_id").and_then(|project| project.as_str());
        if let Some(project) = project.filter(|name| (1..=MAX_NAME_CHARS).contains(&name.len())) {
            (self.settings.lessee, self.is_leased_to_tenant) = (Some(project.to_owned()), true);
            self.lessee_has_deployed = false;
        }
    }

    pub(crate) fn needs_cleaning(&self, draft: &Draft) -> bool {
        self.settings.driver.has_machine
            && self.settings.automated_clean.unwrap_or(draft.policy.provisioning.automated_clean)
    }

    pub(super) fn require_cleanable(&self, draft: &Draft) -> Result<(), Refusal> {
        if !self.needs_cleaning(draft) {
            return Ok(());
        }
        netboot::require_agent_image(draft, self, &Goal::Provide).map_err(|refusal| {
            Refusal::invalid(format!(
                "Its disks cannot be erased. {refusal} To hand it out with whatever is on them, set its \
                 automated_clean, or clean.automated, to false."
            ))
        })
    }
}

pub(super) fn start_cleaning(draft: &mut Draft, node: &mut Node) {
    node.set_state(State::Cleaning, draft.now);
    if node.needs_cleaning(draft) {
        let steps = [Step::NeedAgent, Step::DropAgent, Step::PowerOff, Step::EjectMedia];
        node.start(draft, Goal::Provide, &steps).takes_agent_steps = true;
    } else {
        node.start(draft, Goal::Provide, &[Step::PowerOff]);
    }
}

fn start_inspection(draft: &mut Draft, node: &mut Node) -> Result<(), Refusal> {
    (node.inspection_started_at, node.inspection_finished_at) = (Some(draft.now), None);
    if node.settings.implementation(Interface::Inspect) != "agent" {
        node.start(draft, Goal::Inspect, &[Step::Inspect]);
        return Ok(());
    }
    let lacks_architecture = node.lacks_architecture(draft.policy);
    if !lacks_architecture {
        netboot::require_agent_image(draft, node, &Goal::Inspect)?;
    }
    let finds_ports = !node.boots_from_media() && node.ports(draft.fleet).next().is_none();
    if finds_ports && !node.settings.driver.has(Feature::Inventory) {
        return Err(node.lacks_port());
    }
    let steps = [Step::FindPorts, Step::NeedAgent, Step::DropAgent, Step::PowerOff, Step::EjectMedia];
    node.start(draft, Goal::Inspect, &steps[usize::from(!finds_ports && !lacks_architecture)..]);
    Ok(())
}

fn start_rescue(draft: &mut Draft, node: &mut Node, order: &Order) -> Result<(), Refusal> {
    let password = order.rescue_password.clone().unwrap_or_else(|| Sealed::new(""));
    check_rescue_password(password.expose()).map_err(Refusal::invalid)?;
    netboot::require_agent_image(draft, node, &Goal::Rescue)?;
    if node.settings.driver.has_machine {
        node.require_way_to_agent(draft.fleet)?;
    }
    let steps = [Step::DropAgent, Step::NeedAgent, Step::FinishRescue(password), Step::DropAgent];
    node.start(draft, Goal::Rescue, &steps);
    Ok(())
}

impl Node {
    /// What is known already is said while the node is still active.
    fn require_way_to_agent(&self, fleet: &Fleet) -> Result<(), Refusal> {
        let refused = |evidence: Evidence| Refusal::invalid(evidence.detail);
        if self.boots_from_media() {
            self.require_bmc_reaches_owner(fleet).map_err(refused)?;
        } else if self.ports(fleet).next().is_none() {
            return Err(self.lacks_port());
        }
        self.check_network_data().map(drop).map_err(refused)
    }

    fn lacks_port(&self) -> Refusal {
        Refusal::invalid(format!(
            "Node {} boots from the network, and has no port to be known by. Create the one that it boots from.",
            self.label()
        ))
    }

    pub(crate) fn start(&mut self, draft: &mut Draft, goal: Goal, steps: &[Step]) -> &mut Work {
        // As in Ironic, provisioning a fake node leaves its power alone.
        let is_fake = !self.settings.driver.has_machine && !matches!(goal, Goal::Power(_));
        // One that follows on from another runs under the same reservation.
        let holder = self.holder(draft);
        let custody = custody(holder.is_some());
        let holder = holder.or_else(|| self.work.as_ref()?.holder.clone());
        let custody = self
            .work
            .as_ref()
            .map(|check| check.custody)
            .filter(|it| *it == Custody::HandedOver)
            .unwrap_or(custody);
        match goal {
            // These leave the machine off, and in nobody's use.
            Goal::Recheck | Goal::Undeploy | Goal::Provide => self.give_way(),
            _ => self.end_examinations(),
        }
        if matches!(goal, Goal::Deploy | Goal::Undeploy) {
            self.rewire_later(draft);
        }
        // A machine is identified before it is commanded.
        let is_unread = self.machine.is_none() && self.settings.driver.has_machine;
        let check = (is_unread && steps.first() != Some(&Step::CheckBmc)).then_some(&Step::CheckBmc);
        let dismissal = self.dismissal_before(&goal, steps, draft.now);
        let steps = check.into_iter().chain(&dismissal).chain(steps);
        self.work.insert(Box::new(Work {
            id: draft.new_id(),
            goal,
            started_at: draft.now,
            steps: steps.filter(|step| !is_fake || step.traits().needs_no_machine).cloned().collect(),
            custody,
            holder,
            ..Work::default()
        }))
    }
}
