use ironlease_hot::DeletionPolicy;
use serde_json::json;

use super::*;

pub const MAIN: &str = "parameters: {size: {type: number, default: 2}}
conditions: {small: {or: [false, {equals: [{get_param: size}, 2]}]}, big: {and: [true, {not: small}]}}
resources:
  net: {type: OS::Neutron::Net}
  sub: {type: OS::Neutron::Subnet, properties: {network_id: {get_resource: net}, cidr: 192.0.2.0/24}}
  extra: {type: OS::Heat::None, condition: big}
  old: {type: OS::Nova::Server, external_id: abc}
  group:
    type: OS::Heat::ResourceGroup
    depends_on: [extra, old]
    deletion_policy: retain
    properties:
      count: {get_param: size}
      removal_policies: [resource_list: ['1']]
      resource_def:
        type: node.yaml
        metadata: {rack: r%index%}
        properties:
          net: {get_resource: net}
          name: {list_join: ['-', [{get_resource: old}, '%index%']]}
outputs:
  refs: {value: {get_attr: [group, refs]}}
  names: {value: {get_attr: [group, attributes, name]}}
  racks: {value: {get_attr: [group, facade, rack]}}
  one: {value: {get_attr: [group, resource.2.resource.server.first_address]}}
  unused: {value: {get_resource: extra}, condition: big}
";
pub const NODE: &str =
    "parameters: {net: {type: string}, name: {type: string, constraints: [length: {max: 8}]}}
resources:
  server:
    type: OS::Nova::Server
    properties: {image: i, flavor: f, name: {get_param: name}, networks: [network: {get_param: net}]}
outputs:
  OS::stack_id: {value: {get_resource: server}}
  name: {value: {get_param: name}}
  facade: {value: {resource_facade: metadata}}
";

#[test]
fn groups_and_nested_templates_flatten() {
    let source = source(MAIN, &[("node.yaml", NODE)]);
    let resources = compile(&source).unwrap().resources;
    assert!(resources.keys().eq([
        "group",
        "group/0",
        "group/0/server",
        "group/2",
        "group/2/server",
        "net",
        "old",
        "sub"
    ]));
    assert!(resources["group/2/server"].depends_on.iter().eq(["net", "old", "sub"]));
    assert!(resources["group"].depends_on.iter().eq(["group/0", "group/2", "net", "old"]));
    assert_eq!(resources["group/0/server"].deletion_policy, DeletionPolicy::Retain);
    assert_eq!(resources["old"].external_id.as_deref(), Some("abc"));
    let want = json!({
        "refs": ["id:group/0/server", "id:group/2/server"], "names": {"0": "id:old-0", "2": "id:old-2"},
        "racks": ["r0", "r2"], "one": "group/2/server.first_address", "unused": null,
    });
    assert_eq!(outputs(&source), Ok(want));
}

#[test]
fn a_nested_constraint_is_checked_once_the_value_exists() {
    let source = source(MAIN, &[("node.yaml", &NODE.replace("max: 8", "max: 7"))]);
    assert!(compile(&source).is_ok());
    assert_eq!(refused(outputs(&source), "length up to 7").path, "parameters.name");
}

#[test]
fn an_error_in_a_nested_template_names_its_file() {
    let error = compile(&source(MAIN, &[("node.yaml", &NODE.replace("flavor", "flavour"))])).unwrap_err();
    assert_eq!(
        error.to_string(),
        "node.yaml, line 6, resources.server.properties.flavour: unknown property `flavour`; did you mean `flavor`?"
    );
}

#[test]
fn the_registry_maps_types() {
    let wrapper = "resources: {inner: {type: OS::Neutron::Net}}";
    let mut source = source(
        "resources: {a: {type: My::Net}, b: {type: OS::Cinder::Volume, properties: {size: 1}}}",
        &[("net.yaml", wrapper)],
    );
    source.environment = json!({"resource_registry": {"My::*": "OS::Neutron::*", "OS::Neutron::Net": "net.yaml", "OS::Cinder::*": "OS::Heat::None"}});
    let resources = compile(&source).unwrap().resources;
    assert!(resources.iter().map(|(path, it)| format!("{path} {:?}", it.kind)).eq([
        "a Container",
        "a/inner Net",
        "b None"
    ]));
    source.environment = json!({"resource_registry": {"My::Net": "A", "A": "My::Net"}});
    refused(compile(&source), "loop");
}

#[test]
fn the_stored_form_is_stable() {
    let body = "resources: {n: {type: OS::Neutron::Net}}\noutputs: {o: {value: {k: {list_join: [x, [{get_resource: n}, {get_attr: [n, subnets, 0]}]]}}}}";
    let path = json!({"fn": ["path", {"l": [{"attr": ["n", "subnets"]}, {"v": [0]}, {"v": null}]}]});
    let want = json!({"m": {"k": {"fn": ["list_join", {"l": [{"v": "x"}, {"l": [{"id": "n"}, path]}]}]}}});
    assert_eq!(json!(compile(&source(body, &[])).unwrap().outputs["o"].value), want);
}
