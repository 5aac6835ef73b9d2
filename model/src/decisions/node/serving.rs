//! What a machine reads from a conductor's address, and what happens when that conductor has gone.
//!
//! Invariant: no machine depends on one conductor for longer than it takes to notice that it has gone. A boot that
//! was reading from it is begun again, and the drives of a running machine are pointed at the node's new owner.

use std::time::Duration;

use ironlease_types::{Fault, Id, State, Timestamp, after};

use super::schedule;
use crate::cache::Fleet;
use crate::records::{Goal, Incarnation, Node, Step, Subject, Work};
use crate::transaction::Draft;

/// After an outage of the whole cluster, the first conductor that is back waits so long for the others.
const TIME_TO_GATHER: Duration = Duration::from_mins(1);
const RETRY_PERIOD: Duration = Duration::from_mins(10);

impl Work {
    /// Records whom the finished `step` has made the machine depend on.
    pub(super) fn note_servers(&mut self, step: &Step, node: &mut Node, fleet: &Fleet) {
        let url = fleet.owner(Subject::Node(node.id)).map(|owner| owner.public_url.as_str());
        match step {
            Step::InsertBootMedium | Step::InsertConfigDrive => {
                // Behind a balancer, any of those that share the address may be read from.
                let servers = fleet.live_members().filter(|member| Some(member.public_url.as_str()) == url);
                self.served_by = servers.map(|member| member.incarnation).collect();
                node.served_from = url.map(Into::into);
            }
            Step::InsertMedia | Step::InsertIso(_) | Step::EjectMedia => {
                (self.served_by, node.served_from) = Default::default()
            }
            Step::ListAgentSteps => self.served_by.clear(),
            Step::WriteImage => self.home_url = url.filter(|_| self.home_token.is_some()).map(Into::into),
            _ => {}
        }
    }

    /// Whether it waits for a boot that a conductor's departure may have broken.
    pub(super) fn has_lost_its_server(&self, node: &Node, fleet: &Fleet) -> bool {
        let is_gone = || self.served_by.iter().any(|server| fleet.incarnation(*server).is_none());
        match self.steps.front() {
            Some(Step::AwaitAgent | Step::AwaitInventory) => node.agent_address().is_none() && is_gone(),
            Some(Step::AwaitPhoneHome) if self.home_token.is_none() => false,
            Some(Step::AwaitPhoneHome)
                if self.home_url.as_ref().is_some_and(|url| !fleet.is_served_at(url)) =>
            {
                true
            }
            Some(Step::AwaitBoot | Step::AwaitPhoneHome | Step::AwaitPort(_)) => is_gone(),
            _ => false,
        }
    }

    /// Begins the boot again that the step `wait` was for.
    pub(super) fn boot_again(&mut self, node: &mut Node, wait: Step) {
        self.served_by.clear();
        node.doubt_boot_options();
        let steps = match wait {
            Step::AwaitAgent | Step::AwaitInventory => [node.steps_to_agent(), vec![wait]].concat(),
            // The image is written again, for its config drive. What a BMC or an operator did stays done.
            Step::AwaitPhoneHome if node.boots_from_disk() => {
                self.home_url = None;
                self.requested.retain(|step| schedule::needs_agent(step, &node.settings));
                vec![Step::CheckImage]
            }
            Step::AwaitBoot => vec![Step::StartTenant],
            wait => vec![Step::StartTenant, wait],
        };
        if let Some(agent) = node.agent_mut() {
            agent.token_is_out = agent.address.is_some();
        }
        self.insert(steps);
    }
}

impl Node {
    /// For a request of its machine. Which conductor DHCP or a balancer has sent that to is not known.
    pub(crate) fn possible_servers(&self, fleet: &Fleet) -> Vec<Id<Incarnation>> {
        fleet.members_of(&self.settings.conductor_group).map(|member| member.incarnation).collect()
    }

    /// When to act, if its tenant's drives read from an address that nobody serves.
    pub(super) fn time_for_new_server(&self, fleet: &Fleet) -> Option<Timestamp> {
        let is_needed = fleet.is_unserved(self) && self.state == State::Active && self.is_in_service();
        let members = fleet.members_of(&self.settings.conductor_group).filter(|_| is_needed);
        let first_back_at = members.map(|member| member.joined_at).min()?;
        match self.failure.as_ref().map(|failure| &failure.hint) {
            None => Some(after(first_back_at, TIME_TO_GATHER)),
            Some(hint) => (hint.fault != Fault::Client).then(|| after(hint.at, RETRY_PERIOD)),
        }
    }

    pub(super) fn needs_new_server(&self, fleet: &Fleet, now: Timestamp) -> bool {
        self.time_for_new_server(fleet).is_some_and(|time| time <= now)
    }

    /// Its system goes on running. It has the same images, from a conductor that lives.
    pub(super) fn serve_anew(&mut self, draft: &mut Draft) {
        let medium = self.netboot.as_ref().map(|_| Step::InsertBootMedium);
        let steps: Vec<_> = medium
            .into_iter()
            .chain(self.config_drive_token.as_ref().map(|_| Step::InsertConfigDrive))
            .collect();
        if steps.is_empty() {
            self.served_from = None;
        } else {
            self.start(draft, Goal::BootSettings, &steps);
        }
    }
}
