//! A node as Ironic shows it.

use ironlease_model::{Claim, HoldKind, Node, Subject};
use ironlease_types::hardware::Interface;
use ironlease_types::secret::mask_url;
use ironlease_types::{Phase, State};
use serde_json::json;

use crate::ironic::resource::Access::{CreateOnly, ReadOnly, Writable};
use crate::ironic::resource::Json::{Flag, Links, Map, Text, Texts, Time, Uuid};
use crate::ironic::resource::{Field, Resource, Scene, Shown, Usage, field, links};
use crate::ironic::version::since;

fn state<'a>(state: Option<State>, scene: Scene<'a>) -> Shown<'a> {
    let version = scene.call.version;
    match state {
        Some(State::Available) if !version.has(since::AVAILABLE_STATE) => Shown::Null,
        Some(State::InspectWait) if !version.has(since::INSPECT_WAIT) => {
            <&str>::from(State::Inspecting).into()
        }
        _ => state.map(<&str>::from).into(),
    }
}

fn interface(node: &Node, interface: Interface) -> Shown<'_> {
    node.settings.implementation(interface).into()
}

fn below<'a>(node: &Node, scene: Scene<'a>, part: &str) -> Shown<'a> {
    Shown::Links(links(scene.call, ["nodes/", &node.ident(), "/", part].concat()))
}

/// Ironic has no word for a deploy fault or one of the hardware, so those are ours.
pub(super) fn fault(node: &Node) -> Option<&'static str> {
    node.automatic_hold().map(|hold| match hold.kind() {
        HoldKind::PowerFault => "power failure",
        HoldKind::HardwareFault => "hardware failure",
        HoldKind::CleanFault => "clean failure",
        HoldKind::DeployFault | HoldKind::Operator => "deploy failure",
    })
}

fn step(node: &Node, phase: Phase) -> Shown<'_> {
    let work = node.work.as_ref().filter(|work| work.goal.phase() == Some(phase));
    let own = work.filter(|_| phase == Phase::Deploy).and_then(|work| work.steps.front());
    let own = || own.map(|step| json!({"interface": "deploy", "step": <&str>::from(step)}));
    work.and_then(|work| Some(work.running.as_ref()?.shown()))
        .or_else(own)
        .map_or_else(Shown::empty_object, Shown::Json)
}

/// Ironic forgets it when the inspection ends.
fn inspection_start(node: &Node) -> Shown<'_> {
    node.inspection_started_at.filter(|_| matches!(node.state, State::Inspecting | State::InspectWait)).into()
}

fn allocation(node: &Node) -> Shown<'_> {
    node.claim.filter(|claim| matches!(claim, Claim::Allocation(_))).map(Claim::uuid).into()
}

fn internal_info(node: &Node) -> Shown<'_> {
    let agent =
        node.agent_address().map(|it| json!({"agent_url": mask_url(&it.url), "agent_version": it.version}));
    if !node.is_leased_to_tenant {
        return agent.map_or_else(Shown::empty_object, Shown::Json);
    }
    // An import learns from it that the lessee goes with the tenant.
    let mut info = agent.unwrap_or_default();
    info["automatic_lessee"] = true.into();
    Shown::Json(info)
}

/// Empty for a project that is only the tenant's.
fn of_bmc<'a>(node: &Node, scene: Scene<'a>, shown: Shown<'a>) -> Shown<'a> {
    if scene.call.is_only_tenant_of(node) { Shown::empty_object() } else { shown }
}

impl Resource for Node {
    const PLURAL: &str = "nodes";
    const UNVERSIONED: &[(&[Usage], &[&str])] =
        &[(&[Usage::FilterInDetail], &["parent_node", "include_children"])];
    const REQUIRED: &[&str] = &["driver"];
    const BRIEF: &[&str] =
        &["uuid", "name", "instance_uuid", "maintenance", "power_state", "provision_state"];
    #[rustfmt::skip]
    const FIELDS: &[Field<Self>] = &[
        field("uuid",                   1,   Uuid,  CreateOnly, |n, _| n.id.into()),
        field("name",                   5,   Text,  Writable,   |n, _| (&n.settings.name).into()),
        field("created_at",             1,   Time,  ReadOnly,   |n, _| n.created_at.into()),
        field("updated_at",             1,   Time,  ReadOnly,   |n, _| n.updated_at.into()),
        field("provision_state",        1,   Text,  ReadOnly,   |n, s| state(Some(n.state), s)),
        field("target_provision_state", 1,   Text,  ReadOnly,   |n, s| state(n.target_state(), s)),
        field("provision_updated_at",   1,   Time,  ReadOnly,   |n, _| n.state_changed_at.into()),
        field("power_state",            1,   Text,  ReadOnly,   |n, _| n.power.map(Shown::word).into()),
        field("target_power_state",     1,   Text,  ReadOnly,   |n, _| n.target_power().map(Shown::word).into()),
        field("last_error",             1,   Text,  ReadOnly,   |n, _| n.last_error().into()),
        field("maintenance",            1,   Flag,  Writable,   |n, _| n.in_maintenance().into()),
        field("maintenance_reason",     1,   Text,  ReadOnly,   |n, _| n.maintenance_reason().into()),
        field("fault",                  42,  Text,  ReadOnly,   |n, _| fault(n).into()),
        field("reservation",            1,   Text,  ReadOnly,   |n, s| s.fleet.reservation(Subject::Node(n.id)).map(|r| &*r.holder).into()),
        field("conductor",              49,  Text,  ReadOnly,   |n, s| s.fleet.owner(Subject::Node(n.id)).map(|m| &*m.name).into()),
        field("conductor_group",        46,  Text,  Writable,   |n, _| (&*n.settings.conductor_group).into()),
        field("shard",                  82,  Text,  Writable,   |n, _| (&n.settings.shard).into()),
        field("driver",                 1,   Text,  Writable,   |n, _| n.settings.driver.name.into()),
        field("driver_info",            1,   Map,   Writable,   |n, s| of_bmc(n, s, n.settings.driver_info.shown().into())),
        field("driver_internal_info",   3,   Map,   ReadOnly,   |n, s| of_bmc(n, s, internal_info(n))),
        field("properties",             1,   Map,   Writable,   |n, _| (&n.settings.properties).into()),
        field("extra",                  1,   Map,   Writable,   |n, _| (&n.settings.extra).into()),
        field("resource_class",         21,  Text,  Writable,   |n, _| (&n.settings.resource_class).into()),
        field("traits",                 37,  Texts, ReadOnly,   |n, _| Shown::Json(json!(n.settings.traits))),
        field("owner",                  50,  Text,  Writable,   |n, _| (&n.settings.owner).into()),
        field("lessee",                 65,  Text,  Writable,   |n, _| (&n.settings.lessee).into()),
        field("description",            51,  Text,  Writable,   |n, _| (&n.settings.description).into()),
        field("instance_uuid",          1,   Uuid,  Writable,   |n, _| n.settings.instance_uuid.into()),
        field("instance_name",          104, Text,  Writable,   |n, _| (&n.settings.instance_name).into()),
        field("instance_info",          1,   Map,   Writable,   |n, _| n.settings.instance_info.shown().into()),
        field("allocation_uuid",        52,  Uuid,  ReadOnly,   |n, _| allocation(n)),
        field("automated_clean",        47,  Flag,  Writable,   |n, _| n.settings.automated_clean.into()),
        field("protected",              48,  Flag,  Writable,   |n, _| n.settings.protected.into()),
        field("protected_reason",       48,  Text,  Writable,   |n, _| (&n.settings.protected_reason).into()),
        field("retired",                61,  Flag,  Writable,   |n, _| n.settings.retired.into()),
        field("retired_reason",         61,  Text,  Writable,   |n, _| (&n.settings.retired_reason).into()),
        field("boot_mode",              75,  Text,  CreateOnly, |n, _| n.boot_mode.map(Shown::word).into()),
        field("deploy_step",            44,  Map,   ReadOnly,   |n, _| step(n, Phase::Deploy)),
        field("bios_interface",         40,  Text,  Writable,   |n, _| interface(n, Interface::Bios)),
        field("boot_interface",         31,  Text,  Writable,   |n, _| interface(n, Interface::Boot)),
        field("console_interface",      31,  Text,  Writable,   |n, _| interface(n, Interface::Console)),
        field("deploy_interface",       31,  Text,  Writable,   |n, _| interface(n, Interface::Deploy)),
        field("firmware_interface",     86,  Text,  Writable,   |n, _| interface(n, Interface::Firmware)),
        field("inspect_interface",      31,  Text,  Writable,   |n, _| interface(n, Interface::Inspect)),
        field("management_interface",   31,  Text,  Writable,   |n, _| interface(n, Interface::Management)),
        field("network_interface",      20,  Text,  Writable,   |n, _| interface(n, Interface::Network)),
        field("power_interface",        31,  Text,  Writable,   |n, _| interface(n, Interface::Power)),
        field("raid_interface",         31,  Text,  Writable,   |n, _| interface(n, Interface::Raid)),
        field("rescue_interface",       38,  Text,  Writable,   |n, _| interface(n, Interface::Rescue)),
        field("storage_interface",      33,  Text,  Writable,   |n, _| interface(n, Interface::Storage)),
        field("vendor_interface",       31,  Text,  Writable,   |n, _| interface(n, Interface::Vendor)),
        field("ports",                  1,   Links, ReadOnly,   |n, s| below(n, s, "ports")),
        field("states",                 14,  Links, ReadOnly,   |n, s| below(n, s, "states")),
        field("chassis_uuid",           1,   Uuid,  Writable,   |n, _| n.settings.chassis.into()),
        field("parent_node",            83,  Text,  Writable,   |n, _| n.settings.parent.into()),
        field("console_enabled",        1,   Flag,  CreateOnly, |node, _| node.console_enabled.into()),
        field("disable_power_off",      95,  Flag,  Writable,   |n, _| n.settings.disable_power_off.into()),
        field("network_data",           66,  Map,   Writable,   |n, _| (&n.settings.network_data).into()),
        field("secure_boot",            75,  Flag,  CreateOnly, |n, _| n.secure_boot.into()),
        field("health",                 109, Text,  ReadOnly,   |n, _| (&n.health).into()),
        field("inspection_started_at",  6,   Time,  ReadOnly,   |n, _| inspection_start(n)),
        field("inspection_finished_at", 6,   Time,  ReadOnly,   |n, _| n.inspection_finished_at.into()),
        field("clean_step",             7,   Map,   ReadOnly,   |n, _| step(n, Phase::Clean)),
        field("service_step",           87,  Map,   ReadOnly,   |n, _| step(n, Phase::Service)),
        field("raid_config",            12,  Map,   ReadOnly,   |n, _| (&n.raid_config).into()),
        field("target_raid_config",     12,  Map,   ReadOnly,   |n, _| (&n.settings.target_raid_config).into()),
        field("portgroups",             24,  Links, ReadOnly,   |n, s| below(n, s, "portgroups")),
        field("volume",                 32,  Links, ReadOnly,   |n, s| below(n, s, "volume")),
    ];
}
