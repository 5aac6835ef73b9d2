//! What the tests share. Everything here panics on failure, which makes the conductors show their logs.

use ironlease::client::Client;
use ironlease::local::{LocalConductor, Plan, Stage, wait_for};
pub use ironlease_chaos_tests::etcd_store;
use ironlease_cluster::store::{Entry, Revision, Store, Values};
use ironlease_sim::{CommandKind, MachineFault};
use reqwest::RequestBuilder;
use reqwest::header::HeaderMap;
use serde_json::{Value, json};
use tokio::process::Command;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_ironlease-under-test");
/// Far longer than a test waits, so whatever happens under it did not wait for the lease to expire.
pub const ENDLESS_TTL: &str = "10m";
pub const POLLS: &str = "ironlease_power_polls_total";
/// Each stall, and the step at which it holds a deploy.
pub const STALLS: [(MachineFault, &str); 3] = [
    (MachineFault::StallsPowerOn, "power_on"),
    (MachineFault::StallsMedia, "insert_media"),
    (MachineFault::StallsBoot, "await_boot"),
];

pub fn embedded() -> Plan {
    Plan::embedded(PROGRAM)
}

pub fn on_etcd(conductors: usize) -> Plan {
    Plan::on_etcd(PROGRAM, conductors)
}

/// Started, with an available node for each machine.
pub async fn enrolled(plan: Plan) -> Stage {
    let stage = plan.start().await.unwrap();
    stage.enrol().await.unwrap();
    stage
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    wait_for(what, async || Ok(holds().await.then_some(()))).await.unwrap();
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

/// One field of each item.
pub fn column(items: &[Value], field: &str) -> Value {
    items.iter().map(|item| item[field].clone()).collect()
}

/// Asserts that `actual` has the fields of `expected`, and maybe others.
#[track_caller]
pub fn assert_has(actual: &Value, expected: Value) {
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(actual.get(field), Some(value), "{field} of {actual}");
    }
}

#[track_caller]
pub fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "expected {words:?} in: {text}");
}

/// Any answer, successful or not.
#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, text: response.text().await.unwrap() }
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap()
    }

    /// The object that Ironic wraps in `error_message`.
    pub fn error(&self) -> Value {
        serde_json::from_str(text(&self.json()["error_message"])).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert_says(&self.text, words);
        self
    }
}

/// `line` is a method and a path, such as `GET /v1/nodes`. A null `body` is not sent.
pub fn request(client: &Client, line: &str, body: Value) -> RequestBuilder {
    let (method, path) = line.split_once(' ').unwrap();
    let request = client.request(method.parse().unwrap(), path);
    if body.is_null() { request } else { request.json(&body) }
}

pub async fn send(client: &Client, line: &str, body: Value) -> Answer {
    Answer::to(request(client, line, body)).await
}

pub async fn ask(client: &Client, line: &str) -> Answer {
    send(client, line, Value::Null).await
}

/// A patch of one operation.
pub fn add(path: &str, value: impl Into<Value>) -> Value {
    json!([{"op": "add", "path": path, "value": value.into()}])
}

pub async fn create_fake(client: &Client, name: &str) -> Value {
    client.post("/v1/nodes", json!({"name": name, "driver": "fake-hardware"})).await.unwrap()
}

/// As `/fleet/v1` shows it, once `holds`.
pub async fn node_when(stage: &Stage, index: usize, holds: impl Fn(&Value) -> bool) -> Value {
    let (path, mut node) = (format!("/fleet/v1/nodes/{}", stage.name(index)), Value::Null);
    let waited = wait_for("a node to change", async || {
        node = stage.client().get(&path).await?;
        Ok(holds(&node).then_some(()))
    });
    waited.await.unwrap_or_else(|error| panic!("{error:#}; it is {node}"));
    node
}

pub async fn assert_ends_as(stage: &Stage, index: usize, state: &str) -> Value {
    let node = node_when(stage, index, |node| node["operation"].is_null()).await;
    assert_has(&node, json!({"provision_state": state, "reservation": null}));
    node
}

/// Starts deploys, each with the next of [`STALLS`], and returns once they have sent all that they can.
pub async fn stall_deploys(stage: &Stage, indexes: &[usize]) {
    for (&index, (fault, step)) in indexes.iter().zip(STALLS.into_iter().cycle()) {
        stage.sim.set_faults(index, &[fault]);
        stage.deploy(index, "good.iso").await.unwrap();
        node_when(stage, index, |node| node["step"] == step).await;
        let last =
            if fault == MachineFault::StallsMedia { CommandKind::InsertMedia } else { CommandKind::PowerOn };
        let has_arrived =
            async || stage.sim.machine(index).commands.iter().any(|command| command.what == last);
        until("the stalled command", has_arrived).await;
    }
}

/// Clears the stalls, and sees every deploy succeed with one boot.
pub async fn finish_deploys(stage: &Stage, indexes: &[usize]) {
    indexes.iter().for_each(|&index| stage.sim.set_faults(index, &[]));
    for &index in indexes {
        assert_has(&assert_ends_as(stage, index, "active").await, json!({"hint": null, "holds": []}));
        let machine = stage.sim.machine(index);
        let power_ons = machine.commands.iter().filter(|command| command.what == CommandKind::PowerOn);
        assert_eq!((machine.boots, power_ons.count()), (1, 1), "{machine:?}");
        assert_eq!(machine.booted_image, Some(stage.image("good.iso")));
    }
}

/// The conductor that owns the most nodes, and those nodes.
pub async fn busiest(stage: &Stage) -> (String, Vec<usize>) {
    let nodes = stage.nodes().await.unwrap();
    let owned =
        |name: &str| (0..nodes.len()).filter(|&index| nodes[index]["owner"] == name).collect::<Vec<_>>();
    let shares = stage.conductors.iter().map(|conductor| (conductor.name.clone(), owned(&conductor.name)));
    shares.max_by_key(|(_, nodes)| nodes.len()).unwrap()
}

pub async fn members(client: &Client) -> Vec<String> {
    let members = client.list("/fleet/v1/conductors").await.unwrap();
    members.iter().map(|member| text(&member["name"]).to_owned()).collect()
}

pub async fn metric(client: &Client, series: &str) -> f64 {
    ironlease::local::metric(client, series).await.unwrap()
}

/// Lets time pass by the conductor's own work, for a test that shows that nothing else happens.
pub async fn after_polls(client: &Client, count: u32) {
    let enough = metric(client, POLLS).await + f64::from(count);
    until("more polls", async || metric(client, POLLS).await >= enough).await;
}

/// What a conductor that must not start says as it ends.
pub async fn refusal_of(command: Command) -> String {
    let mut conductor = LocalConductor::spawn("refused", command).unwrap();
    assert_eq!(conductor.exited().await.unwrap().code(), Some(1));
    conductor.log()
}

/// etcd's revision, and all that the cluster keeps there.
pub async fn etcd_contents(stage: &Stage) -> (Revision, Vec<Entry>) {
    etcd_store(stage).scan("", Values::Include).await.unwrap()
}
