//! What is made from a hidden parameter is in no reason, hint or event.

use serde_json::{Value, json};

use super::{Heat, STACK, brisk, of, server};

const SECRET: &str = "Hunter2,Sesame";

#[test]
fn a_failure_quotes_nothing_that_was_made_from_a_hidden_parameter() {
    brisk(1, 1).run(async |world| {
        let heat = Heat::prepare(world).await;
        let word = json!({"get_param": "word"});
        let part = json!({"str_split": [",", word, 1]});
        let within = |text: String| json!({"str_replace": {"template": text, "params": {"WORD": part}}});
        let port = |network: Value| json!({"type": "OS::Neutron::Port", "properties": {"network": network}});
        let mut nested = of(json!({"port": port(json!({"get_param": ["words", 0]}))}))["template"].take();
        nested["parameters"] = json!({"words": {"type": "comma_delimited_list"}});
        let pair = json!({"name": {"get_attr": ["copy", "value"]}, "public_key": "none"});
        let cases = [
            (port(word.clone()), "Network ****** could not be found"),
            (port(json!({"digest": ["md5", word]})), "Network ****** could not be found"),
            (port(json!({"get_attr": ["copy", "value"]})), "Network ****** could not be found"),
            (port("spelt-out".into()), "Network spelt-out could not be found"),
            (
                json!({"type": "nested.yaml", "properties": {"words": word}}),
                "Network ****** could not be found",
            ),
            (server(json!({"key_name": within("x\"WORD".repeat(30))})), "****** could not be found"),
            (server(json!({"name": part, "image": within(world.image("WORD.iso"))})), "image_not_found"),
            (server(json!({"image": within("WORD://host/a.iso".into())})), "image_url_refused"),
            (server(json!({"flavor": part})), "resource_class ******"),
            (json!({"type": "OS::Neutron::Net", "external_id": part}), "****** could not be found"),
            (json!({"type": "OS::Nova::KeyPair", "properties": pair}), "public_key must be"),
        ];
        for (resource, cause) in cases {
            let copy = json!({"type": "OS::Heat::Value", "properties": {"value": part}});
            let mut body = of(json!({"it": resource, "copy": copy}));
            body["template"]["parameters"] = json!({"word": {"type": "string", "hidden": true}});
            (body["stack_name"], body["parameters"]) = ("app".into(), json!({"word": SECRET}));
            body["files"] = json!({"nested.yaml": nested.to_string()});
            let (status, mut seen) = world.post("/heat/v1/tenant/stacks", body).await;
            if status == 201 {
                let (stack, events) =
                    (heat.expect("CREATE_FAILED").await, format!("{STACK}/events?nested_depth=5"));
                // An instance shows its flavor on purpose.
                let mut instances = world.list("/fleet/v1/instances").await;
                instances.iter_mut().for_each(|instance| _ = instance["resource_class"].take());
                seen = json!([stack, world.list(&events).await, instances]);
                heat.delete().await;
            }
            let events: Value = world.store.events("*").into_iter().map(|event| event.data).collect();
            let all = format!("{seen}{events}").to_lowercase();
            assert!(!all.contains("hunter2") && !all.contains("sesame"), "{resource}: {seen}");
            assert!(seen.to_string().contains(cause), "{resource}: {seen}");
        }
    });
}

#[test]
fn a_hidden_name_is_in_no_event() {
    brisk(1, 1).run(async |world| {
        let (heat, name) = (Heat::prepare(world).await, json!({"get_param": "word"}));
        let mut body = of(json!({
            "net": {"type": "OS::Neutron::Net", "properties": {"name": name}},
            "pair": {"type": "OS::Nova::KeyPair", "properties": {"name": name, "public_key": "ssh-ed25519 AAAA"}},
        }));
        body["template"]["parameters"] = json!({"word": {"type": "string", "hidden": true, "default": SECRET}});
        heat.create(body).await;
        heat.expect("CREATE_COMPLETE").await;
        heat.delete().await;
        assert_eq!(world.store.events("keypair.*").len(), 2);
        let events = json!(world.store.events("*")).to_string();
        assert!(!events.contains(SECRET), "{events}");
    });
}
