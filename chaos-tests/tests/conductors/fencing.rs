//! A conductor freezes, loses its nodes in one of four ways, and is harmless when it wakes.

use std::collections::BTreeMap;

use ironlease::local::{LocalConductor, Plan, Stage};
use ironlease_chaos_tests::link::Link;
use ironlease_cluster::store::Entry;
use ironlease_sim::MachineFault;
use ironlease_types::hardware::Power;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;

async fn set_power(stage: &Stage, index: usize, target: &str) {
    let path = format!("/v1/nodes/{}/states/power", stage.name(index));
    stage.client().put(&path, json!({"target": target})).await.unwrap();
}

/// A frozen conductor, and the nodes that it had reserved.
struct Frozen {
    stage: Stage,
    sleeper: LocalConductor,
    held: Vec<usize>,
    commands_sent: usize,
    /// Set if it is to wake with no news of what has happened.
    cut_link: Option<Link>,
}

impl Frozen {
    /// It holds a deploy at each of the stalls.
    async fn in_mid_deploy(lease_ttl: &str) -> Self {
        let (frozen, _) = Self::after(lease_ttl, STALLS.len(), stall_deploys).await;
        assert!(frozen.commands_sent >= STALLS.len());
        frozen
    }

    /// It waits for a BMC to come back, to power its machine on. It will wake cut off from etcd, so
    /// that no news stops it, and only the want of a permit can.
    async fn about_to_power_on(lease_ttl: &str) -> Self {
        let (frozen, link) = Self::after(lease_ttl, 1, async |stage: &Stage, held: &[usize]| {
            stage.sim.set_faults(held[0], &[MachineFault::Dead]);
            set_power(stage, held[0], "power on").await;
            node_when(stage, held[0], |node| node["reservation"].is_string()).await;
            let requests = stage.sim.machine(held[0]).requests;
            until("a retry", async || stage.sim.machine(held[0]).requests > requests).await;
        })
        .await;
        link.cut();
        Self { cut_link: Some(link), ..frozen }
    }

    async fn after(lease_ttl: &str, nodes: usize, begin: impl AsyncFnOnce(&Stage, &[usize])) -> (Self, Link) {
        let plan = on_etcd(0).machines(8).set("lease-ttl", lease_ttl).set("polls-interval", "400ms");
        let (mut stage, mut links) = (plan.start().await.unwrap(), BTreeMap::new());
        for name in ["conductor-1", "conductor-2"] {
            let link = Link::to(&stage.etcd.as_ref().unwrap().endpoints()[0]).await.unwrap();
            stage.plan.flags.insert("etcd".into(), link.url.clone());
            stage.add_conductor(name).await.unwrap();
            links.insert(name, link);
        }
        stage.enrol().await.unwrap();
        // It owns four at least. Some stay idle, so that it has something to poll when it wakes.
        let (name, owned) = busiest(&stage).await;
        let held = owned[..nodes].to_vec();
        begin(&stage, &held).await;
        let sleeper = stage.take_conductor(&name).unwrap();
        sleeper.signal(Signal::SIGSTOP).unwrap();
        let mut frozen = Self { stage, sleeper, held, commands_sent: 0, cut_link: None };
        frozen.commands_sent = frozen.sleepers_commands();
        (frozen, links.remove(&*name).unwrap())
    }

    fn sleepers_commands(&self) -> usize {
        let commands = self.held.iter().flat_map(|&index| self.stage.sim.machine(index).commands);
        commands.filter(|command| command.sender.contains(&self.sleeper.name)).count()
    }

    async fn break_reservations(&self, query: &str) {
        for &index in &self.held {
            let node = node_when(&self.stage, index, |_| true).await;
            assert_eq!(node["reservation"], self.sleeper.name);
            let line = format!("DELETE /fleet/v1/nodes/{}/reservation{query}", self.stage.name(index));
            ask(self.stage.client(), &line).await.is(204);
        }
    }

    async fn deploy_and_undeploy_elsewhere(&self) {
        for &index in &self.held {
            node_when(&self.stage, index, |node| node["reservation"] == self.stage.conductors[0].name).await;
        }
        finish_deploys(&self.stage, &self.held).await;
        self.undeploy().await;
    }

    async fn power_on_and_off_elsewhere(&self) {
        let (stage, index) = (&self.stage, self.held[0]);
        node_when(stage, index, |node| node["reservation"] == stage.conductors[0].name).await;
        stage.sim.set_faults(index, &[]);
        node_when(stage, index, |node| node["power_state"] == "power on" && node["holds"] == json!([])).await;
        set_power(stage, index, "power off").await;
        assert_eq!(assert_ends_as(stage, index, "available").await["power_state"], "power off");
    }

    async fn undeploy(&self) {
        for &index in &self.held {
            self.stage.provision(index, "undeploy").await.unwrap();
            assert_ends_as(&self.stage, index, "available").await;
        }
    }

    /// Records, reservations and events alike.
    async fn stored_about_held_nodes(&self) -> Vec<Entry> {
        let (nodes, (_, mut entries)) = (self.stage.nodes().await.unwrap(), etcd_contents(&self.stage).await);
        entries
            .retain(|entry| self.held.iter().any(|&index| entry.key.contains(text(&nodes[index]["uuid"]))));
        assert!(entries.len() > self.held.len());
        entries
    }

    /// Every machine is now off and empty, so each of the sleeper's steps would have something to do.
    async fn wakes_harmless(mut self) {
        let stored = self.stored_about_held_nodes().await;
        self.sleeper.signal(Signal::SIGCONT).unwrap();
        if let Some(link) = &self.cut_link {
            after_polls(self.sleeper.client(), 10).await;
            link.mend();
        }
        until("the sleeper to be a member", async || members(self.stage.client()).await.len() == 2).await;
        until("it to be ready", async || self.sleeper.client().get("/readyz").await.is_ok()).await;
        after_polls(self.sleeper.client(), 8).await;

        assert_eq!(self.stored_about_held_nodes().await, stored);
        assert_eq!(self.sleepers_commands(), self.commands_sent);
        for machine in self.held.iter().map(|&index| self.stage.sim.machine(index)) {
            assert_eq!((machine.power, &machine.media), (Power::Off, &None), "{machine:?}");
        }

        // With the other gone, only the sleeper can do this.
        let other = std::mem::replace(&mut self.stage.conductors[0], self.sleeper);
        other.signal(Signal::SIGTERM).unwrap();
        self.stage.deploy(self.held[0], "good.iso").await.unwrap();
        assert_ends_as(&self.stage, self.held[0], "active").await;
    }
}

#[tokio::test]
async fn an_owner_frozen_past_its_lease_wakes_harmless_and_rejoins() {
    let frozen = Frozen::in_mid_deploy("5s").await;
    frozen.deploy_and_undeploy_elsewhere().await;
    assert_eq!(members(frozen.stage.client()).await.len(), 1);
    frozen.wakes_harmless().await;
}

#[tokio::test]
async fn breaking_a_reservation_frees_its_node_and_the_holder_wakes_harmless() {
    let frozen = Frozen::in_mid_deploy(ENDLESS_TTL).await;
    frozen.break_reservations("").await;
    frozen.deploy_and_undeploy_elsewhere().await;
    assert_eq!(members(frozen.stage.client()).await.len(), 2);
    frozen.wakes_harmless().await;
}

#[tokio::test]
async fn an_owner_frozen_past_its_lease_is_harmless_even_if_it_wakes_cut_off_from_etcd() {
    let frozen = Frozen::about_to_power_on("5s").await;
    frozen.power_on_and_off_elsewhere().await;
    frozen.wakes_harmless().await;
}

#[tokio::test]
async fn the_holder_of_a_broken_reservation_is_harmless_even_if_it_wakes_cut_off_from_etcd() {
    let frozen = Frozen::about_to_power_on(ENDLESS_TTL).await;
    frozen.break_reservations("").await;
    frozen.power_on_and_off_elsewhere().await;
    frozen.wakes_harmless().await;
}

#[tokio::test]
async fn an_eviction_frees_all_of_a_conductors_nodes_and_it_wakes_harmless() {
    let frozen = Frozen::in_mid_deploy(ENDLESS_TTL).await;
    let evict = format!("DELETE /fleet/v1/conductors/{}", frozen.sleeper.name);
    ask(frozen.stage.client(), &evict).await.is(204);
    ask(frozen.stage.client(), &evict).await.is(404);
    frozen.deploy_and_undeploy_elsewhere().await;
    frozen.wakes_harmless().await;
}

#[tokio::test]
async fn an_abort_fails_a_frozen_holders_deploy_and_blames_no_host() {
    let frozen = Frozen::in_mid_deploy(ENDLESS_TTL).await;
    frozen.break_reservations("?abort=true").await;
    for &index in &frozen.held {
        node_when(&frozen.stage, index, |node| node["reservation"] != frozen.sleeper.name).await;
        frozen.stage.sim.set_faults(index, &[]);
        let node = assert_ends_as(&frozen.stage, index, "deploy failed").await;
        assert_has(&node["hint"], json!({"fault": "service", "code": "aborted"}));
        assert_eq!(node["holds"], json!([]));
    }
    frozen.undeploy().await;
    frozen.wakes_harmless().await;
}

on_both_stores!(a_patch_cannot_touch_a_reservation, a_lone_conductor_resumes_its_own_broken_reservation);

async fn a_patch_cannot_touch_a_reservation(plan: Plan) {
    let stage = enrolled(plan.machines(1)).await;
    let refuses_patches = async |holder: Option<&str>| {
        for operation in [
            json!({"op": "add", "path": "/reservation", "value": "nobody"}),
            json!({"op": "replace", "path": "/reservation", "value": null}),
            json!({"op": "remove", "path": "/reservation"}),
        ] {
            let answer = send(stage.client(), "PATCH /v1/nodes/sim-0000", json!([operation])).await;
            answer.is(400).says("Cannot patch /reservation").says("DELETE /fleet/v1/nodes/{id}/reservation");
            assert_eq!(stage.client().get("/v1/nodes/sim-0000").await.unwrap()["reservation"], json!(holder));
        }
    };
    refuses_patches(None).await;
    stall_deploys(&stage, &[0]).await;
    refuses_patches(Some("conductor-1")).await;
    finish_deploys(&stage, &[0]).await;
}

async fn a_lone_conductor_resumes_its_own_broken_reservation(plan: Plan) {
    let stage = enrolled(plan.machines(1)).await;
    let line = "DELETE /fleet/v1/nodes/sim-0000/reservation";
    ask(stage.client(), line).await.is(204);
    stall_deploys(&stage, &[0]).await;
    ask(stage.client(), line).await.is(204);
    finish_deploys(&stage, &[0]).await;
    assert_eq!(metric(stage.client(), "ironlease_takeovers_total").await, 1.0);
}
