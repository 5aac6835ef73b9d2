//! A network service that does at once whatever it is asked.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use ironlease_drivers::action_loop::{ActionLoop, Pass, PassError, Progress, permit};
use ironlease_drivers::{DriverError, Fabric, Terms};
use ironlease_types::fabric::{
    FabricNetwork, FabricSubnet, MadePort, NetworkFacts, OrderedPort, PortOrder, Wish,
};
use ironlease_types::{Cause, Evidence};
use parking_lot::Mutex;
use uuid::Uuid;

const NETWORK: Uuid = Uuid::from_u128(1);
const SUBNET: Uuid = Uuid::from_u128(2);

/// Every name stands for its one network of tenants, a VLAN with the addresses 10.9.0.0/24.
#[derive(Default)]
pub struct Switches {
    wishes: Mutex<BTreeMap<Uuid, Wish>>,
    /// The address of each port that was ordered, by its VIF. That is its id too.
    ports: Mutex<BTreeMap<Uuid, IpAddr>>,
    unplugged: Mutex<BTreeSet<Uuid>>,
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

    /// The address of each port that was ordered, and the node that it is connected to.
    pub fn ordered(&self) -> Vec<(IpAddr, Option<Uuid>)> {
        let wishes = self.wishes.lock();
        let node_of = |port: String| wishes.values().find(|it| it.vifs.iter().any(|(id, _)| *id == port));
        self.ports
            .lock()
            .iter()
            .map(|(id, address)| (*address, node_of(id.to_string()).map(|it| it.node)))
            .collect()
    }

    /// From now on its tenants' ports lead nowhere.
    pub fn unplug_tenants_of(&self, node: Uuid) {
        self.unplugged.lock().insert(node);
    }

    /// Whether the node is cut off from the conductors. The network `isolated` leads to none.
    pub(super) fn isolates(&self, node: Uuid) -> bool {
        let is_cut = |id: &str| id.starts_with("isolated.") || self.unplugged.lock().contains(&node);
        self.wishes.lock().get(&node).is_some_and(|wish| wish.vifs.iter().any(|(id, _)| is_cut(id)))
    }

    fn require_up(&self) -> Result<(), Evidence> {
        let is_down = self.is_down.load(Ordering::Relaxed);
        if is_down { Err(Evidence::new(Cause::NetworkServiceFailed, "It is down.")) } else { Ok(()) }
    }

    async fn await_turn(&self, terms: &Terms) -> Result<(), DriverError> {
        let pass = async || -> Pass {
            self.require_up().map_err(PassError::Transient)?;
            permit(terms).await.map(|_| Progress::Done)
        };
        let mut passes = ActionLoop::unthrottled(terms).await;
        while passes.goes_on_after(pass().await).await? {}
        Ok(())
    }
}

#[async_trait]
impl Fabric for Switches {
    /// A VIF is on the network that its id names before any `.`.
    async fn fulfil(&self, wish: &Wish, terms: &Terms) -> Result<Vec<String>, DriverError> {
        self.await_turn(terms).await?;
        let mut wishes = self.wishes.lock();
        for other in wishes.values_mut() {
            other.vifs.retain(|(id, _)| wish.vifs.iter().all(|(taken, _)| taken != id));
        }
        wishes.insert(wish.node, wish.clone());
        Ok(wish.vifs.iter().filter_map(|(id, _)| id.split('.').next()).map(Into::into).collect())
    }

    async fn network(&self, _: &str, _: Option<&str>) -> Result<FabricNetwork, Evidence> {
        let subnet = FabricSubnet {
            id: SUBNET,
            name: None,
            cidr: "10.9.0.0/24".parse().unwrap_or_default(),
            gateway: Some(Ipv4Addr::new(10, 9, 0, 1).into()),
            dns_nameservers: Vec::new(),
            routes: Vec::new(),
        };
        let facts = NetworkFacts { is_switched: true, ..NetworkFacts::default() };
        Ok(FabricNetwork { id: NETWORK, owner: String::new(), facts, subnets: vec![subnet] })
    }

    async fn make_port(&self, order: &PortOrder, terms: &Terms) -> Result<OrderedPort, DriverError> {
        self.await_turn(terms).await?;
        let (network, named) =
            (self.network("", None).await?, order.addresses.first().and_then(|it| it.address));
        let mut ports = self.ports.lock();
        let mut all = (2..255).map(|last| IpAddr::from(Ipv4Addr::new(10, 9, 0, last)));
        let free =
            all.find(|it| named.is_none_or(|named| named == *it) && !ports.values().any(|own| own == it));
        let address = ports.get(&order.vif).copied().or(free);
        let address =
            address.ok_or_else(|| Evidence::new(Cause::NetworkUnusable, "The address is taken."))?;
        ports.insert(order.vif, address);
        Ok(OrderedPort { id: order.vif.to_string(), network, addresses: vec![(SUBNET, address)] })
    }

    async fn physical_networks(&self, _: &str) -> Result<Option<Vec<String>>, Evidence> {
        Ok(Some(Vec::new()))
    }

    async fn made_ports(&self, _: Uuid, owner: Option<Uuid>) -> Result<Vec<MadePort>, Evidence> {
        self.require_up()?;
        let (wishes, ports) = (self.wishes.lock(), self.ports.lock());
        let nodes = wishes.values().filter(|wish| wish.for_agent.is_some()).map(|wish| wish.node);
        let owners = nodes.chain(ports.keys().copied()).filter(|id| owner.is_none_or(|owner| owner == *id));
        Ok(owners
            .map(|id| MadePort {
                id: id.to_string(),
                owner: Some(id),
                addresses: Vec::from_iter(ports.get(&id).copied()),
            })
            .collect())
    }

    async fn ports(&self, ids: &[String]) -> Result<Vec<MadePort>, Evidence> {
        Ok(self
            .made_ports(Uuid::nil(), None)
            .await?
            .into_iter()
            .filter(|port| ids.contains(&port.id))
            .collect())
    }

    async fn delete_port(&self, id: &str) -> Result<(), Evidence> {
        self.wishes.lock().retain(|node, _| node.to_string() != id);
        self.ports.lock().retain(|vif, _| vif.to_string() != id);
        Ok(())
    }
}
