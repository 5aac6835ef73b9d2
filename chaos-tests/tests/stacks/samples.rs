//! Every template in a folder is created and deleted: in the one that `HOT_SAMPLES` names, which may hold
//! samples from OpenStack's heat-templates and rally-openstack, or else in the examples.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use reqwest::StatusCode;
use serde_json::{Value, json};

use crate::cloud::{Cloud, HEAT, examples, plan, refusal, text, with};

fn templates_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in std::fs::read_dir(folder).with_context(|| folder.display().to_string())? {
        let path = entry?.path();
        if path.is_dir() {
            found.extend(templates_in(&path)?);
        } else if path.extension().is_some_and(|end| end == "yaml" || end == "template") {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}

/// A template as text, with its neighbours as files, and those of `known` that it has parameters for.
async fn request(cloud: &Cloud, path: &Path, known: &Value) -> Result<Value> {
    let (folder, mut files) = (path.parent().context("it is in no folder")?, json!({}));
    for file in templates_in(folder)? {
        files[file.strip_prefix(folder)?.to_string_lossy().as_ref()] = std::fs::read_to_string(&file)?.into();
    }
    let mut body = json!({"template": std::fs::read_to_string(path)?, "files": files, "parameters": {}});
    let declared = cloud.client().post(&format!("{HEAT}/validate"), body.clone()).await?;
    for name in declared["Parameters"].as_object().into_iter().flatten().map(|(name, _)| name) {
        if let Some(value) = known.get(name) {
            body["parameters"][name] = value.clone();
        }
    }
    Ok(body)
}

#[tokio::test]
async fn every_sample_is_created_and_deleted_clean() -> Result<()> {
    let folder = std::env::var_os("HOT_SAMPLES").filter(|name| !name.is_empty());
    let folder =
        folder.map_or_else(examples, |name| Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name));
    let templates = templates_in(&folder)?;
    assert!(!templates.is_empty(), "{} has no templates", folder.display());

    let mut cloud = Cloud::start(plan(3).set("stacks-unenforced-security-groups", "true")).await?;
    cloud
        .client()
        .post("/fleet/v1/keypairs", json!({"name": "key", "public_key": "ssh-ed25519 AAAA"}))
        .await?;
    cloud.first_keys = cloud.keys().await?;
    let external = json!({"name": "external", "image": "debian", "networks": ["private"]});
    let external = cloud.create_instance(external).await?;
    let network = cloud.client().get("/fleet/v1/networks/private").await?;
    let known = json!({
        "image": "debian", "flavor": "sim", "key_name": "key", "admin_pass": "Abc1234", "token": "secret",
        "net_id": network["uuid"], "subnet_id": network["subnets"][0]["uuid"], "external_server_id": external,
        "lengths": "4,5,6", "index": "1",
    });

    let keys = cloud.keys().await?;
    for path in templates {
        println!("{}", path.display());
        let body = request(&cloud, &path, &known).await?;
        cloud.create("s", body.clone()).await?;
        check(&cloud, &path, &body, &known).await?;
        cloud.delete("s").await?;
        assert_eq!(cloud.keys().await?, keys);
    }
    cloud.delete_instance(&external).await?;
    cloud.assert_nothing_is_left().await
}

/// What the stack `s` must look like, for the templates that are known by name.
async fn check(cloud: &Cloud, path: &Path, body: &Value, known: &Value) -> Result<()> {
    let resources = cloud.client().list(&format!("{HEAT}/stacks/s/resources")).await?;
    let output = async |key: &str| cloud.output("s", key).await;
    match path.file_name().and_then(|name| name.to_str()).unwrap_or_default() {
        "cluster.yaml" => {
            let token = text(&cloud.resource("s", "token").await?["attributes"]["value"])?;
            for index in 0..2 {
                assert!(cloud.user_data("s", &format!("workers/{index}/server")).await?.contains(&token));
                assert!(text(&output("addresses").await?[index])?.starts_with("10.20.0."));
            }
        }
        "hello_world.yaml" => {
            assert!(cloud.user_data("s", "server").await?.contains("echo 50000"));
            assert!(text(&output("server_networks").await?["private"][0])?.starts_with("10.0.0."));
            assert_eq!(cloud.get("s").await?["stack"]["parameters"]["admin_pass"], "******");
            for wrong in [json!({"admin_pass": "abc1234"}), json!({"db_port": "80"})] {
                let wrong = json!({"parameters": with(body["parameters"].clone(), wrong)});
                let (status, answer) = refusal(cloud.begin_create("t", with(body.clone(), wrong)).await)?;
                assert!(status == StatusCode::BAD_REQUEST && !answer.contains("abc1234"), "{answer}");
            }
        }
        "servers_in_existing_neutron_network_no_floating_ips.yaml" => {
            assert_eq!(resources.len(), 5);
            assert_eq!(cloud.resource("s", "server2").await?["attributes"]["name"], "Server2");
            let (one, two) = (output("server1_provider_ip").await?, output("server2_provider_ip").await?);
            assert!(one != two && text(&one)?.starts_with("10.0.0.") && text(&two)?.starts_with("10.0.0."));
        }
        "external_resource.yaml" => {
            let external = cloud.instance(&cloud.physical_id("s", "external_server").await?).await?;
            assert_eq!(json!(cloud.fleet("instances").await?), json!([external]));
            assert_eq!(output("server_address").await?, text(&external["addresses"][0])?);
            let unknown = cloud.begin_create("t", with(body.clone(), json!({"parameters": {}}))).await;
            assert_eq!(refusal(unknown)?.0, StatusCode::BAD_REQUEST);
        }
        "example-cloud-init.yaml" => {
            assert_eq!(resources.len(), 9);
            let mime = cloud.user_data("s", "server").await?;
            let places =
                ["one", "two", "three", "four", "five"].map(|n| mime.find(&format!("The {n} is bar")));
            assert!(places[0].is_some() && places.is_sorted(), "{mime}");
            assert_eq!(mime.matches("multipart/mixed").count(), 1, "{mime}");
        }
        "resource_group_index_lookup.yaml" => {
            let values: Vec<String> = serde_json::from_value(output("all_values").await?)?;
            assert_eq!(values.iter().map(String::len).collect::<Vec<_>>(), [4, 5, 6]);
        }
        "resource-group.yaml.template" => {
            let first = random_strings(cloud).await?;
            assert_eq!(first.iter().map(String::len).collect::<Vec<_>>(), [20, 20]);
            for (change, count, kept) in [("increase", 3, 2), ("reduce", 1, 1)] {
                let next = path.with_file_name(format!("updated-resource-group-{change}.yaml.template"));
                cloud.update("s", request(cloud, &next, known).await?, "UPDATE_COMPLETE").await?;
                let now = random_strings(cloud).await?;
                assert_eq!((now.len(), &now[..kept]), (count, &first[..kept]), "{change}");
            }
        }
        _ => assert!(resources.iter().all(|resource| resource["resource_status"] == "CREATE_COMPLETE")),
    }
    Ok(())
}

async fn random_strings(cloud: &Cloud) -> Result<Vec<String>> {
    let query = "nested_depth=1&with_detail=true&type=OS::Heat::RandomString";
    let members = cloud.client().list(&format!("{HEAT}/stacks/s/resources?{query}")).await?;
    members.iter().map(|member| text(&member["attributes"]["value"])).collect()
}
