//! A service that hands out addresses and programs the switches.

use async_trait::async_trait;
use ironlease_types::Evidence;
use ironlease_types::fabric::{MadePort, Wish};
use uuid::Uuid;

use crate::{DriverError, Terms};

#[async_trait]
pub trait Fabric: Send + Sync {
    /// Looks at what the service has of the node, and changes what differs. Each change needs a permit.
    async fn fulfil(&self, wish: &Wish, terms: &Terms) -> Result<(), DriverError>;

    /// The physical networks that a VIF is on, if it is on any. `None` if the service does not know the VIF.
    async fn physical_networks(&self, vif: &str) -> Result<Option<Vec<String>>, Evidence>;

    async fn made_ports(&self, cluster: Uuid) -> Result<Vec<MadePort>, Evidence>;

    async fn delete_port(&self, id: &str) -> Result<(), Evidence>;
}
