//! Twins: two nodes for one machine, either of which could erase the other's tenant.
//!
//! Enrolment compares BMCs' addresses. Once a BMC has been read, its machine's identity counts too.

use ironlease_types::hardware::{Machine, Observation, Power};
use ironlease_types::{Cause, Evidence, Refusal, State};
use uuid::Uuid;

use crate::cache::{Fleet, TwinIndex, identity_keys};
use crate::records::{Goal, Node, NodeSettings};

impl Node {
    fn others_under<'a>(
        &self,
        fleet: &'a Fleet,
        keys: Vec<Uuid>,
    ) -> impl Iterator<Item = &'a Self> + use<'a> {
        let own = self.id;
        let listed = keys.into_iter().flat_map(|key| fleet.twins.under(key));
        listed.filter(move |id| *id != own).filter_map(|id| fleet.get(id))
    }

    fn twins_by_address<'a>(&self, fleet: &'a Fleet) -> impl Iterator<Item = &'a Self> + use<'a> {
        let keys = self.settings.bmc_address().map(|address| {
            [address.system.as_deref().unwrap_or(TwinIndex::ANY_SYSTEM), TwinIndex::ONLY_SYSTEM]
                .map(|system| self.settings.address_key(&address, system))
        });
        self.others_under(fleet, keys.into_iter().flatten().collect())
    }

    pub(super) fn require_own_address(&self, fleet: &Fleet) -> Result<(), Refusal> {
        let Some(twin) = self.twins_by_address(fleet).next() else { return Ok(()) };
        let key = self.settings.driver.properties.first().map_or("address", |(key, _)| key);
        Err(Refusal::conflict(format!(
            "driver_info.{key} names the machine that the node {} has. Use or delete that node, or \
             correct the address or the system's id.",
            twin.label()
        )))
    }

    /// Fails if another node has a right to its machine that stands in the way of `goal`.
    pub(super) fn require_no_twin(&self, fleet: &Fleet, goal: &Goal) -> Result<(), Evidence> {
        let own = self.machine.as_deref().cloned().unwrap_or_default();
        let by_identity = self.others_under(fleet, identity_keys(&own).collect());
        let is_same = |other: &&Self| other.machine.as_ref().and_then(|it| it.is_same_as(&own)) == Some(true);
        // A tenant can be stopped and removed through its own node, whatever other node is idle.
        let only_serves_tenant = matches!(goal, Goal::Undeploy | Goal::Power(_) | Goal::BootSettings);
        let has_right = |twin: &&Self| {
            twin.is_occupied()
                || !(only_serves_tenant || matches!(twin.state, State::Enroll | State::Verifying))
        };
        match self.twins_by_address(fleet).chain(by_identity.filter(is_same)).find(has_right) {
            None => Ok(()),
            Some(twin) => Err(Evidence::new(
                Cause::WrongMachine,
                format!("The node {}, which is {}, has the same machine.", twin.label(), twin.state),
            )),
        }
    }

    /// Whether its next step would take a machine from a system that was not started through this node.
    pub(crate) fn is_about_to_stop_a_stranger(&self) -> bool {
        let overwrites =
            |goal: &Goal| matches!(goal, Goal::Provide | Goal::Clean | Goal::Deploy | Goal::Inspect);
        self.work.as_deref().is_some_and(|work| {
            overwrites(&work.goal) && work.steps.front().is_some_and(|step| step.traits().disturbs_machine)
        }) && !self.is_occupied()
            && self.power == Some(Power::On)
            && self.intended_power != Some(Power::On)
    }

    /// A release that kept no identities left no evidence of a rollback either. So if the first read since
    /// finds a free machine running that was off, the record may be older than its tenant.
    pub(super) fn is_outdated_by(&self, seen: &Observation) -> bool {
        self.machine.is_none()
            && !self.is_occupied()
            && !matches!(self.state, State::Enroll | State::Verifying | State::Manageable)
            && (self.power, seen.power) == (Some(Power::Off), Some(Power::On))
            && self.intended_power != Some(Power::On)
    }

    /// Returns whether `seen` was news. What a BMC leaves out for a while stays known.
    pub(super) fn learn_machine(&mut self, seen: Machine) -> bool {
        let seen = if self.settings.checks_identity() { seen } else { Machine::default() };
        let is_poorer = |known: &Machine| {
            (known.uuid.is_some() && seen.uuid.is_none()) || (known.serial.is_some() && seen.serial.is_none())
        };
        let is_news = self.machine.as_deref() != Some(&seen)
            && !self.expected_machine().is_some_and(|known| is_poorer(&known));
        if is_news {
            self.machine = Some(Box::new(seen));
        }
        is_news
    }

    /// After an edit of the settings that were `old`. A node in service keeps its machine at a new address.
    pub(super) fn follow_address(&mut self, old: &NodeSettings, fleet: &Fleet) -> Result<(), Refusal> {
        if (old.driver, &old.driver_info) == (self.settings.driver, &self.settings.driver_info) {
            return Ok(());
        }
        let has_moved = old.bmc_address() != self.settings.bmc_address();
        let is_unused = matches!(self.state, State::Enroll | State::Manageable);
        if (has_moved && is_unused) || old.checks_identity() != self.settings.checks_identity() {
            self.machine = None;
        }
        if !self.is_rechecked() {
            self.give_way();
        }
        self.idle_agent.take_if(|_| has_moved);
        if has_moved { self.require_own_address(fleet) } else { Ok(()) }
    }
}
