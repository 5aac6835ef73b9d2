//! A machine or its BMC gets the bytes that were checked, and a request about images is met or refused.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, Method, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use ironlease::client::Client;
use ironlease_sim::{CommandKind, MachineFault};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;

use super::Rack;
use crate::support::*;

/// A web server on which every file has the same date.
#[derive(Clone)]
struct Mirror {
    url: String,
    files: Arc<Mutex<BTreeMap<String, File>>>,
    requests: Arc<AtomicUsize>,
}

#[derive(Clone)]
enum File {
    Content(Bytes),
    Link(&'static str),
}

async fn serve(router: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

impl Mirror {
    async fn start() -> Self {
        let files = Arc::<Mutex<BTreeMap<String, File>>>::default();
        let requests = Arc::<AtomicUsize>::default();
        let (served, counted) = (files.clone(), requests.clone());
        let answer = async move |uri: Uri| {
            counted.fetch_add(1, Ordering::Relaxed);
            match served.lock().unwrap()[uri.path()].clone() {
                File::Link(target) => Redirect::temporary(target).into_response(),
                File::Content(bytes) => {
                    ([("last-modified", "Mon, 01 Jan 2024 00:00:00 GMT")], bytes).into_response()
                }
            }
        };
        Self { url: serve(Router::new().fallback(answer)).await, files, requests }
    }

    fn requests(&self) -> usize {
        self.requests.load(Ordering::Relaxed)
    }

    /// Returns its URL.
    fn put(&self, path: &str, file: File) -> String {
        self.files.lock().unwrap().insert(path.into(), file);
        format!("{}{path}", self.url)
    }
}

/// `None` if the answer is an error, or breaks off.
async fn download(url: &str, range: Option<&str>) -> Option<Bytes> {
    let origin = reqwest::Url::parse(url).unwrap().origin().ascii_serialization();
    let mut asking = Client::new(&origin).unwrap().request(Method::GET, &url[origin.len()..]);
    if let Some(range) = range {
        asking = asking.header("range", range);
    }
    asking.send().await.ok()?.error_for_status().ok()?.bytes().await.ok()
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

impl Rack {
    async fn sample(&self, name: &str) -> Bytes {
        download(&self.stage.image(name), None).await.unwrap()
    }
}

#[tokio::test]
async fn a_link_that_moves_to_an_image_of_equal_size_and_date_writes_the_new_one() {
    let (rack, mirror) = (Rack::available(embedded().machines(1)).await, Mirror::start().await);
    for (path, name, verb) in [("/v1.img", "good1.img", "deploy"), ("/v2.img", "good2.img", "rebuild")] {
        mirror.put(path, File::Content(rack.sample(name).await));
        rack.set("/instance_info", json!({"image_source": mirror.put("/latest.img", File::Link(path))}))
            .await;
        rack.run(0, json!({"target": verb}), "active").await;
        assert_eq!(rack.system(0), name);
    }
}

#[tokio::test]
async fn an_iso_that_is_replaced_after_its_check_reaches_no_machine() {
    for (boot_interface, cache_size) in
        [("redfish-virtual-media", "1GiB"), ("redfish-virtual-media", "1KiB"), ("ipxe", "1GiB")]
    {
        let plan = embedded().machines(1).set("images-cache-size", cache_size);
        let rack =
            Rack::manageable(plan, json!({"boot_interface": boot_interface, "automated_clean": false})).await;
        let (stage, mirror) = (&rack.stage, Mirror::start().await);
        let mac = stage.sim.machine(0).mac_address.replace(':', "-");
        let port = json!({"node_uuid": rack.node(0).await["uuid"], "address": mac});
        stage.client().post("/v1/ports", port).await.unwrap();
        rack.run(0, json!({"target": "provide"}), "available").await;

        let iso = rack.sample("good.iso").await;
        let url = mirror.put("/os.iso", File::Content(iso.clone()));
        rack.set("/instance_info", json!({"boot_iso": url, "boot_iso_checksum": sha256(&iso)})).await;
        stage.sim.set_faults(0, &[MachineFault::StallsBoot]);
        rack.ask(0, json!({"target": "deploy"})).await.is(202);
        node_when(stage, 0, |node| node["step"] == "await_boot").await;
        let by_network = format!("{}/boot/macs/{mac}/boot.iso", stage.client().url());
        let given = stage.sim.machine(0).media.unwrap_or(by_network);
        if cache_size == "1KiB" {
            assert!(download(&given, None).await == Some(iso.clone()));
        }

        let mut other = iso.to_vec();
        other[90_000] ^= 1;
        mirror.put("/os.iso", File::Content(other.into()));
        let expected = (cache_size != "1KiB").then_some(iso);
        let part = download(&given, Some("bytes=90000-90009")).await;
        assert_eq!(
            part,
            expected.as_ref().map(|iso| iso.slice(90_000..90_010)),
            "{boot_interface} {cache_size}"
        );
        assert!(download(&given, None).await == expected, "{boot_interface} {cache_size}");
    }
}

#[tokio::test]
async fn a_ramdisk_that_cannot_be_fetched_fails_before_its_machine_is_touched() {
    let fields = json!({"boot_interface": "ipxe", "automated_clean": false});
    let rack = Rack::manageable(embedded().machines(1), fields).await;
    rack.run(0, json!({"target": "provide"}), "available").await;
    let [kernel, absent, ramdisk] =
        ["agent.kernel", "absent", "agent.initramfs"].map(|name| rack.stage.image(name));
    rack.set("/deploy_interface", "ramdisk").await;
    rack.set("/instance_info", json!({"kernel": kernel, "ramdisk": absent})).await;
    let hint = &rack.run(0, json!({"target": "deploy"}), "deploy failed").await["hint"];
    assert_has(hint, json!({"code": "image_not_found", "field": "instance_info.ramdisk"}));
    assert_eq!(rack.stage.sim.machine(0).boots, 0);
    rack.set("/instance_info/ramdisk", ramdisk).await;
    rack.run(0, json!({"target": "deploy"}), "active").await;
}

/// Passes requests on to the simulator, and keeps the URLs of the firmware that they name.
async fn tap(sim_url: &str) -> (String, Arc<Mutex<Vec<String>>>) {
    let (client, urls) = (Client::new(sim_url).unwrap(), Arc::<Mutex<Vec<String>>>::default());
    let seen = urls.clone();
    let pass_on = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| -> Response {
        let sent: Value = serde_json::from_slice(&body).unwrap_or_default();
        seen.lock().unwrap().extend(sent["ImageURI"].as_str().map(str::to_owned));
        let answer =
            client.request(method, &uri.to_string()).headers(headers).body(body).send().await.unwrap();
        (answer.status(), answer.headers().clone(), answer.bytes().await.unwrap()).into_response()
    };
    (serve(Router::new().fallback(pass_on)).await, urls)
}

#[tokio::test]
async fn a_bmc_gets_only_firmware_that_has_its_checksum() {
    let (stage, mirror) = (embedded().machines(1).start().await.unwrap(), Mirror::start().await);
    let (bmc, urls) = tap(&stage.sim_url).await;
    let node =
        json!({"name": stage.name(0), "driver": "redfish", "driver_info": stage.sim.driver_info(&bmc, 0)});
    stage.client().post("/v1/nodes", node).await.unwrap();
    let provision = format!("PUT /v1/nodes/{}/states/provision", stage.name(0));
    let update = async |images: Value| {
        stage.provision(0, "manage").await.unwrap();
        assert_ends_as(&stage, 0, "manageable").await;
        let step = json!({"interface": "management", "step": "update_firmware", "args": {"firmware_images": images}});
        send(stage.client(), &provision, json!({"target": "clean", "clean_steps": [step]})).await.is(202);
    };
    let url = mirror.put("/bios-2.0.bin", File::Content("firmware".into()));
    let good = json!({"url": url, "checksum": sha256(b"firmware")});

    for (bad, code) in [
        (json!({"url": url, "checksum": sha256(b"other")}), "checksum_mismatch"),
        (json!({"url": url, "checksum": "00"}), "checksum_invalid"),
        (json!({"url": url.replace("http", "tftp"), "checksum": sha256(b"firmware")}), "step_invalid"),
    ] {
        update(json!([good, bad])).await;
        assert_has(
            &assert_ends_as(&stage, 0, "clean failed").await["hint"],
            json!({"code": code, "fault": "client"}),
        );
        assert!(
            stage.sim.machine(0).commands.iter().all(|command| command.what != CommandKind::UpdateFirmware)
        );
    }

    stage.sim.set_faults(0, &[MachineFault::StallsJobs]);
    update(json!([good])).await;
    node_when(&stage, 0, |node| node["step"] == "await_job").await;
    mirror.put("/bios-2.0.bin", File::Content("replaced".into()));
    let given = urls.lock().unwrap()[0].clone();
    assert_eq!(download(&given, None).await, Some("firmware".into()));
    stage.sim.set_faults(0, &[]);
    assert_ends_as(&stage, 0, "manageable").await;
    assert_eq!(download(&given, None).await, None);
}

#[tokio::test]
async fn a_key_about_images_that_would_have_no_effect_is_refused() {
    let rack = Rack::available(embedded().machines(1)).await;
    rack.choose(0, "good.img", json!({"swap_mb": 0, "preserve_ephemeral": "False"})).await;
    for (field, value) in [
        ("/driver_info/image_http_proxy", json!(rack.stage.sim_url)),
        ("/driver_info/image_https_proxy", json!(rack.stage.sim_url)),
        ("/driver_info/image_no_proxy", json!("images.example")),
        ("/driver_info/external_http_url", json!(rack.stage.sim_url)),
        ("/driver_info/vmedia_transport_protocol", json!("NFS")),
        ("/instance_info/image_download_source", json!("htp")),
        ("/instance_info/preserve_ephemeral", json!(true)),
        ("/instance_info/swap_mb", json!(1024)),
    ] {
        let key = field.rsplit('/').next().unwrap();
        rack.set(field, value).await;
        rack.ask(0, json!({"target": "deploy"})).await.is(400).says(key);
        let validation = rack.stage.client().get(&rack.path(0, "/validate")).await.unwrap();
        assert_says(text(&validation["deploy"]["reason"]), key);
        rack.set(field, Value::Null).await;
    }

    let info = json!({"boot_iso": rack.stage.image("good.iso"), "image_checksum": sha256(b"other")});
    rack.set("/instance_info", info).await;
    let hint = &rack.run(0, json!({"target": "deploy"}), "deploy failed").await["hint"];
    assert_has(hint, json!({"code": "checksum_mismatch", "field": "instance_info.image_checksum"}));
}

#[tokio::test]
async fn a_start_deletes_no_file_that_it_did_not_make() {
    let mut stage = ironlease::local::Plan { conductors: 0, ..embedded() }.start().await.unwrap();
    let directory = stage.files.path().join("conductor-1");
    std::fs::create_dir_all(directory.join("image-cache")).unwrap();
    let files = ["image-cache/mine.iso", "admin.sock"].map(|name| directory.join(name));
    files.iter().for_each(|file| std::fs::write(file, "mine").unwrap());
    stage.add_conductor("conductor-1").await.unwrap();
    assert_eq!(files.map(|file| std::fs::read_to_string(file).unwrap()), ["mine"; 2]);
}

#[tokio::test]
async fn lookups_share_one_reading_of_an_iso() {
    // With no room in the cache, each reading shows at the server.
    let plan = embedded().machines(2).set("images-cache-size", "1KiB");
    let (rack, mirror) = (Rack::manageable(plan, Value::Null).await, Mirror::start().await);
    let (client, url) =
        (rack.stage.client(), mirror.put("/a.iso", File::Content(rack.sample("good.iso").await)));
    let mut costs = Vec::new();
    for index in 0..2 {
        client.patch(&rack.path(index, ""), add("/driver_info/deploy_iso", url.as_str())).await.unwrap();
        rack.stage.sim.set_faults(index, &[MachineFault::StallsBoot]);
        rack.ask(index, json!({"target": "provide"})).await.is(202);
        node_when(&rack.stage, index, |node| node["step"] == "await_agent").await;
        let line = format!("GET /v1/lookup?node_uuid={}", text(&rack.node(index).await["uuid"]));
        let before = mirror.requests();
        ask(client, &line).await.is(200);
        costs.push(mirror.requests() - before);
    }
    // The second boot only asks whether the ISO has changed.
    assert!(costs[1] <= 1, "{costs:?}");
}

#[tokio::test]
async fn a_hidden_image_that_cannot_be_served_is_not_named_in_the_log() {
    let (rack, mirror) =
        (Rack::available(embedded().machines(1).set("agent-idle-for", "0s")).await, Mirror::start().await);
    let url = mirror.put("/hunter2.img", File::Content(rack.sample("good.img").await));
    let mut template = super::one_server("");
    template["parameters"] = json!({"image": {"type": "string", "hidden": true}});
    template["resources"]["server"]["properties"]["image"] = json!({"get_param": "image"});
    rack.stage.sim.set_faults(0, &[MachineFault::StallsBoot]);
    let stack = json!({"stack_name": "s", "template": template, "parameters": {"image": url}});
    rack.stage.client().post("/heat/v1/p/stacks", stack).await.unwrap();
    node_when(&rack.stage, 0, |node| node["step"] == "await_agent").await;
    mirror.put("/hunter2.img", File::Link("/hunter2.img"));
    rack.stage.sim.set_faults(0, &[]);
    let log = || rack.stage.conductors[0].log();
    until("the warning", async || log().contains("cannot serve a file")).await;
    assert!(!log().contains("hunter2"), "{}", log());
}
