use std::time::Duration;

use ironlease_chaos_tests::simulation::{Reply, Scenario, Schedule, Simulation};
use ironlease_sim::MachineFault;
use serde_json::{Value, json};

pub const MINUTE: Duration = Duration::from_mins(1);
pub const YEAR_SECS: i64 = 365 * 24 * 60 * 60;

/// Each simulated second of a wait costs a look at the BMC, a renewal for each conductor and their
/// pollers' ticks. So machines here are quick, and are not waited for long.
pub fn quick(seed: u64, machines: usize) -> Scenario {
    let (mut scenario, secs) = (Scenario::new(seed, machines), Duration::from_secs);
    (scenario.sim.power_delay, scenario.sim.boot_delay) = (secs(1) / 5, secs(2));
    (scenario.timeouts.bmc_retry, scenario.timeouts.power, scenario.timeouts.boot) =
        (secs(3), secs(3), secs(6));
    scenario
}

/// Where a mishap can strike.
#[derive(Clone, Copy, Debug)]
pub enum Point {
    Commit,
    Effect,
}

impl Point {
    pub fn of(self, world: &Simulation) -> &Schedule {
        match self {
            Self::Commit => &world.store.commits,
            Self::Effect => &world.effects,
        }
    }

    pub fn require_many(self, count: usize) {
        assert!(
            count > if let Self::Commit = self { 30 } else { 10 },
            "the story had only {count} of {self:?}"
        );
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

pub async fn hold_kinds(world: &Simulation, index: usize) -> Vec<String> {
    let holds = world.node(index).await["holds"].take();
    holds.as_array().into_iter().flatten().map(|hold| text(&hold["kind"]).to_owned()).collect()
}

pub async fn open_tickets(world: &Simulation) -> Vec<Value> {
    world.list("/fleet/v1/tickets?state=open").await
}

pub async fn resolve(world: &Simulation, ticket: &Value, body: Value) -> Reply {
    world.post(&format!("/fleet/v1/tickets/{}/resolve", text(&ticket["uuid"])), body).await
}

/// Breaks a machine, fails an instance on it, and returns its ticket.
pub async fn ticket_for(world: &Simulation, index: usize, fault: MachineFault) -> Value {
    world.sim.set_faults(index, &[fault]);
    let (status, problem) = world.launch("doomed", "good.iso", &[index]).await;
    assert_eq!(status, 502, "{problem}");
    world.delete("/fleet/v1/instances/doomed?wait=true").await;
    let path = format!("/fleet/v1/tickets?state=open&node={}", world.name(index));
    world.wait_for("its ticket", async || world.list(&path).await.pop()).await
}

pub async fn until_all_are_free(world: &Simulation) {
    let is_free = |node: &Value| {
        node["provision_state"] == "available"
            && node["holds"] == json!([])
            && node["cooling_off_until"].is_null()
    };
    world
        .wait_until("every node to be free", async || world.list("/fleet/v1/nodes").await.iter().all(is_free))
        .await;
}

/// Quick machines and two conductors, with an agent.
pub fn with_agent(machines: usize) -> Scenario {
    let mut scenario = Scenario { conductors: 2, ..quick(1, machines) }.with_agent();
    (scenario.timeouts.boot, scenario.timeouts.agent_boot) = (MINUTE / 3, MINUTE / 3);
    scenario.image_limits.retry_for = Duration::ZERO;
    scenario
}

/// Asks for an instance of one of the simulator's images, with further `fields`, and waits.
pub async fn launch_with(world: &Simulation, name: &str, image: &str, mut fields: Value) -> Reply {
    (fields["name"], fields["image"]) = (name.into(), world.image(image).into());
    world.post("/fleet/v1/instances?wait=true", fields).await
}

/// Every ticket so far that names a node.
pub async fn host_tickets(world: &Simulation) -> Vec<Value> {
    world.list("/fleet/v1/tickets").await.into_iter().filter(|ticket| !ticket["node"].is_null()).collect()
}

pub async fn first_ticket(world: &Simulation) -> Value {
    world.wait_for("a ticket", async || open_tickets(world).await.pop()).await
}

pub async fn set(world: &Simulation, index: usize, path: &str, value: Value) -> Reply {
    world
        .patch(
            &format!("/v1/nodes/{}", world.name(index)),
            json!([{"op": "add", "path": path, "value": value}]),
        )
        .await
}
