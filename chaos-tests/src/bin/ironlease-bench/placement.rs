//! The placer alone, on a replica of 100,000 nodes that fills up as it goes. The commit that follows a
//! placement costs the same in any fleet, and is left out.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ironlease_model::instance::{InstanceRequest, PayloadRequest};
use ironlease_model::placement::{Search, place};
use ironlease_model::reconcile::{self, Reconciled};
use ironlease_model::{
    Draft, Fleet, GroupStep, Key, Needs, NodeSettings, Origin, Row as Record, Spread, Tag, group, node,
};
use ironlease_types::{CheckedImage, ImageFormat, Object, Policy, State, Timestamp};
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::json;

use crate::report::Row;
use crate::rig::millis_since;

const NODES: usize = 100_000;
const NODES_PER_RACK: usize = 40;
const CLASSES: [&str; 4] = ["small", "medium", "large", "storage"];
const PLACEMENTS: usize = 1000;
const ROUNDS: usize = 3;

fn commit<T>(fleet: &mut Fleet, decide: impl FnOnce(&mut Draft) -> Result<T>) -> Result<T> {
    let (policy, origin, random) =
        (Policy::default(), Origin::default(), StdRng::seed_from_u64(fleet.revision as u64));
    let mut draft = Draft::new(fleet, &policy, Timestamp::UNIX_EPOCH, &origin, random);
    let (value, plan) = (decide(&mut draft)?, draft.finish()?);
    fleet.revision += 1;
    for (key, bytes) in
        plan.writes.iter().filter_map(|(key, bytes)| Some((Key::parse(key)?, bytes.as_ref()?)))
    {
        fleet.apply(Record::decode(key, bytes, fleet.revision, fleet.revision)?);
    }
    Ok(value)
}

/// Every rack has every class, with and without a GPU, and a third of the nodes are in use.
fn settings(index: usize) -> Result<NodeSettings> {
    let properties = json!({"rack": format!("rack-{}", index / NODES_PER_RACK), "memory_mb": 65536});
    Ok(NodeSettings {
        resource_class: Some(CLASSES[index % CLASSES.len()].into()),
        traits: index.is_multiple_of(5).then(|| "CUSTOM_GPU".to_owned()).into_iter().collect(),
        properties: Object::new("properties", properties.as_object().context("it is an object")?)?,
        instance_uuid: index
            .is_multiple_of(3)
            .then(|| ironlease_types::Id::<()>::derived(&[&index.to_be_bytes()]).uuid()),
        ..NodeSettings::new(ironlease_drivers::FAKE_HARDWARE)
    })
}

pub async fn measure() -> Result<Vec<Row>> {
    let mut fleet = Fleet::new(&Policy::default());
    for index in 0..NODES {
        commit(&mut fleet, |draft| Ok(node::create(draft, None, settings(index)?, State::Available)?))?;
    }
    let by_class = Needs {
        resource_class: Some("large".into()),
        traits: ["CUSTOM_GPU".into()].into(),
        ..Needs::default()
    };
    let spread = Some(Spread { group: "web".into(), over: "rack".into(), strict: true });
    let mut rows = Vec::new();
    for (what, needs, fits) in [
        ("any node", Needs::default(), true),
        ("class and trait", by_class, true),
        ("anti-affinity over 2,500 racks", Needs { spread, ..Needs::default() }, true),
        ("nothing fits", Needs { traits: ["CUSTOM_FPGA".into()].into(), ..Needs::default() }, false),
    ] {
        let samples: Vec<_> =
            (0..ROUNDS).map(|_| slowest_percent(&mut fleet, &needs, fits)).collect::<Result<_>>()?;
        rows.push(Row::cost(format!("Placement p99 among 100,000 nodes: {what}"), "ms", samples));
    }
    let samples = (0..ROUNDS).map(|round| claim_for_group(&mut fleet, round)).collect::<Result<Vec<_>>>()?;
    rows.push(Row::cost("Claiming for a group of 1,000 over 2,500 racks, without the store", "ms", samples));
    Ok(rows)
}

/// Every decision from the group's checked image until each member has a node, with the replica's updates.
fn claim_for_group(fleet: &mut Fleet, round: usize) -> Result<f64> {
    let name = format!("group-{round}");
    let request = InstanceRequest {
        name: &name,
        payload: PayloadRequest { image: "http://images.test/os.iso", ..PayloadRequest::default() },
        needs: Needs {
            spread: Some(Spread { group: name.clone(), over: "rack".into(), strict: false }),
            ..Needs::default()
        },
        attachments: &[],
        max_attempts: 1,
        boot_check: None,
    };
    let id = commit(fleet, |draft| Ok(group::create(draft, request, PLACEMENTS)?))?;
    let mut checked = Some(Ok(CheckedImage {
        format: ImageFormat::Iso,
        size_bytes: None,
        needs: Default::default(),
        digest: name.clone(),
    }));
    let began = Instant::now();
    while fleet
        .get(id)
        .is_some_and(|group| matches!(group.step, GroupStep::CheckImage | GroupStep::ClaimNodes))
    {
        commit(fleet, |draft| {
            reconcile::step(draft, id, |group, draft| group.step(draft, checked.take()));
            Ok(())
        })?;
    }
    ensure!(fleet.count(&Tag::MemberOf(id)) == PLACEMENTS, "the group is not whole");
    Ok(millis_since(began))
}

fn slowest_percent(fleet: &mut Fleet, needs: &Needs, fits: bool) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..PLACEMENTS {
        commit(fleet, |draft| {
            let began = Instant::now();
            let placed = place(draft, &Search::new(needs));
            times.push(millis_since(began));
            ensure!(placed.is_ok() == fits, "unexpected: {placed:?}");
            if let Some(mut node) = placed.ok().and_then(|(id, _)| draft.get(id)) {
                ensure!(
                    !node.is_claimed() && needs.traits.is_subset(&node.settings.traits),
                    "a wrong node was chosen"
                );
                node.settings.instance_uuid = Some(draft.new_id::<()>().uuid());
                draft.put(node);
            }
            Ok(())
        })?;
    }
    times.sort_by(f64::total_cmp);
    Ok(times[PLACEMENTS * 99 / 100])
}
