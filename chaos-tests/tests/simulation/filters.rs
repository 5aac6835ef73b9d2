//! A filter that an index serves finds what a look at every node finds.

use ironlease_chaos_tests::simulation::{Scenario, Simulation};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

const NODES: usize = 24;
const WORDS: [&str; 2] = ["a", "b"];
const TEXT_FIELDS: [&str; 5] = ["resource_class", "owner", "lessee", "shard", "conductor_group"];

type Filter = (String, Box<dyn Fn(&Value) -> bool>);

fn filters() -> Vec<Filter> {
    let equal = |field: &'static str, value: Value| -> Filter {
        let query = format!("{field}={}", value.to_string().trim_matches('"'));
        (query, Box::new(move |node| node[field] == value))
    };
    let mut filters = vec![equal("driver", json!("fake-hardware")), equal("driver", json!("ipmi"))];
    filters.extend(["enroll", "manageable"].map(|state| equal("provision_state", json!(state))));
    for flag in [true, false] {
        filters.extend(["maintenance", "retired"].map(|field| equal(field, json!(flag))));
        filters.push((
            format!("associated={flag}"),
            Box::new(move |node| node["instance_uuid"].is_null() != flag),
        ));
    }
    for word in WORDS {
        filters.extend(TEXT_FIELDS.map(|field| equal(field, json!(word))));
        filters.push((
            format!("project={word}"),
            Box::new(move |node| node["owner"] == word || node["lessee"] == word),
        ));
        let name = json!(format!("CUSTOM_{}", word.to_uppercase()));
        let query = format!("trait={}", name.as_str().unwrap());
        filters.push((query, Box::new(move |node| node["traits"].as_array().unwrap().contains(&name))));
    }
    filters
}

/// A refusal is as good as a change: it must leave the indexes alone.
async fn change(world: &Simulation, random: &mut StdRng) {
    let name = format!("node-{}", random.random_range(0..NODES));
    let (path, word, flag) =
        (format!("/v1/nodes/{name}"), *WORDS.choose(random).unwrap(), random.random_bool(0.5));
    let set = |field: &str, value: Value| json!([{"op": "add", "path": format!("/{field}"), "value": value}]);
    let uuid = uuid::Uuid::from_u128(random.random());
    let (status, body) = match random.random_range(0..14) {
        0..3 => world.post("/v1/nodes", json!({"name": name, "driver": "fake-hardware"})).await,
        3 => world.delete(&path).await,
        4 => world.patch(&path, set("maintenance", json!(flag))).await,
        5 => world.patch(&path, set("retired", json!(flag))).await,
        6 => world.patch(&path, set("instance_uuid", json!(flag.then_some(uuid)))).await,
        7 => world.put(&format!("{path}/states/provision"), json!({"target": "manage"})).await,
        8 => {
            let traits = json!({"traits": [format!("CUSTOM_{}", word.to_uppercase())]});
            world.put(&format!("{path}/traits"), traits).await
        }
        _ => {
            let value = json!(random.random_bool(0.8).then_some(word));
            world.patch(&path, set(TEXT_FIELDS.choose(random).unwrap(), value)).await
        }
    };
    assert_ne!(status, 500, "{body}");
}

async fn names_in_pages(world: &Simulation, query: &str) -> Vec<Value> {
    let (mut names, mut path) = (Vec::new(), format!("/v1/nodes?{query}&limit=3"));
    loop {
        let (status, page) = world.get(&path).await;
        assert_eq!(status, 200, "{page}");
        names.extend(page["nodes"].as_array().unwrap().iter().map(|node| node["name"].clone()));
        let Some(next) = page["next"].as_str() else { return names };
        path = next[next.find("/v1/").unwrap()..].to_owned();
    }
}

#[test]
fn any_two_filters_list_the_nodes_that_match_both_in_order() {
    Scenario { conductors: 1, ..Scenario::new(1, 0) }.run(async |world| {
        let (mut random, filters, mut found) = (StdRng::seed_from_u64(1), filters(), 0);
        for _ in 0..4 {
            for _ in 0..120 {
                change(world, &mut random).await;
            }
            world.settled().await;
            let all = world.get("/v1/nodes/detail").await.1["nodes"].take();
            for (one, fits_one) in &filters {
                let key = |query: &str| query.split('=').next().map(str::to_owned);
                let others: Vec<_> = filters.iter().filter(|(other, _)| key(other) != key(one)).collect();
                let (other, fits_other) = others.choose(&mut random).unwrap();
                let matching =
                    all.as_array().unwrap().iter().filter(|node| fits_one(node) && fits_other(node));
                let mut expected: Vec<_> = matching.map(|node| node["name"].clone()).collect();
                let direction = *["asc", "desc"].choose(&mut random).unwrap();
                if direction == "desc" {
                    expected.reverse();
                }
                let query = format!("{one}&{other}&sort_dir={direction}");
                assert_eq!(names_in_pages(world, &query).await, expected, "{query}");
                found += expected.len();
            }
        }
        assert!(found > 100, "the filters found only {found} nodes");
    });
}
