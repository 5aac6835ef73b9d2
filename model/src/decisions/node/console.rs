//! A machine's serial console: who has it, what they may do there, and what is kept of its output.
//!
//! A viewer takes the node's seat, at whichever conductor it has reached. While nobody has it, the node's owner
//! records its boots. Either hands in what it has seen of an operation, so a failure has the output whoever watched.

use std::ops::RangeInclusive;

use ironlease_types::hardware::{BmcAddress, Interface, SERIAL_OVER_LAN, folded_text};
use ironlease_types::{Id, Logs, Refusal, RefusalKind};
use uuid::Uuid;

use crate::cache::Fleet;
use crate::records::{Claim, Goal, Key, Node, Occurrence, Seat, Step, Work};
use crate::transaction::Draft;

const TAKEN: &str = "Somebody else has opened the console.";
const PORT_KEY: &str = "ipmi_terminal_port";

/// Somebody who has asked for a node's console, and what they asked for.
#[derive(Clone, Debug)]
pub struct Viewer {
    pub node: Id<Node>,
    project: Option<String>,
    bmc: Option<BmcAddress>,
    way: Way,
}

#[derive(Clone, Debug)]
enum Way {
    LoggedIn,
    /// The port takes no login, so it is a tenant's whoever asked for it, and only for that tenancy.
    ByPort(Tenancy),
}

/// A node's instance, owner and lessee.
type Tenancy = (Option<Uuid>, Option<String>, Option<String>);

fn tenancy(node: &Node) -> Tenancy {
    (node.settings.instance_uuid, node.settings.owner.clone(), node.settings.lessee.clone())
}

/// What a viewer may do at present.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Full,
    /// A tenant who stopped a boot from the keyboard would have the host blamed for it.
    Watch,
    /// An agent's kernel prints the token with which one could take its place.
    Withheld,
}

impl Viewer {
    pub fn logged_in(node: &Node, project: Option<String>) -> Self {
        Self { node: node.id, project, bmc: node.settings.bmc_address(), way: Way::LoggedIn }
    }

    pub fn by_port(node: &Node, project: Option<String>) -> Self {
        Self { way: Way::ByPort(tenancy(node)), ..Self::logged_in(node, project) }
    }

    /// The node, if its console is still this viewer's to open.
    pub fn admit<'a>(&self, fleet: &'a Fleet) -> Result<&'a Node, Refusal> {
        let shows = |key| self.project.as_deref().is_none_or(|project| fleet.shows_to(project, key));
        let node = fleet.get(self.node).filter(|_| shows(Key::of(self.node)));
        let node = node.ok_or_else(|| fleet.missing::<Node>(&self.node.to_string()))?;
        node.require_serial_console()?;
        let is_anothers = match (node.claim, self.project.as_ref().zip(node.settings.lessee.as_ref())) {
            (Some(Claim::Instance(id)), _) => !shows(Key::of(id)),
            (_, projects) => node.is_claimed() && projects.is_some_and(|(own, lessee)| own != lessee),
        };
        if is_anothers {
            let message =
                "The node runs an instance that is not this project's, and the console is that instance's.";
            return Err(Refusal::new(RefusalKind::Forbidden, message));
        }
        let change = match &self.way {
            _ if node.settings.bmc_address() != self.bmc => "The node has been given another BMC.",
            Way::ByPort(_) if !node.console_enabled => "The console has been turned off.",
            Way::ByPort(asked_in) if *asked_in != tenancy(node) => "The node's tenant has changed.",
            _ => return Ok(node),
        };
        Err(Refusal::conflict(change))
    }

    /// Takes the console, also from another viewer: a connection that has died cannot be told from a quiet one.
    /// One that only `resumes` a seat gives way to whoever has come since.
    pub fn sit(&self, draft: &mut Draft, conductor: &str, resumes: Option<Uuid>) -> Result<Seat, Refusal> {
        let mut node = self.admit(draft.fleet)?.clone();
        let held = node.console_seat.as_ref().filter(|_| node.console_is_viewed(draft.fleet));
        if held.zip(resumes).is_some_and(|(held, own)| held.id.uuid() != own) {
            return Err(Refusal::conflict(TAKEN));
        }
        let no_member =
            || Refusal::new(RefusalKind::Unavailable, "This conductor is not a member. Use another.");
        let conductor = draft.fleet.member(conductor).ok_or_else(no_member)?.incarnation;
        let seat = Seat { id: draft.new_id(), conductor };
        node.console_seat = Some(Box::new(seat));
        draft.emit(node.id, &Occurrence::ConsoleOpened { uuid: node.id });
        draft.put(node);
        Ok(seat)
    }

    /// Fails once the viewer must leave.
    pub fn access(&self, fleet: &Fleet, seat: Seat) -> Result<Access, Refusal> {
        let node = self.admit(fleet)?;
        match node.console_seat.as_deref() {
            Some(held) if *held == seat && node.console_is_viewed(fleet) => {}
            Some(held) if *held == seat => {
                return Err(Refusal::new(RefusalKind::Unavailable, "This conductor has lost its lease."));
            }
            Some(_) => return Err(Refusal::conflict(TAKEN)),
            None => return Err(Refusal::conflict("The console has been turned off.")),
        }
        let is_tenant = self.project.is_some() || matches!(self.way, Way::ByPort(_));
        Ok(match &node.work {
            Some(_) if is_tenant && node.agent().is_some() => Access::Withheld,
            Some(_) if is_tenant => Access::Watch,
            _ => Access::Full,
        })
    }
}

pub fn leave(draft: &mut Draft, id: Id<Node>, seat: Seat) {
    if let Some(mut node) = node_in(draft, id).filter(|node| node.console_seat.as_deref() == Some(&seat)) {
        node.console_seat = None;
        draft.put(node);
    }
}

/// Adds to what is kept of the console during `operation`.
pub fn hand_in(draft: &mut Draft, id: Id<Node>, operation: Uuid, output: &str) {
    let Some(mut node) = node_in(draft, id) else { return };
    let Some(work) = node.work.as_mut().filter(|work| work.id.uuid() == operation) else { return };
    // A line can be split between two who hand in, so the whole is masked.
    let all = [work.console.as_deref().unwrap_or_default(), output].concat();
    work.console = Some(Logs::end(&Logs::masked(&all), Logs::TICKET_BYTES).into());
    work.console_is_whole = work.failure.is_some();
    draft.put(node);
}

fn node_in(draft: &Draft, id: Id<Node>) -> Option<Node> {
    draft.peek(id).or(draft.fleet.get(id)).cloned()
}

/// Turns the console's port on or off. Off also ends whoever has the console. A node's first port is one of `ports`.
pub fn set_enabled(
    draft: &mut Draft,
    mut node: Node,
    enabled: bool,
    ports: RangeInclusive<u16>,
) -> Result<Node, Refusal> {
    // A node whose driver was changed can still turn off the console that it had.
    if node.settings.lacks(Interface::Console) && (enabled || !node.console_enabled) {
        return Err(node.unsupported(Interface::Console));
    }
    let before = (node.console_enabled, node.console_port, node.console_seat.is_some());
    if node.has_serial_console() && (enabled || draft.project().is_some()) {
        Viewer::logged_in(&node, draft.project().map(Into::into)).admit(draft.fleet)?;
    }
    if node.has_serial_console() && enabled {
        node.console_port = Some(node.choose_port(draft, ports)?);
    }
    node.console_enabled = enabled;
    node.console_seat.take_if(|_| !enabled);
    let changes = before != (node.console_enabled, node.console_port, node.console_seat.is_some());
    Ok(if changes { draft.put_announced(node) } else { node })
}

impl Node {
    pub fn has_serial_console(&self) -> bool {
        self.settings.implementation(Interface::Console) == SERIAL_OVER_LAN
    }

    fn require_serial_console(&self) -> Result<(), Refusal> {
        if !self.has_serial_console() {
            let mut refusal = self.unsupported(Interface::Console);
            if Interface::Console.offered(self.settings.driver).contains(&SERIAL_OVER_LAN) {
                refusal.message += &format!(
                    " If its BMC has IPMI turned on, set the node's console_interface to {SERIAL_OVER_LAN}."
                );
            }
            return Err(refusal);
        }
        if self.is_observed() {
            let message =
                "The node is only observed, so its console is another service's. Cut it over first.";
            return Err(Refusal::conflict(message));
        }
        Ok(())
    }

    fn choose_port(&self, draft: &mut Draft, ports: RangeInclusive<u16>) -> Result<u16, Refusal> {
        if let Some(port) = folded_text(&self.settings.driver_info.shown().to_map(), PORT_KEY) {
            let invalid = || Refusal::invalid(format!("driver_info.{PORT_KEY} must be from 1 to 65535."));
            return port.parse().ok().filter(|port| *port != 0).ok_or_else(invalid);
        }
        // From a place of its own, so that two conductors seldom choose the same at once.
        let (start, nodes) = (draft.choose(ports.len()).unwrap_or_default(), draft.fleet.table::<Self>());
        let mut all = ports.clone().skip(start).chain(ports.take(start));
        let is_free = |port: &u16| nodes.holder_of(&format!("console_port/{port}")).is_none();
        self.console_port.or_else(|| all.find(is_free)).ok_or_else(|| {
            Refusal::conflict(
                "Every port of serial.ports belongs to a node. Widen that range on the conductors.",
            )
        })
    }

    /// Whether a viewer has the console, at a conductor that lives.
    pub fn console_is_viewed(&self, fleet: &Fleet) -> bool {
        self.console_seat.as_ref().is_some_and(|seat| fleet.incarnation(seat.conductor).is_some())
    }

    /// Whether its BMC may still give the console to a conductor that has gone.
    pub fn console_may_be_stuck(&self) -> bool {
        self.console_seat.is_some() || self.work.as_ref().is_some_and(|work| work.owed_retry)
    }

    /// Whether its operation has reached a boot, from which on the console is recorded.
    pub fn is_at_boot(&self) -> bool {
        use Step::*;
        let boots = |work: &Work| work.failure.is_none() && !matches!(work.goal, Goal::Power(_));
        let step = self.work.as_deref().filter(|work| boots(work)).and_then(|work| work.steps.front());
        matches!(
            step,
            Some(
                PowerOn
                    | AwaitBoot
                    | AwaitAgent
                    | AwaitInventory
                    | AgentStep
                    | WriteImage
                    | AwaitPhoneHome
                    | AwaitPort(_)
            )
        )
    }

    /// Whether the judgement of its failure should give a viewer a moment to hand in what it has seen.
    pub fn awaits_console(&self, fleet: &Fleet) -> bool {
        let lacks_output = |work: &Work| work.wants_console() && !work.console_is_whole;
        self.console_is_viewed(fleet) && self.work.as_deref().is_some_and(lacks_output)
    }
}

impl Work {
    /// Whether it has failed in a way that the console may explain.
    pub fn wants_console(&self) -> bool {
        self.failure.as_ref().is_some_and(|evidence| evidence.cause.is_suspected())
    }

    pub(super) fn attach_console(&mut self) {
        let output = self.console.take().filter(|output| self.wants_console() && !output.trim().is_empty());
        self.attach(Logs { console: output.map(Into::into), ..Logs::default() });
    }
}
