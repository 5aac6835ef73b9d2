//! Serial consoles, on OpenIPMI's BMC. The test is the machine at the other end of its serial port.

use std::process::Stdio;

use ironlease::client::Client;
use ironlease::local::{Plan, Stage, TIMEOUT};
use ironlease_test_backends::OpenIpmi;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use crate::secured::*;
use crate::support::*;

const CONNECTED: &str = "[Connected.]";
const STATE: &str = "/v1/nodes/n1/states/console";

/// The node `n1`.
struct Machine {
    port: TcpStream,
    bmc: OpenIpmi,
    _files: TempDir,
}

impl Machine {
    async fn start() -> Self {
        let files = TempDir::new().unwrap();
        let mut bmc = OpenIpmi::start(files.path(), None).await.unwrap();
        Self { port: bmc.serial.take().unwrap(), bmc, _files: files }
    }

    /// Manageable, and ready for an inspection by an agent that never calls.
    async fn enrolled(stage: &Stage, owner: Option<&str>) -> Self {
        let (machine, client) = (Self::start().await, stage.client());
        let mut info = machine.bmc.driver_info();
        for file in ["deploy_kernel", "deploy_ramdisk"] {
            info.insert(file.into(), stage.image("good.iso").into());
        }
        let node = json!({"name": "n1", "driver": "ipmi", "driver_info": info, "owner": owner});
        let uuid = client.post("/v1/nodes", node).await.unwrap()["uuid"].take();
        client.post("/v1/ports", json!({"node_uuid": uuid, "address": "02:00:00:00:00:01"})).await.unwrap();
        provision(client, "manage").await;
        when(client, |node| node["operation"].is_null()).await;
        machine
    }

    async fn says(&mut self, text: &str) {
        self.port.write_all(text.as_bytes()).await.unwrap();
    }

    /// Says it over and over until the operation has ended, since nothing shows when the recording begins.
    async fn repeats(&mut self, client: &Client, text: &str) -> Value {
        let has_ended = async || {
            self.says(text).await;
            client.get("/fleet/v1/nodes/n1").await.unwrap()["operation"].is_null()
        };
        until("the operation to end", has_ended).await;
        client.get("/fleet/v1/nodes/n1").await.unwrap()
    }
}

async fn provision(client: &Client, verb: &str) {
    client.put("/v1/nodes/n1/states/provision", json!({"target": verb})).await.unwrap();
}

async fn when(client: &Client, holds: impl Fn(&Value) -> bool) -> Value {
    until("the node to change", async || holds(&client.get("/fleet/v1/nodes/n1").await.unwrap())).await;
    client.get("/fleet/v1/nodes/n1").await.unwrap()
}

/// All that comes up to the end of `words`.
async fn hear(stream: &mut (impl AsyncRead + Unpin), words: &str) -> String {
    let mut heard = Vec::new();
    while !heard.ends_with(words.as_bytes()) {
        match timeout(TIMEOUT, stream.read_u8()).await {
            Ok(Ok(byte)) => heard.push(byte),
            ended => {
                panic!("expected {words:?}, and got {ended:?} after {:?}", String::from_utf8_lossy(&heard))
            }
        }
    }
    String::from_utf8(heard).unwrap()
}

/// `ironlease node console n1`.
struct Viewer {
    keyboard: ChildStdin,
    screen: ChildStdout,
    notices: ChildStderr,
    process: Child,
}

impl Viewer {
    fn start(url: &str, arguments: &[&str]) -> Self {
        let mut command = Command::new(PROGRAM);
        command.env_clear().args(["node", "console", "n1", "--url", url]).args(arguments).kill_on_drop(true);
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (keyboard, screen) = (process.stdin.take().unwrap(), process.stdout.take().unwrap());
        Self { keyboard, screen, notices: process.stderr.take().unwrap(), process }
    }

    async fn connected(url: &str, arguments: &[&str]) -> Self {
        let mut viewer = Self::start(url, arguments);
        hear(&mut viewer.notices, CONNECTED).await;
        viewer
    }

    /// Each side gets exactly what the other has sent.
    async fn talks_to(&mut self, machine: &mut Machine, text: &str) {
        self.keyboard.write_all(text.as_bytes()).await.unwrap();
        assert_eq!(hear(&mut machine.port, text).await, text);
        machine.says(text).await;
        assert_eq!(hear(&mut self.screen, text).await, text);
    }

    async fn ends_with(mut self, words: &str) {
        hear(&mut self.notices, words).await;
        assert!(!self.process.wait().await.unwrap().success());
    }
}

/// What Nova does for an address, both when a user asks for a console and when its proxy checks the port.
async fn address_for_nova(client: &Client) -> String {
    for enabled in [false, true] {
        send(client, &format!("PUT {STATE}"), json!({"enabled": enabled})).await.is(202);
        assert_eq!(client.get(STATE).await.unwrap()["console_enabled"], enabled);
    }
    let info = client.get(STATE).await.unwrap()["console_info"].take();
    assert_eq!(info["type"], "socat");
    text(&info["url"]).strip_prefix("tcp://").unwrap().to_owned()
}

fn silent_boots(plan: Plan) -> Plan {
    plan.set("timeouts-agent-boot", "4s")
}

#[tokio::test]
async fn the_command_line_carries_every_byte_both_ways_and_the_newest_viewer_has_the_console() {
    let stage = on_etcd(2).start().await.unwrap();
    let mut machine = Machine::enrolled(&stage, None).await;
    let mut first = Viewer::connected(stage.client().url(), &[]).await;
    first.talks_to(&mut machine, "a").await;

    let mut second = Viewer::connected(stage.conductors[1].client().url(), &[]).await;
    first.ends_with("Somebody else has opened the console.").await;
    second.talks_to(&mut machine, "b").await;
    let pasted: String = (0..1500).map(|number| format!("{number}\u{3}é\r")).collect();
    second.talks_to(&mut machine, &pasted).await;
}

#[tokio::test]
async fn a_viewer_goes_on_at_another_conductor_when_its_own_is_killed() {
    let mut stage = on_etcd(2).start().await.unwrap();
    let mut machine = Machine::enrolled(&stage, None).await;
    let other = stage.conductors[1].client().url().to_owned();
    let mut viewer = Viewer::connected(stage.client().url(), &["--other-urls", &other]).await;
    viewer.talks_to(&mut machine, "before").await;

    stage.take_conductor("conductor-1").unwrap().signal(Signal::SIGKILL).unwrap();
    hear(&mut viewer.notices, CONNECTED).await;
    viewer.talks_to(&mut machine, "after").await;
}

#[tokio::test]
async fn a_viewer_that_comes_back_finds_its_own_machine_and_ousts_nobody() {
    let mut stage = on_etcd(3).start().await.unwrap();
    let mut machine = Machine::enrolled(&stage, None).await;
    let urls = Vec::from_iter(stage.conductors.iter().map(|it| it.client().url().to_owned()));
    let mut viewer = Viewer::connected(&urls[0], &["--other-urls", &urls[1..].join(",")]).await;
    stage.client().patch("/v1/nodes/n1", add("/name", "former")).await.unwrap();
    create_fake(stage.client(), "n1").await;
    stage.take_conductor("conductor-1").unwrap().signal(Signal::SIGKILL).unwrap();
    hear(&mut viewer.notices, CONNECTED).await;
    viewer.talks_to(&mut machine, "the same").await;

    stage.client().delete("/v1/nodes/n1").await.unwrap();
    stage.client().patch("/v1/nodes/former", add("/name", "n1")).await.unwrap();
    let frozen = stage.take_conductor("conductor-2").unwrap();
    frozen.signal(Signal::SIGSTOP).unwrap();
    let mut newer = Viewer::connected(&urls[2], &[]).await;
    frozen.signal(Signal::SIGKILL).unwrap();
    viewer.ends_with("Somebody else has opened the console.").await;
    newer.talks_to(&mut machine, "still here").await;
}

#[tokio::test]
async fn nova_gets_one_port_from_every_conductor_and_only_for_that_tenant() {
    let mut stage = on_etcd(1).start().await.unwrap();
    stage.plan.flags.insert("serial-address".into(), "127.0.0.2".into());
    stage.add_conductor("conductor-2").await.unwrap();
    let (mut machine, client) = (Machine::enrolled(&stage, None).await, stage.client());
    let give_to = async |instance: u128| {
        let patch =
            json!([{"op": "replace", "path": "/instance_uuid", "value": uuid::Uuid::from_u128(instance)}]);
        client.patch("/v1/nodes/n1", patch).await.unwrap()
    };
    give_to(1).await;
    assert_eq!(client.get(STATE).await.unwrap(), json!({"console_enabled": false, "console_info": null}));

    let address = address_for_nova(client).await;
    let checked = address_for_nova(stage.conductors[1].client()).await;
    assert_eq!(checked, address.replace("127.0.0.1", "127.0.0.2"));
    let mut proxy = TcpStream::connect(&address).await.unwrap();
    hear(&mut proxy, CONNECTED).await;
    proxy.write_all(b"root\r").await.unwrap();
    assert_eq!(hear(&mut machine.port, "\r").await, "root\r");
    machine.says("# ").await;
    hear(&mut proxy, "# ").await;

    client.patch("/v1/nodes/n1", json!([{"op": "remove", "path": "/instance_uuid"}])).await.unwrap();
    give_to(2).await;
    hear(&mut proxy, "The node's tenant has changed.").await;
    hear(&mut TcpStream::connect(&address).await.unwrap(), "The node's tenant has changed.").await;

    let mut proxy = TcpStream::connect(address_for_nova(client).await).await.unwrap();
    hear(&mut proxy, CONNECTED).await;
    client.put(STATE, json!({"enabled": false})).await.unwrap();
    hear(&mut proxy, "The console has been turned off.").await;
}

#[tokio::test]
async fn a_member_has_the_console_while_the_node_is_its_projects_and_never_an_agents() {
    let tenants = Tenants::start(embedded()).await;
    let (stage, admin) = (&tenants.stage, tenants.stage.client());
    let mut machine = Machine::enrolled(stage, Some("blue")).await;
    for (client, status) in [(&tenants.red, 404), (&tenants.blue_reader, 403), (&tenants.reader, 403)] {
        ask(client, "GET /fleet/v1/nodes/n1/console").await.is(status);
        send(client, &format!("PUT {STATE}"), json!({"enabled": true})).await.is(status);
    }
    let token = new_token(stage.plan.flags["auth-tokens-file"].as_ref(), "tenant", "member blue").await;
    let tenant = anonymous(stage).with_token(&token);
    until("the new token", async || tenant.get("/v1/nodes").await.is_ok()).await;
    let mut viewer = Viewer::connected(admin.url(), &["--token", &token]).await;
    viewer.talks_to(&mut machine, "mine").await;

    provision(admin, "inspect").await;
    hear(&mut viewer.notices, "whose output only an admin sees").await;
    viewer.keyboard.write_all(b"interrupts the boot").await.unwrap();
    machine.says("the agent's token").await;
    when(admin, |node| node["step"] == "await_inventory" || node["step"] == "await_agent").await;
    provision(admin, "abort").await;
    hear(&mut viewer.notices, "The keyboard is yours again.").await;
    until("the connection", async || machine.bmc.console_is_taken().await.unwrap()).await;
    viewer.talks_to(&mut machine, "mine again").await;

    admin.patch("/v1/nodes/n1", add("/lessee", "red")).await.unwrap();
    admin.patch("/v1/nodes/n1", add("/instance_uuid", uuid::Uuid::max().to_string())).await.unwrap();
    viewer.ends_with("an instance that is not this project's").await;

    tenants.red.put(STATE, json!({"enabled": true})).await.unwrap();
    let mut port = TcpStream::connect(address_for_nova(admin).await).await.unwrap();
    hear(&mut port, CONNECTED).await;
    admin.patch("/v1/nodes/n1", add("/lessee", "green")).await.unwrap();
    hear(&mut port, "The node's tenant has changed.").await;
}

#[tokio::test]
async fn a_failed_boots_node_has_the_end_of_the_console_without_secrets() {
    let stage = silent_boots(embedded()).start().await.unwrap();
    let mut machine = Machine::enrolled(&stage, None).await;
    provision(stage.client(), "inspect").await;
    let output = format!("ipa-agent-token={} quiet\r\n\x1b[31mKernel panic\r\n", "5e".repeat(20));
    let node = machine.repeats(stage.client(), &output).await;
    assert_eq!(node["hint"]["code"], "agent_silent");
    assert_says(text(&node["console_output"]), "ipa-agent-token=****** quiet\nKernel panic\n");
    assert!(!node.to_string().contains("5e5e5e"), "{node}");
}

#[tokio::test]
async fn a_ticket_has_it_for_an_admin_and_for_nobody_else() {
    let plan = silent_boots(embedded()).set("quarantine-suspect-for", "10s");
    let tenants = Tenants::start(plan.set("timeouts-power", "6s")).await;
    let admin = tenants.stage.client();
    let mut machine = Machine::enrolled(&tenants.stage, None).await;
    admin.patch("/v1/nodes/n1", add("/lessee", "red")).await.unwrap();
    let mut events = follow(admin).await;
    provision(admin, "provide").await;
    let has_ticket = async || {
        machine.says("Kernel panic\r\n").await;
        !admin.list("/fleet/v1/tickets").await.unwrap().is_empty()
    };
    until("a ticket", has_ticket).await;
    let ticket = admin.list("/fleet/v1/tickets").await.unwrap().remove(0);
    assert_says(text(&ticket["evidence"]["logs"]["console"]), "Kernel panic\n");

    let own = format!("tickets/{}", text(&ticket["uuid"]));
    for client in [&tenants.red, &tenants.reader] {
        for path in ["tickets", &own, "nodes", "nodes/n1", "nodes/n1/events", "hints"] {
            let shown = ask(client, &format!("GET /fleet/v1/{path}")).await.says("agent_silent").text;
            assert!(!shown.contains("panic"), "{path}: {shown}");
        }
    }
    assert!(!read_until(&mut events, "ticket.opened").await.contains("panic"));
}

#[tokio::test]
async fn the_node_has_it_too_if_somebody_watches_at_another_conductor() {
    let stage = silent_boots(on_etcd(2)).start().await.unwrap();
    let mut machine = Machine::enrolled(&stage, None).await;
    let owner = stage.client().get("/fleet/v1/nodes/n1").await.unwrap()["owner"].take();
    let other = stage.conductors.iter().find(|conductor| owner != conductor.name).unwrap().client();
    let mut viewer = Viewer::connected(other.url(), &[]).await;
    provision(other, "inspect").await;
    let node = machine.repeats(other, "Kernel panic\r\n").await;
    assert_says(text(&node["console_output"]), "Kernel panic\n");
    hear(&mut viewer.screen, "Kernel panic").await;
}

#[tokio::test]
async fn a_successor_takes_the_recording_from_a_killed_owner() {
    let mut stage = silent_boots(on_etcd(2)).set("lease-ttl", "2s").start().await.unwrap();
    let mut machine = Machine::enrolled(&stage, None).await;
    provision(stage.client(), "inspect").await;
    let owner = when(stage.client(), |node| node["provision_state"] == "inspect wait").await["owner"].take();
    until("the recording", async || machine.bmc.console_is_taken().await.unwrap()).await;
    stage.take_conductor(text(&owner)).unwrap().signal(Signal::SIGKILL).unwrap();
    let node = machine.repeats(stage.client(), "Kernel panic\r\n").await;
    assert_says(text(&node["console_output"]), "Kernel panic\n");
    until("the recording's end", async || !machine.bmc.console_is_taken().await.unwrap()).await;
}

#[tokio::test]
async fn a_redfish_node_is_told_how_to_get_a_console_and_then_has_its_bmcs() {
    let (stage, mut machine) = (embedded().start().await.unwrap(), Machine::start().await);
    let (client, mut info) = (stage.client(), stage.sim.driver_info(&stage.sim_url, 0));
    info.insert("ipmi_port".into(), machine.bmc.port.into());
    client.post("/v1/nodes", json!({"name": "n1", "driver": "redfish", "driver_info": info})).await.unwrap();
    Viewer::start(client.url(), &[]).ends_with("set the node's console_interface to ipmitool-socat").await;

    client.patch("/v1/nodes/n1", add("/console_interface", "ipmitool-socat")).await.unwrap();
    ask(client, "GET /fleet/v1/nodes/n1/console").await.is(400).says("WebSocket");
    Viewer::connected(client.url(), &[]).await.talks_to(&mut machine, "hello").await;

    client.patch("/v1/nodes/n1", add("/driver_info/ipmi_password", "hunter2")).await.unwrap();
    Viewer::start(client.url(), &[]).ends_with("The BMC refused the node's login").await;
}
