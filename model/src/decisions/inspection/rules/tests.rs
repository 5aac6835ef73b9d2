use ironlease_types::hardware::Interface;
use ironlease_types::{Guarded, Policy, State, Timestamp, Unknown};
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use super::apply;
use crate::cache::{Fleet, Row};
use crate::decisions::{node, plain};
use crate::records::{Key, NodeSettings, Port, PortSettings, RuleSettings, Script};
use crate::transaction::{Draft, Origin};

const MAC: &str = "52:54:00:00:00:01";

fn commit<T>(fleet: &mut Fleet, decide: impl FnOnce(&mut Draft) -> T) -> T {
    let (policy, origin, revision) = (Policy::default(), Origin::default(), fleet.revision + 1);
    let random = StdRng::seed_from_u64(revision as u64);
    let mut draft = Draft::new(fleet, &policy, Timestamp::UNIX_EPOCH, &origin, random);
    let value = decide(&mut draft);
    for (key, bytes) in draft.finish().unwrap().writes {
        if let Some(key) = Key::parse(&key) {
            fleet.apply(Row::decode(key, &bytes.unwrap(), revision, revision).unwrap());
        }
    }
    fleet.revision = revision;
    value
}

/// Runs rules, each `[priority, conditions, actions]`, on a node with one port.
fn inspect(rules: Value) -> Result<(NodeSettings, PortSettings, Value), String> {
    let mut fleet = Fleet::default();
    let login = json!({"ipmi_password": "hunter2"}).as_object().cloned().unwrap();
    let driver_info = Guarded::new("driver_info", login).unwrap();
    let settings = NodeSettings { driver_info, ..NodeSettings::new(ironlease_drivers::FAKE_HARDWARE) };
    let mut node = commit(&mut fleet, |draft| node::create(draft, None, settings, State::Enroll)).unwrap();
    let port = PortSettings { node: node.id, address: MAC.into(), pxe_enabled: true, ..Default::default() };
    commit(&mut fleet, |draft| plain::create(draft, None, port)).unwrap();
    for rule in rules.as_array().unwrap() {
        let (priority, script) = (rule[0].as_i64().unwrap(), Script::parse(&rule[1], &rule[2]).unwrap());
        let rule =
            RuleSettings { description: None, priority, sensitive: false, script, unknown: Unknown::new() };
        commit(&mut fleet, |draft| plain::create(draft, None, rule)).unwrap();
    }
    let inventory = json!({
        "cpu": {"count": 16, "flags": []}, "vendor": "Dell Inc.", "bmc_address": "192.0.2.7", "serial": null,
        "disks": [{"name": "sda", "rotational": false}], "trap": "{node.uuid}", "password": "hunter2",
    });
    let mut plugin_data = json!({"old": {"a": 1, "b": 2}});
    commit(&mut fleet, |draft| apply(draft, &mut node, &inventory, &mut plugin_data))
        .map_err(|why| why.detail)?;
    Ok(((*node.settings).clone(), fleet.table::<Port>().iter().next().unwrap().settings.clone(), plugin_data))
}

fn op(op: &str, args: Value) -> Value {
    json!({"op": op, "args": args})
}

#[test]
fn conditions_hold_or_do_not() {
    let looped = |multiple| json!({"op": "contains", "args": ["{inventory[vendor]}", "{item}"], "loop": ["Dell", "HPE"], "multiple": multiple});
    for (condition, holds) in [
        (op("eq", json!({"values": ["{inventory[vendor]}", "Dell Inc."]})), true),
        (op("!eq", json!(["{inventory[cpu][count]}", 16])), false),
        (op("gt", json!(["{inventory[cpu][count]}", 8, 4])), true),
        (op("gt", json!({"values": ["{inventory[cpu][count]}", 8], "force_strings": true})), false),
        (op("lt", json!(["{inventory[absent]}", 8])), false),
        (op("in-net", json!(["{inventory[bmc_address]}", "192.0.2.0/24"])), true),
        (op("in-net", json!(["{inventory[bmc_address]}", "2001:db8::/32"])), false),
        (op("matches", json!(["{inventory[vendor]}", "(?i)dell"])), false),
        (op("matches", json!(["{inventory[vendor]}", r"(?i)dell \w+\."])), true),
        (op("one-of", json!(["{inventory[disks][0][name]}", ["sda", "sdb"]])), true),
        (op("is-empty", json!(["{inventory[cpu][flags]}"])), true),
        (op("is-empty", json!(["{inventory[absent]}"])), true),
        (op("is-empty", json!(["{node.driver}"])), false),
        (op("is-none", json!(["{inventory[serial]}"])), true),
        (op("is-false", json!(["{inventory[disks][0][rotational]}"])), true),
        (op("is-true", json!(["{inventory[disks][0][rotational]}"])), false),
        (looped("any"), true),
        (looped("all"), false),
        (looped("last"), false),
    ] {
        let (node, ..) =
            inspect(json!([[0, [condition], [op("add-trait", json!(["CUSTOM_HELD"]))]]])).unwrap();
        assert_eq!(node.traits.contains("CUSTOM_HELD"), holds, "{condition}");
    }
}

#[test]
fn actions_change_the_node_its_ports_and_the_plugin_data_in_order_of_priority() {
    let later = [op("extend-attribute", json!(["extra.order", "low"])), op("unset-capability", json!(["a"]))];
    let earlier = json!([
        op("extend-attribute", json!(["/extra/order", "high"])),
        op("extend-attribute", json!(["/extra/order", "high", true])),
        op("set-attribute", json!(["/extra/seen", "{inventory[password]} {node.driver_info[ipmi_password]} {{x}}"])),
        {"op": "set-attribute", "args": ["/driver_info/{item[key]}", "{item[value]}"], "loop": [
            {"key": "seen_at", "value": "{inventory[bmc_address]}"}, {"key": "note", "value": "{inventory[trap]}"},
        ]},
        op("set-capability", json!(["a", "1"])),
        op("set-capability", json!(["cpus", "{inventory[cpu][count]}"])),
        op("set-attribute", json!(["raid_interface", "no-raid"])),
        op("set-port-attribute", json!([MAC, "/extra/switch", "tor-1"])),
        op("set-plugin-data", json!(["new.key", 5])),
        op("unset-plugin-data", json!(["old.a"])),
    ]);
    let (node, port, plugin_data) = inspect(json!([[1, [], later], [2, [], earlier]])).unwrap();
    assert_eq!(json!(node.extra), json!({"order": ["high", "low"], "seen": "*** ****** {x}"}));
    assert_eq!(
        json!(node.driver_info.expose()),
        json!({"ipmi_password": "hunter2", "seen_at": "192.0.2.7", "note": "{node.uuid}"})
    );
    assert_eq!(json!(node.properties), json!({"capabilities": "cpus:16"}));
    assert_eq!(node.implementation(Interface::Raid), "no-raid");
    assert_eq!(json!(port.extra), json!({"switch": "tor-1"}));
    assert_eq!(plugin_data, json!({"old": {"b": 2}, "new": {"key": 5}}));
}

#[test]
fn a_rule_that_fails_or_runs_away_says_why() {
    let doubling =
        json!({"op": "set-plugin-data", "args": ["old", "{plugin_data}{plugin_data}"], "loop": vec![0; 40]});
    let endless = json!({"op": "log", "args": [vec!["{inventory}"; 1000]], "loop": vec![0; 1000]});
    for (action, words) in [
        (op("fail", json!(["Too few disks."])), "Too few disks."),
        (op("set-attribute", json!(["/provision_state", "active"])), "cannot change"),
        (op("set-attribute", json!(["/name", "not a name"])), "name"),
        (op("set-attribute", json!(["/extra", 5])), "must be an object"),
        (op("set-attribute", json!(["/driver/x", 5])), "no object"),
        (op("del-attribute", json!(["/extra/absent"])), "Nothing is at"),
        (op("add-trait", json!(["lower"])), "trait"),
        (op("set-port-attribute", json!(["52:54:00:00:00:02", "/name", "x"])), "no port"),
        (doubling, "more than"),
        (endless, "too much"),
    ] {
        let why = inspect(json!([[0, [], [action]]])).unwrap_err();
        assert!(why.contains(words), "{why}");
    }
}
