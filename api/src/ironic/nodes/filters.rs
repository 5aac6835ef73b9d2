//! The filters of the list of nodes.

use ironlease_model::{Chassis, Facet, Fleet, Node, Quarantine, Tag};
use ironlease_types::{Refusal, State};

use super::fields::fault;
use crate::call::{Call, parse_flag, parse_word};
use crate::ironic::listing::Match::{Custom, Flag, Text, Uuid};
use crate::ironic::listing::{Filter, Listed, Test, by, contains, items};
use crate::ironic::resource::{Resource, find};
use crate::paging::Scope;

type Made = Result<Test<Node>, Refusal>;

fn by_states(words: &str, _: &Fleet) -> Made {
    let states: Result<Vec<State>, _> =
        items(words).iter().map(|word| parse_word("provision state", word)).collect();
    by(states?, |node, states| states.contains(&node.state))
}

/// A misspelt fault must not pass for a healthy fleet. The last two are Ironic's, and never occur here.
fn by_fault(word: &str, _: &Fleet) -> Made {
    const FAULTS: [&str; 6] = [
        "power failure",
        "clean failure",
        "deploy failure",
        "hardware failure",
        "rescue abort failure",
        "service failure",
    ];
    let wanted = FAULTS.into_iter().find(|fault| *fault == word);
    let unknown = || Refusal::invalid(format!("fault must be one of: {}.", FAULTS.join(", ")));
    by(wanted.ok_or_else(unknown)?, |node, wanted| fault(node) == Some(*wanted))
}

fn by_traits(names: &str, _: &Fleet) -> Made {
    by(items(names), |node, names| names.iter().all(|name| node.settings.traits.contains(name)))
}

fn by_parent(ident: &str, fleet: &Fleet) -> Made {
    by(Node::id_of(fleet, ident), |node, parent| parent.is_some() && node.settings.parent == *parent)
}

fn is_among(value: &Option<String>, values: &[String]) -> bool {
    value.as_ref().is_some_and(|value| values.contains(value))
}

impl Listed for Node {
    #[rustfmt::skip]
    const FILTERS: &[Filter<Self>] = &[
        ("instance_uuid",        1,   Uuid),
        ("chassis_uuid",         1,   Custom(|v, f| by(find::<Chassis>(f, v)?.id, |n, v| n.settings.chassis == Some(*v)))),
        ("maintenance",          1,   Flag),
        ("associated",           1,   Custom(|v, _| by(parse_flag("associated", v)?, |n, v| n.settings.instance_uuid.is_some() == *v))),
        ("provision_state",      9,   Custom(by_states)),
        ("driver",               16,  Text),
        ("resource_class",       21,  Text),
        ("fault",                42,  Custom(by_fault)),
        ("conductor_group",      46,  Custom(|v, _| by(v.to_lowercase(), |n, v| n.settings.conductor_group == *v))),
        ("conductor",            49,  Text),
        ("owner",                50,  Text),
        ("lessee",               65,  Text),
        ("shard",                82,  Custom(|v, _| by(items(v), |n, v| is_among(&n.settings.shard, v)))),
        ("sharded",              82,  Custom(|v, _| by(parse_flag("sharded", v)?, |n, v| n.settings.shard.is_some() == *v))),
        ("parent_node",          83,  Custom(by_parent)),
        ("include_children",     83,  Custom(|v, _| by(parse_flag("include_children", v)?, |_, _| true))),
        ("instance_name",        104, Text),
        // Ironic takes these at any version, though their fields came later.
        ("description_contains", 1,   Custom(|v, _| by(v.to_lowercase(), |n, v| contains(&n.settings.description, v)))),
        ("retired",              1,   Flag),
        ("project",              1,   Custom(|v, _| by(Some(v.to_owned()), |n, v| n.settings.owner == *v || n.settings.lessee == *v))),
        // Ours.
        ("name",                 5,   Custom(|v, _| by(items(v), |n, v| is_among(&n.settings.name, v)))),
        ("name_contains",        5,   Custom(|v, _| by(v.to_lowercase(), |n, v| contains(&n.settings.name, v)))),
        ("trait",                37,  Custom(by_traits)),
        ("traits",               37,  Custom(by_traits)),
    ];

    fn is_left_out(&self, call: &Call) -> bool {
        self.settings.parent.is_some()
            && call.param("parent_node").is_none()
            && call.flag("include_children") != Ok(true)
    }

    fn scope(call: &Call, fleet: &Fleet) -> Scope<Self> {
        if let Some(uuid) = call.param("instance_uuid").and_then(|text| text.parse::<uuid::Uuid>().ok()) {
            Scope::one(fleet.table().with("instance_uuid", &uuid.to_string()))
        } else if let Some(names) = call.param("name") {
            Scope::Only(items(names).iter().filter_map(|name| Self::id_of(fleet, name)).collect())
        } else {
            let narrowest = indexes(call, fleet).into_iter().min_by_key(|tag| fleet.count(tag));
            narrowest.map_or(Scope::All, Scope::Tagged)
        }
    }
}

/// The indexes that list every node that the request can match.
fn indexes(call: &Call, fleet: &Fleet) -> Vec<Tag> {
    let sole = |name| call.param(name).map(items).filter(|items| items.len() == 1)?.pop();
    let when = |name, tag| (call.flag(name) == Ok(true)).then_some(tag);
    let facet = |name, facet: Facet| call.param(name).map(|value| facet.tag(value));
    let single = [
        sole("provision_state").and_then(|word| word.parse().ok()).map(Tag::InState),
        sole("shard").map(|shard| Facet::Shard.tag(&shard)),
        call.param("chassis_uuid").and_then(|ident| Chassis::id_of(fleet, ident)).map(Tag::InChassis),
        call.param("parent_node").and_then(|ident| Node::id_of(fleet, ident)).map(Tag::ChildOf),
        call.param("conductor_group").map(|group| Tag::InGroup(Quarantine::id_for(&group.to_lowercase()))),
        call.param("fault").map(|_| Facet::Faulty.tag("")),
        call.own_project().map(|project| Facet::Project.tag(&project)),
        when("maintenance", Tag::InMaintenance),
        when("associated", Facet::Associated.tag("")),
        when("retired", Facet::Retired.tag("")),
        facet("driver", Facet::Driver),
        facet("resource_class", Facet::ResourceClass),
        facet("owner", Facet::Project),
        facet("lessee", Facet::Project),
        facet("project", Facet::Project),
    ];
    let traits = ["trait", "traits"].into_iter().filter_map(|name| call.param(name)).flat_map(items);
    single.into_iter().flatten().chain(traits.map(|name| Facet::Trait.tag(&name))).collect()
}
