//! `ironlease enroll` and `ironlease export`.

use ironlease::local::Stage;
use serde_json::{Value, json};

use super::{assert_same, contents, ironlease, write};
use crate::support::*;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/rosters");

async fn with_examples(files: &[&str]) -> Stage {
    let stage = embedded().start().await.unwrap();
    for file in files {
        write(&stage, file, std::fs::read(format!("{EXAMPLES}/{file}")).unwrap());
    }
    stage
}

async fn counts(stage: &Stage, line: &str) -> Value {
    ironlease(stage, &format!("enroll --json {line}")).await.exits(0).json()["counts"].take()
}

#[tokio::test]
async fn the_examples_enrol_once_and_then_change_nothing() {
    let files = ["racks.csv", "racks.yaml", "baremetal-create.json"];
    let stage = with_examples(&files).await;
    let client = stage.client();
    let blades = json!({"chassis": {"created": 1}, "node": {"created": 2}, "port": {"created": 3}, "portgroup": {"created": 1}});
    assert_eq!(counts(&stage, "--dry-run baremetal-create.json").await, blades);
    assert!(contents(client, &[]).await.is_empty());
    assert_eq!(counts(&stage, "baremetal-create.json").await, blades);
    assert_eq!(counts(&stage, "racks.csv").await, json!({"node": {"created": 3}, "port": {"created": 4}}));

    let node = client.get("/v1/nodes/r2-n01").await.unwrap();
    let driver_info =
        json!({"redfish_address": "192.0.2.21", "redfish_username": "root", "redfish_password": "******"});
    assert_has(&node, json!({"driver": "redfish", "provision_state": "enroll", "driver_info": driver_info}));
    assert_has(
        &node,
        json!({"properties": {"rack": "r2", "memory_mb": 524_288, "ordered_memory_mb": 524_288}, "traits": ["CUSTOM_GPU", "CUSTOM_SSD"]}),
    );
    assert_eq!(client.list("/v1/portgroups/blade-1-bond/ports").await.unwrap().len(), 2);
    assert!(client.get("/v1/nodes/blade-1").await.unwrap()["chassis_uuid"].is_string());

    // The YAML finds nothing to change, so its `0123` is the CSV's password, and no number.
    let before = contents(client, &[]).await;
    for file in files {
        assert_eq!(
            ironlease(&stage, &format!("enroll --json {file}")).await.exits(0).json()["changes"],
            json!([])
        );
    }
    assert_same(&before, &contents(client, &[]).await);

    write(&stage, "edit.csv", "name,password,rack,mac\nr2-n01,123,,52:54:00:02:00:09\n");
    assert_says(
        &ironlease(&stage, "enroll edit.csv").await.exits(0).out,
        "node r2-n01: updated driver_info\n",
    );
    assert_eq!(client.get("/v1/nodes/r2-n01").await.unwrap()["properties"]["rack"], "r2");
    assert_eq!(client.list("/v1/nodes/r2-n01/ports").await.unwrap().len(), 2);
}

#[tokio::test]
async fn tables_read_the_same_however_they_were_saved() {
    let stage = with_examples(&["racks.csv"]).await;
    counts(&stage, "racks.csv").await;
    let plain = std::fs::read_to_string(format!("{EXAMPLES}/racks.csv")).unwrap();
    let utf16: Vec<_> =
        format!("\u{feff}{}", plain.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let worded = plain
        .replacen("name,bmc_address,username", "Host name,BMC IP,User", 1)
        .replace("262144", "2.62144E+05");
    for saved in [
        format!(
            "\u{feff}sep=;\r\nRacks, hall 2\r\n\r\n{};;;\r\n",
            plain.replace(',', ";").replace('\n', "\r\n")
        )
        .into_bytes(),
        plain.replace(',', ", ").replace('\n', ",\r").into_bytes(),
        worded.replace("52:54:00:02:00:01", "5254.0002.0001").into_bytes(),
        utf16,
    ] {
        write(&stage, "saved.CSV", saved);
        assert_eq!(
            counts(&stage, "saved.CSV").await,
            json!({"node": {"unchanged": 3}, "port": {"unchanged": 4}})
        );
    }
}

#[tokio::test]
async fn every_faulty_row_is_named_and_nothing_is_enrolled() {
    let stage = with_examples(&["racks.csv"]).await;
    counts(&stage, "racks.csv").await;
    let rows = [
        ("good,10.0.0.1,root,hunter2,52:54:00:00:00:01,,,", ""),
        ("good,10.0.0.2,root,hunter2,,,,", "name: 'good' is also in row 2"),
        ("", ""),
        ("a,10.0.0.1,root,hunter2,,,,", "BMC: row 2 has the same BMC"),
        ("b,https://192.0.2.11/,root,hunter2,,,,", "BMC: the node r1-n01 has the same BMC"),
        ("c,10.0.0.3,root,hunter2,52-54-00-00-00-01,,,", "MAC: the port 52:54:00:00:00:01 is also in row 2"),
        ("d,10.0.0.4,root,hunter2,52:54:00:01:00:03,,,", "MAC: this port belongs to the node r1-n02"),
        ("e,10.0.0.5,root,hunter2,52:54,,,", "MAC: '52:54' is not a MAC address"),
        ("f,10.0.0.6,root,hunter2,,gpu,,", "Traits: The trait 'gpu' is invalid"),
        ("g,10.0.0.7,root,hunter2,,,\"1,024\",", "CPUs: '1,024' is not a whole number"),
        ("h,10.0.0.8,root,hunter2,,,,ilo", "Driver: 'ilo' is not a valid driver"),
        ("i j,10.0.0.9,root,hunter2,,,,", "name: The node name 'i j' is invalid"),
        ("k,ftp://x,root,hunter2,,,,", "BMC: there is no driver for its scheme"),
        ("Total,,,,,,64,", "bmc_address: driver_info.redfish_address is missing"),
        (",10.0.0.10,root,hunter2,,,,", "name: the node has no name"),
        ("l,10.0.0.11,root,hunter2,,,,,more", "9: the header has no name"),
        ("m,#REF!,root,hunter2,,,,", "BMC: the cell holds the spreadsheet's error"),
    ];
    let lines: Vec<_> = rows.iter().map(|(line, _)| *line).collect();
    write(&stage, "bad.csv", format!("name,BMC,user,password,MAC,Traits,CPUs,Driver\n{}", lines.join("\n")));
    let before = contents(stage.client(), &[]).await;
    let ran = ironlease(&stage, "enroll bad.csv").await.exits(3);
    let faulty: Vec<_> = rows.iter().zip(2..).filter(|((_, problem), _)| !problem.is_empty()).collect();
    for ((_, problem), row) in &faulty {
        assert_says(&ran.err, &format!("bad.csv: row {row}, column {problem}"));
    }
    assert_says(&ran.err, &format!("has {} problems; nothing was changed", faulty.len()));
    assert!(!ran.err.contains("hunter2"));
    assert_same(&before, &contents(stage.client(), &[]).await);

    for (file, text, code, words) in [
        (
            "a.csv",
            &b"name,pasword\nn,x"[..],
            3,
            "row 1, column pasword: no such column; did you mean password?",
        ),
        (
            "a.csv",
            b"name,description\nn,\"open\no,x",
            3,
            "row 2, column description: a quote is never closed",
        ),
        ("a.csv", b"n1,10.0.0.1", 1, "no row names the columns"),
        ("a.csv", b"name\nM\xfcller", 1, "not UTF-8"),
        (
            "a.yaml",
            b"- name: n\n  driver: fake-hardware\n- name: o\n  cpus: many",
            3,
            "line 3 (node 2), column cpus",
        ),
        ("a.json", b"[{\"name\": \"n\",\n\"name\": \"o\"}]", 1, "line 2"),
        (
            "a.csv",
            b"name,driver,owner,parent_node\np,fake-hardware,a,\nc,fake-hardware,b,p",
            3,
            "row 3, column parent_node",
        ),
        ("a.xlsx", b"PK", 1, "--format"),
    ] {
        write(&stage, file, text);
        assert_says(&ironlease(&stage, &format!("enroll {file}")).await.exits(code).err, words);
    }
}

#[tokio::test]
async fn an_export_enrols_the_same_fleet_and_keeps_secrets_and_formulas_harmless() {
    let stage = with_examples(&["racks.csv", "baremetal-create.json"]).await;
    let awkward = json!([
        {
            "name": "odd", "bmc_address": "10.0.0.1", "username": "@root", "password": "hunter2", "verify_ca": false,
            "description": "=HYPERLINK(\"http://x\"),\n'yes' \u{2028}", "owner": "'+1", "lessee": " e\u{301} ", "shard": "0x10",
            "properties": {"rack": 7, "row": "no", "cpus": "8", "root_device": {"serial": "1.50"}},
            "extra": {"<<": [[], {}, null, 1.5], "": "-", "#N/A": "\u{7f}\u{1f600}"}, "automated_clean": false, "deploy_interface": "direct",
        },
        {"name": "dpu", "driver": "fake-hardware", "parent_node": "odd", "owner": "'+1", "description": "-2+3"},
    ]);
    write(&stage, "awkward.json", awkward.to_string());
    for file in ["racks.csv", "baremetal-create.json", "awkward.json"] {
        counts(&stage, file).await;
    }
    let as_json = ironlease(&stage, "export --format json").await.exits(0).json();
    assert_eq!(as_json["nodes"].as_array().unwrap().len(), 7);
    for format in ["csv", "yaml", "json"] {
        let file = format!("export.{format}");
        ironlease(&stage, &format!("export {file}")).await.exits(0);
        let exported = std::fs::read_to_string(stage.files.path().join(&file)).unwrap();
        assert!(!exported.contains("hunter2") && !exported.contains("change-me"), "{exported}");
        if format == "csv" {
            assert_says(&exported, ",52:54:00:01:00:01 52:54:00:01:00:02,");
            assert_says(&exported, ",'@root,");
            assert_says(&exported, ",'-2+3,");
            assert!(
                ![",=", ",\"=", ",+", ",-", ",@"].iter().any(|start| exported.contains(start)),
                "{exported}"
            );
        }
        assert_eq!(
            ironlease(&stage, &format!("enroll --json {file}")).await.exits(0).json()["changes"],
            json!([])
        );

        let copy = embedded().start().await.unwrap();
        write(&copy, &file, exported);
        // A table has no place for chassis.
        write(&copy, "chassis.json", json!({"chassis": as_json["chassis"]}).to_string());
        counts(&copy, "chassis.json").await;
        assert_says(
            &ironlease(&copy, &format!("enroll {file}")).await.exits(0).out,
            "node odd: driver_info.redfish_password is masked",
        );
        let mut expected = as_json.clone();
        for info in expected["nodes"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .filter_map(|node| node.get_mut("driver_info"))
        {
            info.as_object_mut().unwrap().retain(|_, value| value != "******");
        }
        assert_eq!(ironlease(&copy, "export --json").await.exits(0).json(), expected, "{format}");
    }
    // The masks left the real passwords alone.
    assert_eq!(counts(&stage, "awkward.json").await, json!({"node": {"unchanged": 2}}));
}

#[tokio::test]
async fn more_rows_than_a_request_and_more_ports_than_a_transaction_hold_are_enrolled() {
    let stage = on_etcd(1).start().await.unwrap();
    let macs = |node: usize| {
        (0..if node == 0 { 100 } else { 1 }).map(move |port| format!("5254{node:04x}{port:04x}"))
    };
    let rows = (0..1100)
        .map(|node| format!("n{node},bmc-{node}.example,{}\n", macs(node).collect::<Vec<_>>().join(" ")));
    write(&stage, "many.csv", format!("name,bmc,mac\n{}", rows.collect::<String>()));
    assert_eq!(
        counts(&stage, "many.csv").await,
        json!({"node": {"created": 1100}, "port": {"created": 1199}})
    );
    assert_eq!(
        counts(&stage, "many.csv").await,
        json!({"node": {"unchanged": 1100}, "port": {"unchanged": 1199}})
    );
}
