//! Where a stack's servers go: server groups, and availability zones.

use serde_json::{Value, json};

use super::{Heat, brisk, of, server};
use crate::support::set;

fn apart(count: usize, policy: &str) -> Value {
    let member = server(json!({"scheduler_hints": {"group": {"get_resource": "apart"}}}));
    of(json!({
        "apart": {"type": "OS::Nova::ServerGroup", "properties": {"policies": [policy]}},
        "web": {"type": "OS::Heat::ResourceGroup", "properties": {"count": count, "resource_def": member}},
    }))
}

#[test]
fn a_server_group_spreads_over_racks_where_there_are_any() {
    for (racks, count, policy, domains) in [
        (3, 3, "anti-affinity", Some("r0 r1 r2")),
        (3, 4, "anti-affinity", None),
        (3, 6, "soft-anti-affinity", Some("r0 r0 r1 r1 r2 r2")),
        (0, 2, "anti-affinity", Some("- -")),
    ] {
        brisk(1, 12).run(async |world| {
            let heat = Heat::prepare_fake(world).await;
            for index in (0..12).filter(|_| racks > 0) {
                set(world, index, "/properties/rack", json!(format!("r{}", index % racks))).await;
            }
            heat.create(apart(count, policy)).await;
            let stack =
                heat.expect(if domains.is_some() { "CREATE_COMPLETE" } else { "CREATE_FAILED" }).await;
            assert!(domains.is_some() || stack["hint"]["code"] == "no_matching_node", "{stack}");
            let instances = world.list("/fleet/v1/instances").await;
            let mut found =
                Vec::from_iter(instances.iter().map(|it| it["failure_domain"].as_str().unwrap_or("-")));
            found.sort_unstable();
            assert!(domains.is_none_or(|domains| found.join(" ") == domains), "{found:?}");
            heat.delete().await;
            heat.assert_nothing_is_left().await;
        });
    }
}

#[test]
fn an_availability_zone_is_the_nodes_zone_where_there_are_any() {
    for (has_zones, zone, status, machine) in [
        (true, "East", "CREATE_COMPLETE", Some(7)),
        (true, "nova", "CREATE_COMPLETE", None),
        (true, "north", "CREATE_FAILED", None),
        (false, "north", "CREATE_COMPLETE", None),
    ] {
        brisk(1, 12).run(async |world| {
            let heat = Heat::prepare_fake(world).await;
            for (index, zone) in [(7, "east"), (8, "west")].into_iter().filter(|_| has_zones) {
                set(world, index, "/properties/zone", json!(zone)).await;
            }
            heat.create(of(json!({"web": server(json!({"availability_zone": zone}))}))).await;
            let stack = heat.expect(status).await;
            if let Some(machine) = machine {
                assert_eq!(heat.machine_of("web").await, machine);
            } else if status == "CREATE_FAILED" {
                assert_eq!(
                    (&stack["hint"]["code"], &stack["hint"]["field"]),
                    (&json!("no_matching_node"), &json!("availability_zone"))
                );
            }
        });
    }
}

#[test]
fn another_spelling_of_a_zone_replaces_no_server() {
    for (before, after) in [(Value::Null, "nova"), (json!("East"), "east")] {
        brisk(1, 2).run(async |world| {
            let heat = Heat::prepare_fake(world).await;
            heat.create(of(json!({"web": server(json!({"availability_zone": before}))}))).await;
            heat.expect("CREATE_COMPLETE").await;
            heat.update(of(json!({"web": server(json!({"availability_zone": after}))}))).await;
            heat.expect("UPDATE_COMPLETE").await;
            assert_eq!(world.store.events("instance.created").len(), 1);
        });
    }
}

#[test]
fn a_replacement_may_stand_in_the_rack_of_the_server_that_it_replaces() {
    brisk(1, 6).run(async |world| {
        let heat = Heat::prepare_fake(world).await;
        for index in 0..6 {
            set(world, index, "/properties/rack", json!(format!("r{}", index % 3))).await;
        }
        let mut body = apart(3, "anti-affinity");
        heat.create(body.clone()).await;
        heat.expect("CREATE_COMPLETE").await;
        for text in ["one", "two"] {
            body["template"]["resources"]["web"]["properties"]["resource_def"]["properties"]["user_data"] =
                text.into();
            heat.update(body.clone()).await;
            heat.expect("UPDATE_COMPLETE").await;
            let mut racks = Vec::from_iter(
                world.list("/fleet/v1/instances").await.iter().map(|it| it["failure_domain"].to_string()),
            );
            racks.sort_unstable();
            assert_eq!(racks.concat(), r#""r0""r1""r2""#);
        }
    });
}
