//! A node as Ironic shows and filters it.

use ironlease_model::faults::HoldKind;
use ironlease_model::node::{Claim, Goal, Interface, Node, State};
use ironlease_model::subject::Subject;
use ironlease_model::{Fleet, Refusal, Tag};
use serde_json::json;

use crate::call::{Call, parse_flag, parse_word};
use crate::ironic::listing::{Filter, Listed, Match};
use crate::ironic::resource::Access::{DefaultOnly, ReadOnly, Writable};
use crate::ironic::resource::{Field, Resource, Scene, Shown, field, links};
use crate::ironic::version::since;
use crate::paging::Scope;

fn state<'a>(state: Option<State>, scene: Scene<'a>) -> Shown<'a> {
    let is_named =
        |state: &State| *state != State::Available || scene.call.version.has(since::AVAILABLE_STATE);
    state.filter(is_named).map(<&str>::from).into()
}

fn interface(node: &Node, interface: Interface) -> Shown<'_> {
    interface.implementation(node.settings.driver).into()
}

fn below<'a>(node: &Node, scene: Scene<'a>, part: &str) -> Shown<'a> {
    Shown::Links(links(scene.call, format!("nodes/{}/{part}", node.id)))
}

/// Ironic has no word for a deploy fault, so that one is ours.
fn fault(node: &Node) -> Option<&'static str> {
    node.automatic_hold().map(|hold| match hold.kind {
        HoldKind::PowerFault => "power failure",
        HoldKind::CleanFault => "clean failure",
        HoldKind::DeployFault | HoldKind::Operator => "deploy failure",
    })
}

fn deploy_step(node: &Node) -> Shown<'_> {
    match node.work.as_ref().filter(|work| work.goal == Goal::Deploy).and_then(|work| work.steps.front()) {
        Some(step) => Shown::Json(json!({"interface": "deploy", "step": <&str>::from(step)})),
        None => Shown::empty_object(),
    }
}

fn allocation(node: &Node) -> Shown<'_> {
    node.claim.filter(|claim| matches!(claim, Claim::Allocation(_))).map(Claim::uuid).into()
}

impl Resource for Node {
    const PLURAL: &str = "nodes";
    const BRIEF: &[&str] =
        &["uuid", "name", "instance_uuid", "maintenance", "power_state", "provision_state"];
    #[rustfmt::skip]
    const FIELDS: &[Field<Self>] = &[
        field("uuid",                   1,   ReadOnly,    |n, _| n.id.into()),
        field("name",                   5,   Writable,    |n, _| (&n.settings.name).into()),
        field("created_at",             1,   ReadOnly,    |n, _| n.created_at.into()),
        field("updated_at",             1,   ReadOnly,    |n, _| n.updated_at.into()),
        field("provision_state",        1,   ReadOnly,    |n, s| state(Some(n.state), s)),
        field("target_provision_state", 1,   ReadOnly,    |n, s| state(n.target_state(), s)),
        field("provision_updated_at",   1,   ReadOnly,    |n, _| n.state_changed_at.into()),
        field("power_state",            1,   ReadOnly,    |n, _| n.power.map(Shown::word).into()),
        field("target_power_state",     1,   ReadOnly,    |n, _| n.target_power().map(Shown::word).into()),
        field("last_error",             1,   ReadOnly,    |n, _| n.last_error().into()),
        field("maintenance",            1,   Writable,    |n, _| n.in_maintenance().into()),
        field("maintenance_reason",     1,   ReadOnly,    |n, _| n.maintenance_reason().into()),
        field("fault",                  42,  ReadOnly,    |n, _| fault(n).into()),
        field("reservation",            1,   ReadOnly,    |n, s| s.fleet.reservation(Subject::Node(n.id)).map(|r| &*r.holder).into()),
        field("conductor",              49,  ReadOnly,    |n, s| s.fleet.owner(Subject::Node(n.id)).map(|m| &*m.name).into()),
        field("conductor_group",        46,  Writable,    |n, _| (&*n.settings.conductor_group).into()),
        field("shard",                  82,  Writable,    |n, _| (&n.settings.shard).into()),
        field("driver",                 1,   Writable,    |n, _| <&str>::from(n.settings.driver).into()),
        field("driver_info",            1,   Writable,    |n, _| n.settings.driver_info.shown().into()),
        field("driver_internal_info",   3,   ReadOnly,    |_, _| Shown::empty_object()),
        field("properties",             1,   Writable,    |n, _| (&n.settings.properties).into()),
        field("extra",                  1,   Writable,    |n, _| (&n.settings.extra).into()),
        field("resource_class",         21,  Writable,    |n, _| (&n.settings.resource_class).into()),
        field("traits",                 37,  ReadOnly,    |n, _| Shown::Json(json!(n.settings.traits))),
        field("owner",                  50,  Writable,    |n, _| (&n.settings.owner).into()),
        field("lessee",                 65,  Writable,    |n, _| (&n.settings.lessee).into()),
        field("description",            51,  Writable,    |n, _| (&n.settings.description).into()),
        field("instance_uuid",          1,   Writable,    |n, _| n.settings.instance_uuid.into()),
        field("instance_name",          104, Writable,    |n, _| (&n.settings.instance_name).into()),
        field("instance_info",          1,   Writable,    |n, _| n.settings.instance_info.shown().into()),
        field("allocation_uuid",        52,  ReadOnly,    |n, _| allocation(n)),
        field("automated_clean",        47,  Writable,    |n, _| n.settings.automated_clean.into()),
        field("protected",              48,  Writable,    |n, _| n.settings.protected.into()),
        field("protected_reason",       48,  Writable,    |n, _| (&n.settings.protected_reason).into()),
        field("retired",                61,  Writable,    |n, _| n.settings.retired.into()),
        field("retired_reason",         61,  Writable,    |n, _| (&n.settings.retired_reason).into()),
        field("boot_mode",              75,  ReadOnly,    |n, _| n.boot_mode.map(Shown::word).into()),
        field("deploy_step",            44,  ReadOnly,    |n, _| deploy_step(n)),
        field("bios_interface",         40,  Writable,    |n, _| interface(n, Interface::Bios)),
        field("boot_interface",         31,  Writable,    |n, _| interface(n, Interface::Boot)),
        field("console_interface",      31,  Writable,    |n, _| interface(n, Interface::Console)),
        field("deploy_interface",       31,  Writable,    |n, _| interface(n, Interface::Deploy)),
        field("firmware_interface",     86,  Writable,    |n, _| interface(n, Interface::Firmware)),
        field("inspect_interface",      31,  Writable,    |n, _| interface(n, Interface::Inspect)),
        field("management_interface",   31,  Writable,    |n, _| interface(n, Interface::Management)),
        field("network_interface",      20,  Writable,    |n, _| interface(n, Interface::Network)),
        field("power_interface",        31,  Writable,    |n, _| interface(n, Interface::Power)),
        field("raid_interface",         31,  Writable,    |n, _| interface(n, Interface::Raid)),
        field("rescue_interface",       38,  Writable,    |n, _| interface(n, Interface::Rescue)),
        field("storage_interface",      33,  Writable,    |n, _| interface(n, Interface::Storage)),
        field("vendor_interface",       31,  Writable,    |n, _| interface(n, Interface::Vendor)),
        field("ports",                  1,   ReadOnly,    |n, s| below(n, s, "ports")),
        field("states",                 14,  ReadOnly,    |n, s| below(n, s, "states")),
        // What Ironic shows for a node that does not use these features.
        field("chassis_uuid",           1,   DefaultOnly, |_, _| Shown::Null),
        field("parent_node",            83,  DefaultOnly, |_, _| Shown::Null),
        field("console_enabled",        1,   DefaultOnly, |_, _| false.into()),
        field("disable_power_off",      95,  DefaultOnly, |_, _| false.into()),
        field("network_data",           66,  DefaultOnly, |_, _| Shown::empty_object()),
        field("secure_boot",            75,  ReadOnly,    |_, _| Shown::Null),
        field("health",                 109, ReadOnly,    |_, _| Shown::Null),
        field("inspection_started_at",  6,   ReadOnly,    |_, _| Shown::Null),
        field("inspection_finished_at", 6,   ReadOnly,    |_, _| Shown::Null),
        field("clean_step",             7,   ReadOnly,    |_, _| Shown::empty_object()),
        field("service_step",           87,  ReadOnly,    |_, _| Shown::empty_object()),
        field("raid_config",            12,  ReadOnly,    |_, _| Shown::empty_object()),
        field("target_raid_config",     12,  ReadOnly,    |_, _| Shown::empty_object()),
    ];
}

type Test = Result<Box<dyn Fn(&Node, Scene) -> bool>, Refusal>;

fn by<V: 'static>(value: V, test: fn(&Node, &V) -> bool) -> Test {
    Ok(Box::new(move |node, _| test(node, &value)))
}

/// Ironic's states that no node here is ever in. Clients that poll for them get an empty list.
const OTHER_STATE_WORDS: [&str; 7] = ["inspect", "rescu", "servic", "adopt", "wait", "hold", "deleted"];

fn by_state(word: &str, _: &Fleet) -> Test {
    match parse_word::<State>("provision state", word) {
        Ok(state) => by(state, |node, state| node.state == *state),
        Err(_) if OTHER_STATE_WORDS.iter().any(|other| word.contains(other)) => by((), |_, ()| false),
        Err(refusal) => Err(refusal),
    }
}

/// A misspelt fault must not pass for a healthy fleet. The last two are Ironic's, and never occur here.
fn by_fault(word: &str, _: &Fleet) -> Test {
    const FAULTS: [&str; 5] =
        ["power failure", "clean failure", "deploy failure", "rescue abort failure", "service failure"];
    let wanted = FAULTS.into_iter().find(|fault| *fault == word);
    let unknown = || Refusal::invalid(format!("fault must be one of: {}.", FAULTS.join(", ")));
    by(wanted.ok_or_else(unknown)?, |node, wanted| fault(node) == Some(*wanted))
}

impl Listed for Node {
    const FILTERS: &[Filter<Self>] = &[
        ("instance_uuid", 1, Match::Uuid),
        ("chassis_uuid", 1, Match::Uuid),
        ("maintenance", 1, Match::Flag),
        (
            "associated",
            1,
            Match::Custom(|v, _| {
                by(parse_flag("associated", v)?, |n, v| n.settings.instance_uuid.is_some() == *v)
            }),
        ),
        ("provision_state", 9, Match::Custom(by_state)),
        ("driver", 16, Match::Text),
        ("resource_class", 21, Match::Text),
        ("fault", 42, Match::Custom(by_fault)),
        (
            "conductor_group",
            46,
            Match::Custom(|v, _| by(v.to_lowercase(), |n, v| n.settings.conductor_group == *v)),
        ),
        ("conductor", 49, Match::Text),
        ("owner", 50, Match::Text),
        (
            "description_contains",
            51,
            Match::Custom(|v, _| {
                by(v.to_owned(), |n, v| n.settings.description.as_ref().is_some_and(|d| d.contains(v)))
            }),
        ),
        ("retired", 61, Match::Flag),
        ("lessee", 65, Match::Text),
        (
            "project",
            65,
            Match::Custom(|v, _| {
                by(Some(v.to_owned()), |n, v| n.settings.owner == *v || n.settings.lessee == *v)
            }),
        ),
        (
            "shard",
            82,
            Match::Custom(|v, _| {
                by(v.to_owned(), |n, v| v.split(',').any(|shard| n.settings.shard.as_deref() == Some(shard)))
            }),
        ),
        (
            "sharded",
            82,
            Match::Custom(|v, _| by(parse_flag("sharded", v)?, |n, v| n.settings.shard.is_some() == *v)),
        ),
        ("instance_name", 104, Match::Text),
    ];

    fn scope(call: &Call, fleet: &Fleet) -> Scope<Self> {
        if let Some(uuid) = call.param("instance_uuid").and_then(|text| text.parse::<uuid::Uuid>().ok()) {
            Scope::one(fleet.table().with("instance_uuid", &uuid.to_string()))
        } else if let Some(state) = call.param("provision_state").and_then(|word| word.parse().ok()) {
            Scope::tagged(fleet, &Tag::InState(state))
        } else if call.flag("maintenance") == Ok(true) {
            Scope::tagged(fleet, &Tag::InMaintenance)
        } else {
            Scope::All
        }
    }
}
