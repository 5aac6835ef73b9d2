//! The indexed placer against a filter that looks at every node, on fleets that keep changing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use ironlease_model::instance::{self, InstanceRequest, PayloadRequest};
use ironlease_model::placement::{Search, place};
use ironlease_model::{
    Draft, Fleet, Instance, Key, Needs, Node, NodeSettings, Occupancy, Origin, Row, Slot, Spread, node,
};
use ironlease_types::hardware::Power;
use ironlease_types::{Cause, Id, Object, Policy, State, Timestamp};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// In the order in which they apply. Waiting helps only with those from `already_tried` on.
const FILTERS: [&str; 12] = [
    "candidate_nodes",
    "resource_class",
    "traits",
    "owner",
    "failure_domain",
    "exclude_nodes",
    "already_tried",
    "maintenance",
    "in_use",
    "not_available",
    "power_unknown",
    "anti_affinity",
];
const FIRST_PASSING_FILTER: usize = 6;

struct Dice(StdRng);

impl Dice {
    fn one_in(&mut self, chances: u32) -> bool {
        self.0.random_ratio(1, chances)
    }

    /// One of two words, or with some chance neither.
    fn word(&mut self, percent: u32) -> Option<String> {
        let word = if self.one_in(2) { "a" } else { "b" };
        self.0.random_ratio(percent, 100).then(|| word.to_owned())
    }

    fn some_of<T: Clone, C: FromIterator<T>>(&mut self, all: &[T], chances: u32) -> C {
        all.iter().filter(|_| self.one_in(chances)).cloned().collect()
    }

    fn traits(&mut self, chances: u32) -> BTreeSet<String> {
        self.some_of(&["CUSTOM_GPU".to_owned(), "CUSTOM_SSD".to_owned()], chances)
    }
}

/// Decides, and applies what was written.
fn commit<T>(fleet: &mut Fleet, seed: u64, decide: impl FnOnce(&mut Draft) -> Outcome<T>) -> Outcome<T> {
    let (policy, origin, random) = (Policy::default(), Origin::default(), StdRng::seed_from_u64(seed));
    let mut draft = Draft::new(fleet, &policy, Timestamp::UNIX_EPOCH, &origin, random);
    let value = decide(&mut draft)?;
    let writes = draft.finish()?.writes;
    fleet.revision += 1;
    for (key, bytes) in writes.iter().filter_map(|(key, bytes)| Some((Key::parse(key)?, bytes))) {
        fleet.apply(
            bytes
                .as_ref()
                .map_or(Ok(Row::deleted(key)), |bytes| Row::decode(key, bytes, 1, fleet.revision))?,
        );
    }
    Ok(value)
}

/// Enrols, rewrites or deletes one of a few nodes.
fn change_a_node(draft: &mut Draft, dice: &mut Dice) -> Outcome {
    let id = Id::derived(&[&[dice.0.random_range(0..16)]]);
    let mut node = match draft.get(id) {
        Some(_) if dice.one_in(8) => {
            draft.delete(id);
            return Ok(());
        }
        Some(node) => node,
        None => {
            node::create(draft, Some(id), NodeSettings::new(ironlease_drivers::REDFISH), State::Available)?
        }
    };
    // Most keep the plain settings, so that there are groups of alike nodes.
    if dice.one_in(3) {
        let settings = &mut node.settings;
        (settings.resource_class, settings.owner, settings.lessee) =
            (dice.word(90), dice.word(50), dice.word(50));
        settings.traits = dice.traits(2);
    }
    let properties = [("rack".to_owned(), json!(dice.word(90)))].into_iter().collect();
    node.settings.properties = Object::new("properties", &properties)?;
    node.occupancy = if dice.one_in(8) { Occupancy::Occupied } else { Occupancy::Vacant };
    node.state = if dice.one_in(8) { State::Manageable } else { State::Available };
    node.power = (!dice.one_in(8)).then_some(Power::Off);
    node::set_maintenance(draft, node, dice.one_in(8), None)?;
    Ok(())
}

fn rack(node: &Node) -> Option<String> {
    node.settings.properties.to_map().get("rack")?.as_str().map(str::to_owned)
}

/// How many instances of the request's group are in the node's rack.
fn load(fleet: &Fleet, needs: &Needs, node: &Node) -> usize {
    let group = |needs: &Needs| needs.spread.as_ref().map(|spread| spread.group.clone());
    let is_neighbour = |instance: &&Instance| {
        group(&instance.needs) == group(needs)
            && instance.slot.as_ref().map(|slot| slot.domain.clone()) == rack(node)
    };
    fleet.table::<Instance>().iter().filter(is_neighbour).count()
}

/// Whether it has a GPU that was not asked for, and how few of the nodes that are searched have its class, unless there
/// is a spread.
fn scarcity(fleet: &Fleet, needs: &Needs, node: &Node) -> (bool, Reverse<usize>) {
    let is_peer = |other: &&Node| {
        other.settings.resource_class == node.settings.resource_class
            && needs.spread.is_none()
            && (needs.candidate_nodes.is_empty() || needs.candidate_nodes.contains(&other.id))
    };
    let wastes_gpu = node.settings.traits.contains("CUSTOM_GPU") && !needs.traits.contains("CUSTOM_GPU");
    (wastes_gpu, Reverse(fleet.table::<Node>().iter().filter(is_peer).count()))
}

/// The place in `FILTERS` of the first that removes the node.
fn removed_by(
    fleet: &Fleet,
    &Search { needs, tried, needs_known_power, .. }: &Search,
    node: &Node,
) -> Option<usize> {
    let has = &node.settings;
    let removes: [bool; FILTERS.len()] = [
        !needs.candidate_nodes.is_empty() && !needs.candidate_nodes.contains(&node.id),
        needs.resource_class.is_some() && needs.resource_class != has.resource_class,
        needs.traits.iter().any(|name| !has.traits.contains(name)),
        needs.owner.is_some() && ![&has.owner, &has.lessee].contains(&&needs.owner),
        needs.spread.is_some() && rack(node).is_none(),
        needs.exclude_nodes.contains(&node.id),
        tried.contains(&node.id),
        !node.holds.is_empty(),
        node.is_occupied(),
        node.state != State::Available,
        needs_known_power && node.power.is_none(),
        needs.spread.as_ref().is_some_and(|spread| spread.strict) && load(fleet, needs, node) > 0,
    ];
    removes.iter().position(|&removes| removes)
}

fn take_slot(draft: &mut Draft, needs: Needs, slot: Slot) -> Outcome {
    let (name, image) = (&format!("web-{}", draft.fleet.revision), "http://images.test/os.iso");
    let request = InstanceRequest {
        boot_check: None,
        name,
        payload: PayloadRequest { image, ..PayloadRequest::default() },
        needs,
        attachments: &[],
        max_attempts: 1,
    };
    let id = instance::create(draft, request)?;
    let mut instance = draft.get(id).ok_or("the instance was not created")?;
    instance.slot = Some(slot);
    draft.put(instance);
    Ok(())
}

/// Returns the filters that a refusal counted.
fn check_a_request(draft: &mut Draft, dice: &mut Dice) -> Outcome<Vec<usize>> {
    let fleet = draft.fleet;
    let ids: Vec<_> = fleet.table::<Node>().iter().map(|node| node.id).collect();
    let needs = Needs {
        resource_class: dice.word(25),
        traits: dice.traits(8),
        candidate_nodes: if dice.one_in(3) { dice.some_of(&ids, 4) } else { Vec::new() },
        exclude_nodes: dice.some_of(&ids, 5),
        owner: dice.word(25),
        spread: dice.word(50).map(|group| Spread { group, over: "rack".into(), strict: dice.one_in(2) }),
        ..Needs::default()
    };
    let tried: Vec<_> = dice.some_of(&ids, 6);
    let search = Search { tried: &tried, needs_known_power: dice.one_in(2), ..Search::new(&needs) };

    let (mut removed, mut by_load) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, BTreeSet<_>>::new());
    for node in fleet.table::<Node>().iter() {
        match removed_by(fleet, &search, node) {
            Some(filter) => *removed.entry(filter).or_default() += 1,
            None => {
                _ = by_load
                    .entry((scarcity(fleet, &needs, node), load(fleet, &needs, node)))
                    .or_default()
                    .insert(node.id)
            }
        }
    }
    let Some((_, best)) = by_load.pop_first() else {
        let evidence = place(draft, &search).err().ok_or("a node was chosen although none fits")?;
        let counts: Vec<_> =
            removed.iter().map(|(&filter, count)| format!("{} {count}", FILTERS[filter])).collect();
        assert!(
            evidence.detail.contains(&format!("each filter: {}.", counts.join(", "))),
            "{counts:?}: {evidence}"
        );
        let is_hopeless = removed.keys().all(|&filter| filter < FIRST_PASSING_FILTER);
        assert_eq!(evidence.cause, if is_hopeless { Cause::NoMatchingNode } else { Cause::NoFreeNode });
        return Ok(removed.into_keys().collect());
    };

    let chosen =
        (0..15 * best.len()).map(|_| Ok(place(draft, &search)?.0)).collect::<Outcome<BTreeSet<_>>>()?;
    assert_eq!(chosen, best, "{needs:?}");
    if let (id, Some(slot)) = place(draft, &search)? {
        assert_eq!(Some(&slot.domain), fleet.get(id).and_then(rack).as_ref());
        // The commit refuses a slot that is taken.
        take_slot(draft, needs, slot)?;
    }
    Ok(Vec::new())
}

#[test]
fn the_placer_chooses_among_exactly_the_best_nodes_or_counts_what_each_filter_removed() -> Outcome {
    let mut filters_seen = BTreeSet::new();
    for seed in 0..20 {
        println!("seed {seed}");
        let (mut fleet, mut dice) = (Fleet::new(&Policy::default()), Dice(StdRng::seed_from_u64(seed)));
        for round in 0..80 {
            commit(&mut fleet, dice.0.random(), |draft| change_a_node(draft, &mut dice))?;
            if round >= 20 {
                filters_seen
                    .extend(commit(&mut fleet, dice.0.random(), |draft| check_a_request(draft, &mut dice))?);
            }
        }
    }
    assert_eq!(filters_seen.len(), FILTERS.len());
    Ok(())
}
