//! Nodes' inventories, which are too large for the replica.

use ironlease_model::Node;
use ironlease_model::inspection::Report;
use ironlease_types::{Id, Refusal};

use crate::store::{Select, Values};
use crate::{Cluster, Error};

impl Cluster {
    pub async fn inventory(&self, node: Id<Node>) -> Result<Option<Report>, Error> {
        let seen = self.0.store.read(&[Select::Key(Report::key(node))], Values::Include).await?;
        let report =
            seen.entries.into_iter().flatten().next().map(|entry| Report::decode(&entry.value)).transpose();
        Ok(report
            .map_err(|error| Refusal::conflict(format!("The stored inventory cannot be read: {error}.")))?)
    }
}
