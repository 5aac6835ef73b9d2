//! A network service that does at once whatever a node wishes.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use ironlease_drivers::action_loop::{ActionLoop, Pass, PassError, Progress, permit};
use ironlease_drivers::{DriverError, Fabric, Terms};
use ironlease_types::fabric::{MadePort, Wish};
use ironlease_types::{Cause, Evidence};
use parking_lot::Mutex;
use uuid::Uuid;

#[derive(Default)]
pub struct Switches {
    wishes: Mutex<BTreeMap<Uuid, Wish>>,
    pub is_down: AtomicBool,
}

impl Switches {
    /// What is connected: an agent's network by its purpose, or a VIF by its id.
    pub fn connected(&self) -> Vec<String> {
        let of = |wish: &Wish| {
            let agents = wish.for_agent.iter().map(|ports| ports.purpose.to_string());
            Vec::from_iter(agents.chain(wish.vifs.iter().map(|(id, _)| id.clone())))
        };
        self.wishes.lock().values().flat_map(of).collect()
    }

    async fn pass(&self, wish: &Wish, terms: &Terms) -> Pass {
        if self.is_down.load(Ordering::Relaxed) {
            return Err(PassError::transient(Cause::NetworkServiceFailed, "It is down."));
        }
        permit(terms).await?;
        self.wishes.lock().insert(wish.node, wish.clone());
        Ok(Progress::Done)
    }
}

#[async_trait]
impl Fabric for Switches {
    async fn fulfil(&self, wish: &Wish, terms: &Terms) -> Result<(), DriverError> {
        let mut passes = ActionLoop::unthrottled(terms).await;
        while passes.goes_on_after(self.pass(wish, terms).await).await? {}
        Ok(())
    }

    async fn physical_networks(&self, _: &str) -> Result<Option<Vec<String>>, Evidence> {
        Ok(Some(Vec::new()))
    }

    async fn made_ports(&self, _: Uuid) -> Result<Vec<MadePort>, Evidence> {
        let port = |wish: &Wish| MadePort { id: wish.node.to_string(), node: Some(wish.node) };
        Ok(self.wishes.lock().values().filter(|wish| wish.for_agent.is_some()).map(port).collect())
    }

    async fn delete_port(&self, id: &str) -> Result<(), Evidence> {
        self.wishes.lock().retain(|node, _| node.to_string() != id);
        Ok(())
    }
}
