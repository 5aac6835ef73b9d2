use anyhow::{Context, Result};
use ironlease::client::Client;
use ironlease::local::{Plan, Stage, wait_for};
use ironlease_sim::MachineFault::{self, StallsMedia};
use nix::sys::signal::Signal;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_ironlease-under-test");

/// Failures are quick. That cannot fail a sound machine, since one more look follows every deadline.
pub fn plan(machines: usize) -> Plan {
    Plan::on_etcd(PROGRAM, 3)
        .machines(machines)
        .set("timeouts-bmc-retry", "200ms")
        .set("timeouts-image-retry", "200ms")
        .set("timeouts-power", "1s")
        .set("timeouts-boot", "1s")
        .set("polls-interval", "0s")
}

pub async fn enrolled(plan: Plan) -> Result<Stage> {
    let stage = plan.start().await?;
    stage.enrol().await?;
    Ok(stage)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

/// Takes the conductors in turn.
pub fn client(stage: &Stage, turn: usize) -> &Client {
    stage.conductors[turn % stage.conductors.len()].client()
}

/// The status and body, whether or not it is a success.
pub async fn answer(request: RequestBuilder) -> Result<(u16, Value)> {
    let response = request.send().await?;
    Ok((response.status().as_u16(), response.json().await.unwrap_or_default()))
}

/// Asks for an instance and waits. Unless `request` names an image, it is a good one.
pub async fn launch(stage: &Stage, turn: usize, name: &str, mut request: Value) -> Result<(u16, Value)> {
    request["name"] = name.into();
    if request["image"].is_null() {
        request["image"] = stage.image("good.iso").into();
    }
    answer(client(stage, turn).request(Method::POST, "/fleet/v1/instances?wait=true").json(&request)).await
}

pub async fn resolve(stage: &Stage, ticket: &Value) -> Result<(u16, Value)> {
    let path = format!("/fleet/v1/tickets/{}/resolve", text(&ticket["uuid"]));
    answer(client(stage, 1).request(Method::POST, &path).json(&json!({"note": "mended"}))).await
}

pub async fn tickets(stage: &Stage, query: &str) -> Result<Vec<Value>> {
    stage.client().list(&format!("/fleet/v1/tickets?{query}")).await
}

/// As `/fleet/v1` shows it.
pub async fn node(stage: &Stage, index: usize) -> Result<Value> {
    stage.client().get(&format!("/fleet/v1/nodes/{}", stage.name(index))).await
}

/// Waits until the value at a JSON pointer is `wanted`, and returns the node.
pub async fn until_node(stage: &Stage, index: usize, pointer: &str, wanted: Value) -> Result<Value> {
    let matches = |node: &Value| node.pointer(pointer) == Some(&wanted);
    let what = format!("{pointer} of node {index} to be {wanted}");
    wait_for(&what, async || Ok(Some(node(stage, index).await?).filter(matches))).await
}

pub async fn in_maintenance(stage: &Stage) -> Result<Vec<Value>> {
    stage.client().list("/v1/nodes?maintenance=true").await
}

pub async fn until_all_are_free(stage: &Stage) -> Result<()> {
    let is_free = |node: &Value| node["provision_state"] == "available" && node["holds"] == json!([]);
    wait_for("every node to be free", async || Ok(stage.nodes().await?.iter().all(is_free).then_some(())))
        .await
}

pub async fn edit_node(stage: &Stage, index: usize, path: &str, value: Value) -> Result<()> {
    let patch = json!([{"op": "add", "path": path, "value": value}]);
    stage.client().patch(&format!("/v1/nodes/{}", stage.name(index)), patch).await.map(drop)
}

pub fn break_all(stage: &Stage, faults: &[MachineFault]) {
    (0..stage.sim.machine_count()).for_each(|index| stage.sim.set_faults(index, faults));
}

/// The placer chooses at random. So every machine is made to stall at its image, and this waits for
/// the next one that an instance reaches. The test then says what is wrong with it.
pub async fn next_stalled(stage: &Stage) -> Result<usize> {
    let is_stalled = |&index: &usize| {
        let machine = stage.sim.machine(index);
        machine.faults == [StallsMedia] && !machine.commands.is_empty()
    };
    wait_for("a machine to be chosen", async || Ok((0..stage.sim.machine_count()).find(is_stalled))).await
}

/// SIGKILL. Returns once the lease has run out, so that the others have taken over.
pub async fn kill(stage: &mut Stage, name: &str) -> Result<()> {
    let mut conductor = stage.take_conductor(name)?;
    conductor.signal(Signal::SIGKILL)?;
    conductor.exited().await?;
    let is_gone = async || {
        let members = stage.client().list("/fleet/v1/conductors").await.context("no survivor answers")?;
        Ok(members.iter().all(|member| member["name"] != name).then_some(()))
    };
    wait_for("the lease to run out", is_gone).await
}
