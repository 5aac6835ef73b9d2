use serde_json::json;

use super::*;

fn evaluate(version: &str, expression: &str) -> Result<Value, TemplateError> {
    let text = format!(
        "heat_template_version: {version}
parameters: {{p: {{type: json, default: {{a: [x, y]}}}}}}
resources: {{v: {{type: OS::Heat::Value, properties: {{value: [a, b]}}}}}}
outputs: {{o: {{value: {expression}}}}}"
    );
    let files = [("file:///boot.sh".to_owned(), "echo".to_owned())].into();
    Ok(outputs(&Source { template: text.into(), files, ..Source::default() })?["o"].take())
}

#[test]
fn each_function_works_from_its_first_version_and_not_before() {
    let versions: Vec<_> = ironlease_hot::VERSIONS.iter().map(|known| known.date).collect();
    let cases = [
        ("2013-05-23", "{get_param: [p, a, -1]}", json!("y")),
        ("2013-05-23", "{get_param: [p, absent]}", json!("")),
        ("2013-05-23", "{get_param: 'OS::stack_name'}", json!("shop")),
        (
            "2013-05-23",
            "[{get_resource: v}, {Ref: v}, {Ref: 'OS::project_id'}]",
            json!(["id:v", "id:v", "p1"]),
        ),
        ("2013-05-23", "[{get_attr: [v, value, 1]}, {get_attr: [v, value, 9]}]", json!(["b", null])),
        ("2013-05-23", "{get_file: 'file:///boot.sh'}", json!("echo")),
        ("2013-05-23", "{str_replace: {template: $a $ab, params: {$a: yes, $ab: $a}}}", json!("True $a")),
        ("2013-05-23", "{list_join: ['-', {get_attr: [v, value]}]}", json!("a-b")),
        ("2013-05-23", "{'Fn::Join': ['-', {'Fn::Split': [',', {'Fn::Base64': 'a,b'}]}]}", json!("a-b")),
        ("2013-05-23", "{'Fn::Replace': [{x: {'Fn::Select': ['1', [a, b]]}}, axa]}", json!("aba")),
        (
            "2015-04-30",
            "{repeat: {for_each: {A: [1, 2], B: [x, z]}, template: AB}}",
            json!(["1x", "1z", "2x", "2z"]),
        ),
        ("2015-04-30", "{digest: [md5, abc]}", json!("900150983cd24fb0d6963f7d28e17f72")),
        ("2015-10-15", "{str_split: [',', 'a,b', 1]}", json!("b")),
        ("2015-10-15", "{list_join: [' ', [a], [{k: [1, 2]}]]}", json!("a {\"k\": [1, 2]}")),
        ("2015-10-15", "{get_attr: [v]}", json!({"value": ["a", "b"]})),
        ("2016-04-08", "{map_merge: [{a: 1, b: 1}, {b: {get_resource: v}}]}", json!({"a": 1, "b": "id:v"})),
        ("2016-10-14", "{map_replace: [{a: x}, {keys: {a: b}, values: {x: z}}]}", json!({"b": "z"})),
        ("2016-10-14", "{if: [{not: {equals: [1, 1.0]}}, {get_resource: absent}, b]}", json!("b")),
        ("2017-02-24", "{filter: [[a], {get_attr: [v, value]}]}", json!(["b"])),
        ("2017-02-24", "{str_replace_strict: {template: ab, params: {a: null}}}", json!("b")),
        ("2017-09-01", "{str_replace_vstrict: {template: ab, params: {a: 1}}}", json!("1b")),
        ("2017-09-01", "{list_concat: [[a], null, {get_attr: [v, value]}]}", json!(["a", "a", "b"])),
        ("2017-09-01", "{list_concat_unique: [[b], [a, b]]}", json!(["b", "a"])),
        ("2017-09-01", "{contains: [b, {get_attr: [v, value]}]}", json!(true)),
        (
            "2017-09-01",
            "{repeat: {for_each: {A: [1, 2], B: [x, z]}, template: {A: B}, permutations: false}}",
            json!([{"1": "x"}, {"2": "z"}]),
        ),
        (
            "2017-09-01",
            "{make_url: {scheme: http, username: 'a@', password: b, host: '::1', port: 80, path: a b, query: {q: c d}, fragment: f}}",
            json!("http://a%40:b@[::1]:80/a%20b?q=c+d#f"),
        ),
        ("2021-04-16", "[a, {if: [false, b]}, {k: {if: [false, b]}}]", json!(["a", {}])),
    ];
    for (first, expression, want) in cases {
        assert_eq!(evaluate(first, expression), Ok(want), "{expression}");
        if let Some(before) = versions.iter().rfind(|version| **version < first) {
            refused(evaluate(before, expression), first);
        }
    }
}

#[test]
fn misused_functions_are_refused() {
    for (expression, words) in [
        ("{Ref: v}", "removed after template version 2013-05-23"),
        ("{'Fn::Select': [0, [a]]}", "removed after template version 2015-04-30"),
        ("{'Fn::GetAZs': ''}", "`Fn::GetAZs` is not supported"),
        ("{yaql: {expression: $}}", "`yaql` is not supported"),
        ("{str_replace: {template: {get_resource: v}}}", "wrong arguments"),
        ("{str_replace_strict: {template: a, params: {b: c}}}", "does not occur"),
        ("{str_replace_vstrict: {template: a, params: {a: ''}}}", "is empty"),
        ("{str_split: [',', a, 1]}", "no part at that index"),
        ("{list_join: [',', a]}", "needs a list"),
        ("{digest: [crc, a]}", "not supported"),
        ("{map_replace: [{a: 1, b: 2}, {keys: {a: b}}]}", "collides"),
        ("{make_url: {port: 0}}", "1 to 65535"),
        ("{repeat: {for_each: {A: [1], B: []}, template: A, permutations: false}}", "same length"),
        ("{get_file: absent}", "nothing is fetched"),
        ("{get_attr: [v, valeu]}", "did you mean `value`"),
        ("{resource_facade: metadata}", "only in a nested template"),
    ] {
        refused(evaluate("rocky", expression), words);
    }
}

#[test]
fn yaml_is_read_as_heat_reads_it() {
    for (text, want) in [
        ("[yes, Off, y, 'yes', !!str no, ~]", json!([true, false, "y", "yes", "no", null])),
        (
            "[0644, 0x1f, 1_000, -1.5, 1e3, 09, 1.2.3, 2020-01-01]",
            json!([420, 31, 1000, -1.5, "1e3", "09", "1.2.3", "2020-01-01"]),
        ),
        ("[&m {a: 1, b: 1}, {b: 2, <<: *m}]", json!([{"a": 1, "b": 1}, {"a": 1, "b": 2}])),
    ] {
        assert_eq!(evaluate("pike", text), Ok(want));
    }
    for text in [
        "\u{feff}heat_template_version: 2013-05-23\r\noutputs:\r\n  o:\r\n    value: |\r\n      😀\r\n",
        "{\n\t\"heat_template_version\":\t\"pike\", \"outputs\": {\"o\": {\"value\": \"\\ud83d\\ude00\\n\"}}}",
    ] {
        assert_eq!(outputs(&Source { template: text.into(), ..Source::default() }), Ok(json!({"o": "😀\n"})));
    }
}

#[test]
fn discovery_follows_the_versions() {
    let has =
        |version, name| ironlease_hot::functions(version).unwrap().iter().any(|(known, _)| *known == name);
    assert!(
        has("heat_template_version.newton", "if") && !has("2016-04-08", "if") && !has("2014-10-16", "Ref")
    );
    assert_eq!(ironlease_hot::functions("zed"), None);
    let server = ironlease_hot::resource_types().into_iter().nth_back(1).unwrap();
    assert_eq!((server.name, &server.properties["flavor"]["required"]), ("OS::Nova::Server", &json!(true)));
}
