use ironlease_hot::{LookupKind, inspect};
use serde_json::json;

use super::*;

fn with_value(body: &str, value: &str) -> Source {
    Source { parameters: [("p".to_owned(), value.into())].into(), ..source(body, &[]) }
}

#[test]
fn types_and_constraints_accept_and_refuse() {
    for (type_name, constraint, good, want, bad) in [
        ("number", "", "3", json!(3), "three"),
        ("boolean", "", "On", json!(true), "maybe"),
        ("json", "", "{\"a\": 1}", json!({"a": 1}), "{a"),
        ("string", "length: {min: 2, max: 2}", "éé", json!("éé"), "abc"),
        ("number", "range: {max: 1.5}", "1.5", json!(1.5), "2"),
        ("number", "modulo: {step: 2, offset: 1}", "-3", json!(-3), "4"),
        ("comma_delimited_list", "allowed_values: [1, b]", "1,b", json!(["1", "b"]), "1,c"),
        ("string", r"allowed_pattern: '[\w-]{1,64}|x'", "a-b", json!("a-b"), "a x"),
        ("string", "custom_constraint: ip_addr", "::1", json!("::1"), "192.0.2"),
        ("string", "custom_constraint: net_cidr", "", json!(""), "192.0.2.0"),
        ("string", "custom_constraint: mac_addr", "52:54:00:00:00:01", json!("52:54:00:00:00:01"), "52:54"),
        ("string", "custom_constraint: dns_name", "a.example", json!("a.example"), "a_b"),
        ("string", "custom_constraint: iso_8601", "2020-01-02", json!("2020-01-02"), "noon"),
    ] {
        let body = format!(
            "parameters:\n  p: {{type: {type_name}, constraints: [{constraint}]}}\noutputs: {{o: {{value: {{get_param: p}}}}}}"
        );
        assert_eq!(outputs(&with_value(&body, good)), Ok(json!({"o": want})));
        let error = refused(compile(&with_value(&body, bad)), "the value must");
        assert_eq!((error.path.as_str(), error.line), ("parameters.p", Some(3)));
    }
}

#[test]
fn environments_apply_in_order() {
    let body = "parameters: {p: {type: string}, q: {type: string, default: a}, r: {type: string, immutable: true, constraints: [custom_constraint: glance.image]}}";
    let mut source = with_value(body, "request");
    source.environment = json!({"parameters": {"p": "inline", "r": "inline"}, "parameter_defaults": {"q": "default", "other": 1}});
    source.files.insert("env".into(), "parameters: {r: file}".into());
    source.environment_files.push("env".into());
    let blueprint = compile(&source).unwrap();
    assert_eq!(
        ["p", "q", "r", "OS::stack_id"].map(|name| &blueprint.parameters[name]),
        ["request", "default", "file", "s1"]
    );
    assert!(blueprint.immutable.keys().eq(["r"]));
    assert_eq!((blueprint.lookups[0].kind, &*blueprint.lookups[0].value), (LookupKind::Image, "file"));
    source.files.insert("env".into(), "\nparameter: {}".into());
    assert_eq!(
        compile(&source).unwrap_err().to_string(),
        "env, line 2, parameter: unknown environment section `parameter`; did you mean `parameters`?"
    );
    refused(compile(&with_value("", "x")), "unknown parameter `p`");
}

#[test]
fn a_hidden_value_is_never_shown() {
    let declared = "parameters: {p: {type: string, hidden: true}}\n";
    for usage in [
        "outputs: {o: {value: {get_resource: {get_param: p}}}}",
        "outputs: {o: {value: {get_file: {list_join: ['', [{get_param: p}, x]]}}}}",
        "resources: {g: {type: OS::Heat::ResourceGroup, properties: {resource_def: {type: {get_param: p}}}}}",
        "resources: {n: {type: OS::Neutron::Net, properties: {map_replace: [{a: 1}, {keys: {a: {get_param: p}}}]}}}",
    ] {
        let error = refused(compile(&with_value(&format!("{declared}{usage}"), "hunter2")), "******");
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
    let blueprint =
        compile(&with_value(&format!("{declared}outputs: {{o: {{value: {{get_param: p}}}}}}"), "hunter2"))
            .unwrap();
    assert!(
        !format!("{:?}{:?}{}", blueprint.outputs, blueprint.parameters, blueprint.parameter_schema)
            .contains("hunter2")
    );
}

#[test]
fn inspection_tolerates_missing_values_only() {
    let body = "parameters: {n: {type: number, constraints: [range: {min: 1}]}}
conditions: {many: {equals: [{get_param: n}, 2]}}
outputs: {o: {value: {get_attr: [g, resource.5]}}}
resources:
  g:
    type: OS::Heat::ResourceGroup
    condition: many
    properties: {count: {get_param: n}, resource_def: {type: OS::Neutron::Net, properties: {name: {if: [many, a, b]}}}}";
    let schema = inspect(&source(body, &[]), &context()).unwrap().parameter_schema;
    assert_eq!(
        schema["n"],
        json!({"Type": "Number", "Label": "n", "Description": "", "NoEcho": "false", "MinValue": 1})
    );
    refused(compile(&source(body, &[])), "`n` has no value");
    refused(inspect(&source(&body.replace("{name:", "{nme:"), &[]), &context()), "did you mean `name`");
}
