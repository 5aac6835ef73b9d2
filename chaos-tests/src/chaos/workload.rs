//! What the clients do. Each call goes to any conductor, dead or alive, and is never repeated.

use std::time::Duration;

use http::Method;
use ironlease_model::Kind;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::history::{Answer, Call};
use super::records::Record;
use super::run::Run;
use super::world::World;
use super::{DeployMethod, LEASE_TTL, conductor_name};

const LONGEST_PAUSE_MILLIS: u64 = 400;
/// The name of a runbook, and the trait that every machine has for it.
pub(super) const RUNBOOK: &str = "CUSTOM_CHAOS";
pub(super) const STACKS: &str = "/heat/v1/chaos/stacks";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::EnumCount)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Operation {
    ReadNode,
    PatchNode,
    SetImage,
    Deploy,
    Undeploy,
    Manage,
    Provide,
    Power,
    Hold,
    Release,
    ResolveTicket,
    BreakReservation,
    Evict,
    CreateInstance,
    DeleteInstance,
    CreateStack,
    UpdateStack,
    DeleteStack,
    Snapshot,
    Restore,
    DeleteSnapshot,
    CreateGroup,
    DeleteGroup,
    CreateRollout,
    SteerRollout,
    DeleteRollout,
    TakeIn,
    Report,
    ReplaceInstance,
}

/// An operation that has nothing to act on is passed over, so the rare ones weigh more than they seem to.
const MIX: [(Operation, u32); 28] = [
    (Operation::ReadNode, 40),
    (Operation::PatchNode, 30),
    (Operation::Deploy, 10),
    (Operation::Undeploy, 12),
    (Operation::Manage, 2),
    (Operation::Provide, 12),
    (Operation::Power, 8),
    (Operation::Hold, 2),
    (Operation::Release, 8),
    (Operation::ResolveTicket, 4),
    (Operation::BreakReservation, 4),
    (Operation::Evict, 1),
    (Operation::CreateInstance, 10),
    (Operation::DeleteInstance, 8),
    (Operation::CreateStack, 14),
    (Operation::UpdateStack, 6),
    (Operation::DeleteStack, 3),
    (Operation::Snapshot, 16),
    (Operation::Restore, 20),
    (Operation::DeleteSnapshot, 10),
    (Operation::CreateGroup, 5),
    (Operation::DeleteGroup, 2),
    (Operation::CreateRollout, 6),
    (Operation::SteerRollout, 3),
    (Operation::DeleteRollout, 4),
    (Operation::TakeIn, 8),
    (Operation::Report, 1),
    (Operation::ReplaceInstance, 10),
];

pub(super) struct Request {
    operation: Operation,
    subject: String,
    method: Method,
    path: String,
    body: Value,
    cell: u64,
}

impl Request {
    fn new(operation: Operation, subject: &str, method: Method, path: String, body: Value) -> Self {
        Self { operation, subject: subject.to_owned(), method, path, body, cell: 0 }
    }

    /// For the operations that need no more than a name.
    pub fn plain(operation: Operation, name: &str) -> Self {
        let provision =
            |verb| (Method::PUT, format!("/v1/nodes/{name}/states/provision"), json!({"target": verb}));
        let delete = |path| (Method::DELETE, path, Value::Null);
        let (method, path, body) = match operation {
            Operation::Deploy => provision("deploy"),
            Operation::Undeploy => provision("undeploy"),
            Operation::Manage => provision("manage"),
            Operation::Provide => provision("provide"),
            Operation::Hold => (Method::PUT, format!("/v1/nodes/{name}/maintenance"), json!({})),
            Operation::Release => delete(format!("/v1/nodes/{name}/maintenance")),
            Operation::Evict => delete(format!("/fleet/v1/conductors/{name}")),
            Operation::DeleteInstance => delete(format!("/fleet/v1/instances/{name}")),
            Operation::DeleteGroup => delete(format!("/fleet/v1/groups/{name}")),
            Operation::DeleteRollout => delete(format!("/fleet/v1/rollouts/{name}")),
            Operation::DeleteStack => delete(format!("{STACKS}/{name}")),
            Operation::Snapshot => (Method::POST, format!("{STACKS}/{name}/snapshots"), json!({})),
            _ => (Method::GET, format!("/v1/nodes/{name}"), Value::Null),
        };
        Self::new(operation, name, method, path, body)
    }

    pub fn resolve(ticket: Uuid) -> Self {
        let (path, body) = (format!("/fleet/v1/tickets/{ticket}/resolve"), json!({"inspected": true}));
        Self::new(Operation::ResolveTicket, &ticket.to_string(), Method::POST, path, body)
    }

    fn patch(operation: Operation, node: &str, field: &str, value: Value) -> Self {
        let body = json!([{"op": "add", "path": field, "value": value}]);
        Self::new(operation, node, Method::PATCH, format!("/v1/nodes/{node}"), body)
    }
}

fn pick<'a>(random: &mut StdRng, choices: &[&'a str]) -> &'a str {
    choices[random.random_range(0..choices.len())]
}

fn stack_body(name: &str, random: &mut StdRng) -> Value {
    let (mut resources, flavor) = (json!({}), pick(random, &["sim", "fake"]));
    for server in ["a", "b"].into_iter().take(random.random_range(1..=3_usize).div_ceil(2)) {
        let port = format!("{server}_port");
        let properties = json!({
            "image": "good", "flavor": flavor, "user_data": pick(random, &["", "", "x"]),
            "networks": [{"port": {"get_resource": port}}],
        });
        resources[server] = json!({"type": "OS::Nova::Server", "properties": properties});
        resources[port] = json!({"type": "OS::Neutron::Port", "properties": {"network": "private"}});
    }
    if random.random_bool(0.2) {
        let image = pick(random, &["good", "good-2"]);
        let member = json!({"type": "OS::Nova::Server", "properties": {"image": image, "flavor": "fake"}});
        resources["pool"] = json!({
            "type": "OS::Heat::ResourceGroup", "properties": {"count": 2, "resource_def": member},
            "update_policy": {"rolling_update": {"max_batch_size": 1}, "batch_create": {"max_batch_size": 1}},
        });
    }
    let template = json!({"heat_template_version": "2021-04-16", "resources": resources});
    json!({"stack_name": name, "template": template, "disable_rollback": random.random_bool(0.5)})
}

impl<W: World> Run<'_, W> {
    pub async fn be_client(&self, client: usize) {
        let mut random = self.random(client);
        while !self.is_over() {
            let Ok(&(operation, _)) = MIX.choose_weighted(&mut random, |(_, weight)| *weight) else { return };
            let Some(requests) = self.requests(operation, &mut random) else { continue };
            for request in requests {
                // Sometimes long enough to hear what a conductor says when it wakes.
                let patience = if random.random_bool(0.2) { 4 * LEASE_TTL } else { LEASE_TTL / 2 };
                self.send(random.random_range(0..self.plan.conductors), request, patience).await;
            }
            sleep(Duration::from_millis(random.random_range(1..LONGEST_PAUSE_MILLIS))).await;
        }
    }

    pub fn write_cell(&self, node: &str) -> Request {
        let cell = self.last_cell.get() + 1;
        self.last_cell.set(cell);
        Request { cell, ..Request::patch(Operation::PatchNode, node, "/extra/cell", json!(cell)) }
    }

    /// Clients know what exists, a little late, so that most calls have something to act on.
    fn requests(&self, operation: Operation, random: &mut StdRng) -> Option<Vec<Request>> {
        use Operation::*;
        let state = self.state.borrow();
        let fits = |node: &super::records::Node| match operation {
            Deploy => node.work.is_none() && node.instance.is_none() && node.state != "active",
            Undeploy => node.state != "available" && node.instance.is_none(),
            Manage => {
                matches!(node.state, "available" | "clean failed" | "inspect failed")
                    && node.instance.is_none()
            }
            Provide | TakeIn => node.state == "manageable",
            Release => node.in_maintenance(),
            BreakReservation => node.work.is_some(),
            _ => true,
        };
        let heedless = random.random_bool(0.1);
        let with_bmcs = state.nodes().filter(|(_, node)| self.nodes.contains(&node.name));
        let node = &with_bmcs.filter(|(_, node)| heedless || fits(node)).choose(random)?.1.name;
        let instance = format!("web-{}", random.random_range(0..self.plan.machines.div_ceil(4)));
        let stack = format!("app-{}", random.random_range(0..self.plan.machines.div_ceil(6)));
        let named = |kind, wanted: &str| {
            state.all(kind).find(|(_, record)| {
                matches!(record, Record::Instance { name, .. } | Record::Stack { name, .. } if name == wanted)
            })
        };
        let (has_instance, found) = (named(Kind::Instance, &instance).is_some(), named(Kind::Stack, &stack));
        let is_idle = matches!(found, Some((_, Record::Stack { is_busy: false, .. })));
        let (group, rollout) =
            (state.all(Kind::Group).next(), state.all(Kind::Rollout).find(|(_, it)| it.stack().is_none()));
        let (sim, sim_url) = self.world.sim();
        let method = DeployMethod::of(self.plan, sim.index_of(node)?);
        let (field, ending) = method.image_field();
        let spoilt = if method == DeployMethod::Ramdisk { "page" } else { "half" };
        let file = pick(random, &["good", "good", "good", "good", "good-2", "good-2", "missing", spoilt]);
        let image = format!("{sim_url}/images/{file}.{ending}");
        let request = match operation {
            ReadNode | Undeploy | Manage | Provide | Hold | Release => Request::plain(operation, node),
            PatchNode => self.write_cell(node),
            Deploy | SetImage => {
                let set_image =
                    Request::patch(SetImage, node, &format!("/instance_info/{field}"), json!(image));
                return Some(vec![set_image, Request::plain(Deploy, node)]);
            }
            Power => {
                let body = json!({"target": pick(random, &["power on", "power off", "rebooting"])});
                Request::new(operation, node, Method::PUT, format!("/v1/nodes/{node}/states/power"), body)
            }
            TakeIn => {
                let body = json!({"burn_in_secs": (method == DeployMethod::Ramdisk).then_some(0)});
                Request::new(operation, node, Method::POST, format!("/fleet/v1/nodes/{node}/intake"), body)
            }
            Report => {
                let path = format!("/fleet/v1/nodes/{node}/report");
                Request::new(operation, node, Method::POST, path, json!({"reason": "It hums."}))
            }
            ReplaceInstance => {
                let running = state.all(Kind::Instance).filter_map(|(_, record)| match record {
                    Record::Instance { name, node: Some(_), is_busy: false, .. } => Some(name),
                    _ => None,
                });
                let name = running.choose(random)?;
                Request::new(
                    operation,
                    name,
                    Method::POST,
                    format!("/fleet/v1/instances/{name}/replace"),
                    json!({}),
                )
            }
            ResolveTicket => Request::resolve(state.open_tickets().choose(random)?),
            BreakReservation => {
                let path = format!("/fleet/v1/nodes/{node}/reservation?abort={}", random.random_bool(0.2));
                Request::new(operation, node, Method::DELETE, path, Value::Null)
            }
            // Each costs a conductor its lease, so their number follows the conductors' and not the clients'.
            Evict if random.random_range(0..self.plan.clients) < 2 => {
                Request::plain(operation, &conductor_name(random.random_range(0..self.plan.conductors)))
            }
            CreateInstance if heedless || !has_instance => {
                let body = json!({"name": instance, "image": image, "resource_class": method.resource_class(), "networks": ["private"]});
                Request::new(operation, &instance, Method::POST, "/fleet/v1/instances".into(), body)
            }
            DeleteInstance if has_instance => Request::plain(operation, &instance),
            CreateGroup if group.is_none() => {
                let (class, count) = (method.resource_class(), random.random_range(2..=3));
                let body = json!({"name": "team", "count": count, "image": image, "resource_class": class, "networks": ["private"]});
                Request::new(operation, "team", Method::POST, "/fleet/v1/groups".into(), body)
            }
            DeleteGroup if group.is_some() => Request::plain(operation, "team"),
            CreateRollout if rollout.is_none() => {
                let mut body = match group {
                    Some((_, Record::Group { members: Some(1..), .. })) => {
                        json!({"group": "team", "image": image})
                    }
                    _ => {
                        json!({"nodes": {"traits": RUNBOOK}, "runbook": RUNBOOK, "include_tenants": random.random_bool(0.3)})
                    }
                };
                (body["name"], body["batch"], body["max_failures"]) = ("change".into(), 2.into(), 1.into());
                Request::new(operation, "change", Method::POST, "/fleet/v1/rollouts".into(), body)
            }
            SteerRollout if rollout.is_some() => {
                let path = format!(
                    "/fleet/v1/rollouts/change/{}",
                    pick(random, &["pause", "resume", "resume", "cancel"])
                );
                Request::new(operation, "change", Method::POST, path, json!({}))
            }
            DeleteRollout if rollout.is_some() => Request::plain(operation, "change"),
            CreateStack if heedless || found.is_none() => {
                Request::new(operation, &stack, Method::POST, STACKS.into(), stack_body(&stack, random))
            }
            UpdateStack if heedless || is_idle => Request::new(
                operation,
                &stack,
                Method::PUT,
                format!("{STACKS}/{stack}"),
                stack_body(&stack, random),
            ),
            DeleteStack if found.is_some() => Request::plain(operation, &stack),
            Snapshot if heedless || is_idle => Request::plain(operation, &stack),
            Restore | DeleteSnapshot if heedless || is_idle => {
                let owner = Some(found?.0);
                let (snapshot, _) =
                    state.all(Kind::Snapshot).filter(|(_, it)| it.stack() == owner).choose(random)?;
                let (method, last) =
                    if operation == Restore { (Method::POST, "/restore") } else { (Method::DELETE, "") };
                Request::new(
                    operation,
                    &stack,
                    method,
                    format!("{STACKS}/{stack}/snapshots/{snapshot}{last}"),
                    Value::Null,
                )
            }
            _ => return None,
        };
        Some(vec![request])
    }

    /// Records the call and its answer.
    pub async fn send(&self, conductor: usize, request: Request, patience: Duration) -> Answer {
        let Request { operation, subject, method, path, body, cell } = request;
        let began = self.world.now();
        let reply = timeout(patience, self.world.call(conductor, method, &path, &body)).await;
        let (status, body) = reply.ok().flatten().unwrap_or_default();
        let answer = match status {
            200..300 => Answer::Done,
            400..500 => Answer::Refused,
            503 if body.to_string().contains("Nothing was changed") => Answer::Refused,
            500 => Answer::Broken(body.to_string()),
            _ => Answer::Unknown,
        };
        let made = match operation {
            Operation::CreateInstance => body["uuid"].as_str(),
            Operation::CreateStack => body["stack"]["id"].as_str(),
            Operation::Snapshot => body["id"].as_str(),
            _ => None,
        };
        self.answers.set(self.answers.get() + usize::from(answer != Answer::Unknown));
        self.history.borrow_mut().calls.push(Call {
            operation,
            subject,
            conductor,
            began,
            ended: self.world.now(),
            answer: answer.clone(),
            cell: if operation == Operation::ReadNode {
                body["extra"]["cell"].as_u64().unwrap_or(0)
            } else {
                cell
            },
            made: made.and_then(|uuid| Uuid::try_parse(uuid).ok()),
            lacks_hint: body["provision_state"] == "deploy failed" && body["last_error"].is_null(),
        });
        answer
    }
}
