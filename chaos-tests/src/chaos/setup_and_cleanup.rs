//! Before the faults and after them: enrolling the fleet, and giving everything back.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::Method;
use ironlease_model::Kind;
use ironlease_model::upload::mark::MARK_PREFIX;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::history::{Answer, Ending};
use super::records::{Record, State};
use super::run::Run;
use super::workload::{Operation, RUNBOOK, Request};
use super::world::World;
use super::{DeployMethod, LEASE_TTL};

/// The sweep comes 30 s after the delete.
const FIRST_SWEEP_TIMEOUT: Duration = Duration::from_secs(75);

impl<W: World> Run<'_, W> {
    /// Returns the store as it is when every node is available.
    pub async fn prepare(&self) -> Result<State> {
        let (sim, url) = self.world.sim();
        let bystander = stream::iter([Ok(Bytes::from_static(b"not ours"))]).boxed();
        self.world
            .image_store()
            .put(Ending::BYSTANDER, bystander)
            .await
            .map_err(|why| anyhow!(why.detail))?;
        self.insist(Method::POST, "/fleet/v1/networks", json!({"name": "private", "cidr": "10.0.0.0/24"}))
            .await?;
        for name in ["good", "good-2"] {
            let image = json!({"name": name, "url": format!("{url}/images/{name}.iso")});
            self.insist(Method::POST, "/fleet/v1/images", image).await?;
        }
        let wait = json!({"interface": "deploy", "step": "wait", "args": {"seconds": 1}, "order": 1});
        self.insist(Method::POST, "/v1/runbooks", json!({"name": RUNBOOK, "steps": [wait]})).await?;
        for (index, name) in self.nodes.iter().enumerate() {
            let method = DeployMethod::of(self.plan, index);
            self.insist(Method::POST, "/v1/nodes", method.node(self.plan, self.world, index)).await?;
            self.insist(Method::PUT, &format!("/v1/nodes/{name}/traits/{RUNBOOK}"), Value::Null).await?;
            self.history.borrow_mut().methods.insert(name.clone(), method);
            if method.boots_by_ipxe() {
                let node = self.insist(Method::GET, &format!("/v1/nodes/{name}"), Value::Null).await?;
                let port = json!({"node_uuid": node["uuid"], "address": sim.machine(index).mac_address});
                self.insist(Method::POST, "/v1/ports", port).await?;
            }
        }
        // The simulation's agents cannot capture a disk, so stacks take their snapshots on these.
        let fakes: Vec<_> =
            (0..self.plan.machines.div_ceil(2)).map(|index| format!("fake-{index}")).collect();
        for name in &fakes {
            let node = json!({"name": name, "driver": "fake-hardware", "resource_class": "fake"});
            self.insist(Method::POST, "/v1/nodes", node).await?;
        }
        for (verb, wanted) in [("manage", "manageable"), ("provide", "available")] {
            for name in self.nodes.iter().chain(&fakes) {
                self.insist(
                    Method::PUT,
                    &format!("/v1/nodes/{name}/states/provision"),
                    json!({"target": verb}),
                )
                .await?;
            }
            if !self
                .until(|state| {
                    state.nodes().filter(|(_, node)| node.state == wanted).count()
                        == self.nodes.len() + fakes.len()
                })
                .await
            {
                bail!("the nodes did not become {wanted}, with no fault yet");
            }
        }
        self.history.borrow_mut().ending.baseline = self.state.borrow().revision;
        Ok(self.state.borrow().clone())
    }

    /// Waits for the operations to end by themselves, and then deletes all as an operator would.
    pub async fn finish(&self, baseline: &State) -> Result<()> {
        self.catch_up().await?;
        self.until(|state| state.unfinished().next().is_none()).await;
        let calm = self.state.borrow().revision;
        if !self.until(|state| state.all(Kind::Member).count() == self.plan.conductors).await {
            self.note_standstill("not every conductor is a member");
        }
        self.until(|state| self.differences(state).is_empty()).await;
        let differences = self.differences(&self.state.borrow());
        let audit = self.insist(Method::GET, "/fleet/v1/audit", Value::Null).await?;
        // Clients delete stacks' servers and nodes at will, so a missing resource is no news.
        let missing = audit["missing"].as_array().into_iter().flatten().filter(|it| it["kind"] != "resource");
        let missing = missing.map(|it| format!("{} {}", it["kind"], it["name"])).collect();

        let is_clear = |state: &State| {
            state.out_of_service().next().is_none() && state.added_since(baseline).next().is_none()
        };
        let give_up_at = self.world.now() + W::TIMEOUT;
        for round in 0.. {
            let chores = self.chores(round == 0);
            for request in chores {
                self.send(round % self.plan.conductors, request, 2 * LEASE_TTL).await;
            }
            sleep(LEASE_TTL / 2).await;
            if is_clear(&self.state.borrow()) || self.world.now() > give_up_at {
                break;
            }
        }
        let cleared = self.state.borrow().revision;
        let objects = self.swept_objects().await?;
        let machines = (0..self.plan.machines).map(|index| self.world.sim().0.machine(index));
        let with_media = machines.filter(|it| it.media.is_some() || it.config_drive.is_some());
        let with_media = with_media.map(|machine| machine.name).collect();
        self.history.borrow_mut().ending =
            Ending { baseline: baseline.revision, calm, cleared, objects, missing, with_media, differences };
        Ok(())
    }

    /// A node that is held, or has failed, makes no claim about its machine.
    fn differences(&self, state: &State) -> Vec<String> {
        let differs = |(_, node): (_, &super::records::Node)| {
            let (sim, name) = (self.world.sim().0, &node.name);
            let index = sim.index_of(name).filter(|_| !node.in_maintenance() && node.work.is_none())?;
            let (machine, is_ramdisk) =
                (sim.machine(index), DeployMethod::of(self.plan, index) == DeployMethod::Ramdisk);
            let disk = self.world.system_on_disk(index);
            let what = match (node.state, machine.media.is_some()) {
                _ if node.power.is_some_and(|power| power != machine.power) => {
                    format!("its power {}", machine.power)
                }
                ("active", false) if is_ramdisk => "an empty drive".into(),
                ("active", _) if is_ramdisk => return None,
                ("active" | "available", true) => "an image in its drive".into(),
                ("active", _) if disk != self.deployed_image(name)? => format!("{disk:?} on its disk"),
                ("available", _) if !disk.is_empty() => format!("{disk:?} on its disk"),
                _ => return None,
            };
            Some(format!("{name} is {}, with {what}", node.state))
        };
        state.nodes().filter_map(differs).collect()
    }

    /// What a node named when its latest deploy was accepted. Clients may have changed that since.
    fn deployed_image(&self, name: &str) -> Option<String> {
        let history = self.history.borrow();
        let versions =
            history.commits.iter().flat_map(|commit| commit.puts()).filter_map(|(_, record)| match record {
                Record::Node(node) if node.name == name => {
                    Some((node.work.as_ref().filter(|it| it.goal == "deploy")?.id, node))
                }
                _ => None,
            });
        let firsts = versions.reduce(|first, next| if next.0 == first.0 { first } else { next });
        firsts.map(|(_, node)| node.image.clone())
    }

    /// What the image store holds once each tombstone has had its first sweep.
    async fn swept_objects(&self) -> Result<Vec<String>> {
        let give_up_at = self.world.now() + FIRST_SWEEP_TIMEOUT;
        loop {
            let mut objects = self.world.image_store().list().await.map_err(|why| anyhow!(why.detail))?;
            objects.retain(|object| !object.name.starts_with(MARK_PREFIX));
            if objects.iter().all(|it| it.name == Ending::BYSTANDER) || self.world.now() > give_up_at {
                return Ok(objects.into_iter().map(|object| object.name).collect());
            }
            sleep(LEASE_TTL).await;
        }
    }

    fn note_standstill(&self, what: &str) {
        let detail = format!("{:?} after the last fault {what}", W::TIMEOUT);
        self.history.borrow_mut().exits.push((self.world.now(), detail));
    }

    /// Tickets get one chance to be resolved, and then their holds are released.
    fn chores(&self, resolves: bool) -> Vec<Request> {
        let state = self.state.borrow();
        let chores = state.records.values().filter_map(|(_, record)| match &**record {
            Record::Stack { name, is_busy: false } => Some((Operation::DeleteStack, name)),
            Record::Group { name, members: Some(_) } => Some((Operation::DeleteGroup, name)),
            Record::Rollout { name, is_busy: false, .. } => Some((Operation::DeleteRollout, name)),
            Record::Instance { name, stack: None, is_busy: false, .. } => {
                Some((Operation::DeleteInstance, name))
            }
            Record::Node(node) if resolves && node.automatic_holds.iter().any(Option::is_some) => None,
            Record::Node(node) if node.in_maintenance() => Some((Operation::Release, &node.name)),
            Record::Node(node)
                if node.work.is_none() && matches!(node.state, "clean failed" | "inspect failed") =>
            {
                Some((Operation::Manage, &node.name))
            }
            Record::Node(node) if node.work.is_none() && node.state == "manageable" => {
                Some((Operation::Provide, &node.name))
            }
            Record::Node(node)
                if node.state != "available" && node.work.is_none() && node.instance.is_none() =>
            {
                Some((Operation::Undeploy, &node.name))
            }
            _ => None,
        });
        let tickets = state.open_tickets().filter(|_| resolves).map(Request::resolve);
        chores.map(|(operation, name)| Request::plain(operation, name)).chain(tickets).collect()
    }

    /// Returns once the history has every revision that was made before the call.
    pub async fn catch_up(&self) -> Result<()> {
        let give_up_at = self.world.now() + W::TIMEOUT;
        for conductor in (0..self.plan.conductors).cycle() {
            let request = self.write_cell(&self.nodes[0]);
            let cell = self.last_cell.get();
            // A write that was given up may land on top of this one, before anybody has looked.
            let had_it = |_: &State| {
                let history = self.history.borrow();
                let mut recent = history.commits.iter().rev().take(1000).flat_map(|commit| commit.puts());
                recent.any(|(_, it)| matches!(it, Record::Node(node) if node.cell == cell))
            };
            if self.send(conductor, request, 2 * LEASE_TTL).await == Answer::Done && self.until(had_it).await
            {
                return Ok(());
            }
            if self.world.now() > give_up_at {
                break;
            }
            sleep(LEASE_TTL / 10).await;
        }
        self.note_standstill("no conductor takes a write");
        bail!("the cluster takes no write")
    }

    /// Whether it came to hold in time.
    async fn until(&self, holds: impl Fn(&State) -> bool) -> bool {
        let began = self.world.now();
        while !holds(&self.state.borrow()) {
            let waited = self.world.now() - began;
            if waited > W::TIMEOUT {
                return false;
            }
            sleep((waited / 5).clamp(Duration::from_millis(20), Duration::from_secs(1))).await;
        }
        true
    }

    /// Repeats a request until it is answered. A repeat may be refused because the first try landed.
    async fn insist(&self, method: Method, path: &str, body: Value) -> Result<Value> {
        let give_up_at = self.world.now() + W::TIMEOUT;
        let mut tries = 0;
        loop {
            match self.world.call(tries % self.plan.conductors, method.clone(), path, &body).await {
                Some((200..300, answer)) => return Ok(answer),
                Some((400 | 409, answer)) if tries > 0 => return Ok(answer),
                None | Some((503, _)) if self.world.now() < give_up_at => sleep(LEASE_TTL / 10).await,
                other => bail!("{method} {path} failed with no fault at work: {other:?}"),
            }
            tries += 1;
        }
    }
}
