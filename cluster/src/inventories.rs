//! Nodes' inventories, which are too large for the replica.

use ironlease_model::Node;
use ironlease_model::inspection::Inspected;
use ironlease_types::{Id, Refusal};

use crate::store::{Select, Values};
use crate::{Cluster, Error};

impl Cluster {
    pub async fn inventory(&self, node: Id<Node>) -> Result<Option<Inspected>, Error> {
        let seen = self.0.store.read(&[Select::Key(Inspected::key(node))], Values::Include).await?;
        let report = seen
            .entries
            .into_iter()
            .flatten()
            .next()
            .map(|entry| Inspected::decode(&entry.value))
            .transpose();
        Ok(report
            .map_err(|error| Refusal::conflict(format!("The stored inventory cannot be read: {error}.")))?)
    }
}
