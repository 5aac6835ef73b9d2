//! A service that hands out addresses and programs the switches.

use async_trait::async_trait;
use ironlease_types::Evidence;
use ironlease_types::fabric::{FabricNetwork, MadePort, OrderedPort, PortOrder, Wish};
use uuid::Uuid;

use crate::{DriverError, Terms};

#[async_trait]
pub trait Fabric: Send + Sync {
    /// Looks at what the service has of the node, and changes what differs. Each change needs a permit.
    /// Returns the ids of the networks that the wish's VIFs are on.
    async fn fulfil(&self, wish: &Wish, terms: &Terms) -> Result<Vec<String>, DriverError>;

    /// By its name or id, among those that the project may use.
    async fn network(&self, ident: &str, project: Option<&str>) -> Result<FabricNetwork, Evidence>;

    /// Makes the port, unless it finds it made.
    async fn make_port(&self, order: &PortOrder, terms: &Terms) -> Result<OrderedPort, DriverError>;

    /// The physical networks that a VIF is on, if it is on any. `None` if the service does not know the VIF.
    async fn physical_networks(&self, vif: &str) -> Result<Option<Vec<String>>, Evidence>;

    /// For one owner, or for any.
    async fn made_ports(&self, cluster: Uuid, owner: Option<Uuid>) -> Result<Vec<MadePort>, Evidence>;

    /// Those of these that exist, whatever has become of their marks.
    async fn ports(&self, ids: &[String]) -> Result<Vec<MadePort>, Evidence>;

    async fn delete_port(&self, id: &str) -> Result<(), Evidence>;
}
