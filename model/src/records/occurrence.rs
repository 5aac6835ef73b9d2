//! What events say.

use std::sync::LazyLock;

use ipnet::IpNet;
use ironlease_types::fleet::{DepartureReason, TicketView};
use ironlease_types::hardware::Power;
use ironlease_types::{Hint, Id, State};
use serde::Serialize;
use strum::{IntoStaticStr, VariantNames};
use uuid::Uuid;

use super::{
    AllocationState, FixedAddress, InspectionRule, Instance, InstanceState, Network, Node, Outbox, Rollout,
    RolloutState, Stack, TurnState,
};

/// The data of a record's `created`, `updated` and `deleted` events. A variant's name is its kind's word.
#[derive(PartialEq, Serialize, VariantNames)]
#[serde(untagged)]
#[strum(serialize_all = "snake_case")]
#[rustfmt::skip]
pub enum Summary<'a> {
    Node {
        uuid: Uuid, name: Option<&'a str>, provision_state: State, target_provision_state: Option<State>,
        power_state: Option<Power>, target_power_state: Option<Power>, maintenance: bool,
        instance_uuid: Option<Uuid>, last_error: Option<String>,
    },
    Instance { uuid: Uuid, name: &'a str, state: InstanceState, node: Option<Id<Node>>, hint: Option<&'a Hint> },
    Group { uuid: Uuid, name: &'a str, state: InstanceState, count: usize, hint: Option<&'a Hint> },
    Rollout { uuid: Uuid, name: &'a str, state: RolloutState, hint: Option<&'a Hint> },
    Allocation { uuid: Uuid, name: Option<&'a str>, state: AllocationState, node: Option<Id<Node>> },
    Image { uuid: Uuid, name: &'a str },
    Port { uuid: Uuid, node: Id<Node>, address: &'a str },
    Portgroup { uuid: Uuid, node: Id<Node>, name: Option<&'a str>, address: Option<&'a str> },
    Chassis { uuid: Uuid, description: Option<&'a str> },
    DeployTemplate { uuid: Uuid, name: &'a str },
    Runbook { uuid: Uuid, name: &'a str },
    InspectionRule { uuid: Uuid, description: Option<&'a str>, priority: i64 },
    VolumeConnector { uuid: Uuid, node: Id<Node>, r#type: &'a str, connector_id: &'a str },
    VolumeTarget { uuid: Uuid, node: Id<Node>, volume_id: &'a str, boot_index: i64 },
    Network { uuid: Uuid, name: &'a str },
    Subnet { uuid: Uuid, network: Id<Network>, cidr: IpNet },
    Vif { uuid: Uuid, network: Id<Network>, addresses: &'a [FixedAddress], instance: Option<Id<Instance>> },
    Keypair { uuid: Uuid, name: &'a str },
    Snapshot { uuid: Uuid, name: Option<&'a str>, stack: Id<Stack>, status: String },
    Member { name: &'a str, conductor_group: &'a str, evicted: bool },
    DeadLetter { uuid: Uuid, webhook: Id<Outbox>, error: &'a str, requeued: bool },
}

/// The type and the data of any other event.
#[derive(Serialize, IntoStaticStr, VariantNames)]
#[serde(untagged)]
pub(crate) enum Occurrence<'a> {
    #[strum(serialize = "node.taken_over")]
    TakenOver { uuid: Id<Node>, operation: &'a str, from: Option<&'a str>, to: Option<&'a str> },
    #[strum(serialize = "node.reservation_broken")]
    ReservationBroken { uuid: Id<Node>, holder: Option<&'a str>, abort: bool },
    /// The first conductor could not reach its BMC or its agent, and the second could.
    #[strum(serialize = "node.handed_on")]
    HandedOn { uuid: Id<Node>, from: &'a str, to: Option<&'a str> },
    #[strum(serialize = "node.remedied")]
    Remedied { uuid: Id<Node>, code: ironlease_types::Cause },
    #[strum(serialize = "node.console_opened")]
    ConsoleOpened { uuid: Id<Node> },
    #[strum(serialize = "node.power_changed")]
    PowerChanged { uuid: Id<Node>, instance_uuid: Uuid, power_state: Power },
    #[strum(serialize = "node.edited")]
    Edited { uuid: Id<Node>, fields: Vec<&'a str> },
    #[strum(serialize = "node.deletion_forced")]
    DeletionForced { uuid: Id<Node>, provision_state: State },
    #[strum(serialize = "node.rules_applied")]
    RulesApplied { uuid: Id<Node>, rules: &'a [Id<InspectionRule>], log: &'a [String] },
    #[strum(serialize = "member.left")]
    MemberLeft { name: &'a str, conductor_group: &'a str, reason: DepartureReason },
    #[strum(serialize = "hint.published")]
    HintPublished(&'a Hint),
    #[strum(serialize = "ticket.opened")]
    TicketOpened(&'a TicketView),
    #[strum(serialize = "ticket.check_started")]
    CheckStarted(&'a TicketView),
    #[strum(serialize = "ticket.check_failed")]
    CheckFailed(&'a TicketView),
    #[strum(serialize = "ticket.resolved")]
    TicketResolved(&'a TicketView),
    /// A rollout has begun or ended with one machine.
    #[strum(serialize = "rollout.machine")]
    Turn {
        uuid: Id<Rollout>,
        node: Option<Id<Node>>,
        instance: Option<Id<Instance>>,
        state: TurnState,
        reason: Option<&'a str>,
        hint: Option<&'a Hint>,
    },
    #[strum(serialize = "stack.status")]
    StackStatus(StatusChange<'a>),
    #[strum(serialize = "stack.resource_status")]
    ResourceStatus(StatusChange<'a>),
}

/// The new status of a stack, or of one of its resources.
#[derive(Serialize)]
pub(crate) struct StatusChange<'a> {
    pub stack_name: &'a str,
    pub project: &'a str,
    pub resource: Option<&'a str>,
    pub resource_type: &'a str,
    pub physical_resource_id: &'a str,
    pub status: String,
    pub reason: &'a str,
    pub hint: Option<&'a Hint>,
}

/// Every type of event. A member's record goes with its lease, so `member.left` stands for its deletion.
pub static EVENT_TYPES: LazyLock<Vec<String>> = LazyLock::new(|| {
    let changes = Summary::VARIANTS
        .iter()
        .flat_map(|kind| ["created", "updated", "deleted"].map(|what| format!("{kind}.{what}")));
    changes
        .chain(Occurrence::VARIANTS.iter().map(|name| name.to_string()))
        .filter(|name| name != "member.deleted")
        .collect()
});
