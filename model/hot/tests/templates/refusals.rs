use serde_json::json;

use super::*;

#[test]
fn a_faulty_resource_is_refused_with_its_path_and_line() {
    // The type is on line 4, and the rest from line 5.
    for (type_name, rest, path, line, words) in [
        ("OS::Nova::Sever", "", "type", 4, "did you mean `OS::Nova::Server`"),
        ("OS::Cinder::Volume", "", "type", 4, "`OS::Cinder::Volume` is not supported"),
        ("absent.yaml", "", "type", 4, "not among the request's `files`"),
        ("OS::Neutron::SecurityGroup", "", "type", 4, "stacks.unenforced_security_groups"),
        (
            "OS::Neutron::Port",
            "properties: {network: n, security_groups: [get_resource: z]}",
            "properties.security_groups",
            5,
            "unenforced",
        ),
        ("OS::Neutron::Port", "properties: {name: p}", "properties", 5, "`network` is missing"),
        (
            "OS::Neutron::Port",
            "properties: {network: a, network_id: b}",
            "properties.network_id",
            5,
            "only one",
        ),
        ("OS::Neutron::Port", "properties: {qos_policy: q}", "properties.qos_policy", 5, "not supported"),
        (
            "OS::Neutron::Port",
            "properties: {network: {get_resource: z}, fixed_ips: [ip_address: x]}",
            "properties.fixed_ips.0.ip_address",
            5,
            "IP address",
        ),
        (
            "OS::Neutron::Net",
            "properties: {admin_state_up: no}",
            "properties.admin_state_up",
            5,
            "not supported",
        ),
        (
            "OS::Neutron::Subnet",
            "properties: {network: {get_resource: z}, cidr: 192.0.2.0/24, gateway_ip: 10.0.0.1}",
            "properties.gateway_ip",
            5,
            "outside",
        ),
        (
            "OS::Nova::Server",
            "properties: {image: i, flavor: f, image_update_policy: REBUILD_PRESERVE_EPHEMERAL}",
            "properties.image_update_policy",
            5,
            "not supported",
        ),
        (
            "OS::Nova::Server",
            "properties: {image: i, flavor: f, networks: [{}]}",
            "properties.networks.0",
            5,
            "give a `network`",
        ),
        ("OS::Heat::SoftwareConfig", "properties: {inputs: [a]}", "properties.inputs", 5, "not supported"),
        (
            "OS::Heat::ResourceGroup",
            "properties: {count: {get_attr: [z, name]}, resource_def: {type: OS::Heat::None}}",
            "properties.count",
            5,
            "depends on a resource",
        ),
        (
            "OS::Heat::None",
            "condition: {equals: [{get_resource: z}, a]}",
            "condition.equals.0.get_resource",
            5,
            "depends on a resource",
        ),
        ("OS::Heat::None", "deletion_policy: Snapshot", "deletion_policy", 5, "`Snapshot` is not supported"),
        (
            "OS::Heat::None",
            "update_policy: {batch_create: {}}",
            "update_policy",
            5,
            "only an OS::Heat::ResourceGroup",
        ),
        ("OS::Heat::None", "depends_on: zz", "depends_on", 5, "did you mean `z`"),
        ("OS::Heat::None", "type: OS::Heat::None", "type", 5, "duplicate key"),
        ("OS::Heat::Value", "external_id: x", "external_id", 5, "outside a stack"),
        ("OS::Neutron::Port", "port_2:\n      type: OS::Neutron::Port", "port_2", 5, "indented under `r`"),
        ("OS::Neutron::Port", "port_2:\n    type: OS::Neutron::Port", "port_2", 5, "indented under"),
        (
            "OS::Neutron::Port",
            "properties:\n      port_2: {type: OS::Neutron::Port}",
            "properties.port_2",
            6,
            "indented under the properties of `r`",
        ),
    ] {
        let body =
            format!("resources:\n  r:\n    type: {type_name}\n    {rest}\n  z: {{type: OS::Neutron::Net}}");
        let error = refused(compile(&source(&body, &[])), words);
        assert_eq!((error.path, error.line), (format!("resources.r.{path}"), Some(line)), "{rest}");
    }
}

#[test]
fn a_faulty_template_is_refused() {
    for (body, words) in [
        ("resource: {}", "did you mean `resources`"),
        ("web: {type: OS::Nova::Server}", "indent it under `resources`"),
        ("resources: [", "invalid YAML"),
        ("description:\u{a0}a\nresources: {}", "line 2 has a no-break space"),
        ("---\na: b", "second YAML document"),
        ("conditions: {a: b, b: {not: a}}", "a -> b -> a"),
        (
            "resources: {a: {type: OS::Heat::None, depends_on: b}, b: {type: OS::Heat::None, metadata: {k: {get_resource: a}}}}",
            "a -> b -> a",
        ),
        (
            "resources: {a: {type: OS::Heat::None, condition: false}}\noutputs: {o: {value: {get_resource: a}}}",
            "switched off",
        ),
        ("parameters: {p: {type: string, constraints: [range: {min: 1}]}}", "does not apply"),
        ("parameters: {p: {type: string, constraints: [allowed_pattern: '(?=a)']}}", "look-around"),
        ("parameter_groups: [parameters: [p]]", "unknown parameter `p`"),
    ] {
        refused(compile(&source(body, &[])), words);
    }
}

#[test]
fn a_misindented_resource_is_found_in_an_object_too() {
    let port_1 = json!({"type": "OS::Neutron::Port", "port_2": {"type": "OS::Neutron::Port"}});
    let template = json!({"heat_template_version": "pike", "resources": {"port_1": port_1}});
    let error = refused(compile(&Source { template, ..Source::default() }), "indented under `port_1`");
    assert_eq!((error.path.as_str(), error.line), ("resources.port_1.port_2", None));
}

#[test]
fn the_operator_may_accept_security_groups() {
    let context = Context { unenforced_security_groups: true, ..context() };
    let blueprint =
        ironlease_hot::compile(&source("resources: {g: {type: OS::Neutron::SecurityGroup}}", &[]), &context);
    assert!(blueprint.unwrap().warnings[0].contains("not enforced"));
}
