//! What is too large for the replica: nodes' inventories, and stacks' templates.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use ironlease_hot::Blueprint;
use ironlease_model::inspection::Inspected;
use ironlease_model::{Node, Template};
use ironlease_types::{Id, Refusal};
use parking_lot::Mutex;

use crate::store::Values;
use crate::{Cluster, Error};

const CACHED: usize = 8;

pub type Compiled = (Arc<Template>, Arc<Blueprint>);

/// Templates never change, so a few are kept.
#[derive(Default)]
pub(crate) struct Cache(Mutex<VecDeque<(Id<Template>, Compiled)>>);

impl Cluster {
    pub async fn inventory(&self, node: Id<Node>) -> Result<Option<Inspected>, Error> {
        let entry = self.0.store.get(&Inspected::key(node), Values::Include).await?;
        let unreadable = |error| Refusal::conflict(format!("The stored inventory cannot be read: {error}."));
        Ok(entry.map(|entry| Inspected::decode(&entry.value)).transpose().map_err(unreadable)?)
    }

    /// `None` if it has been deleted, which means that its owner has moved on.
    pub async fn template(&self, id: Id<Template>) -> Result<Option<Compiled>, Error> {
        let cache = &self.0.templates.0;
        if let Some((_, compiled)) = cache.lock().iter().find(|(cached, _)| *cached == id) {
            return Ok(Some(compiled.clone()));
        }
        let Some(entry) = self.0.store.get(&Template::key(id), Values::Include).await? else {
            return Ok(None);
        };
        let template = Template::decode(&entry.value)
            .map_err(|error| Refusal::conflict(format!("The stored template cannot be read: {error}.")))?;
        let blueprint = template.compile()?;
        let compiled = (Arc::new(template), Arc::new(blueprint));
        let mut cache = cache.lock();
        cache.truncate(CACHED - 1);
        cache.push_front((id, compiled.clone()));
        Ok(Some(compiled))
    }

    pub async fn template_keys(&self) -> Result<BTreeSet<String>, Error> {
        let (_, entries) = self.0.store.scan(Template::PREFIX, Values::Omit).await?;
        Ok(entries.into_iter().map(|entry| entry.key).collect())
    }
}
