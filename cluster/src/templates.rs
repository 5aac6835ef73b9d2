//! Stacks' templates, which are too large for the replica. They never change, so a few are cached.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use ironlease_hot::Blueprint;
use ironlease_model::Template;
use ironlease_types::{Id, Refusal};
use parking_lot::Mutex;

use crate::store::{Select, Values};
use crate::{Cluster, Error};

const CACHED: usize = 8;

pub type Compiled = (Arc<Template>, Arc<Blueprint>);

#[derive(Default)]
pub(crate) struct Cache(Mutex<VecDeque<(Id<Template>, Compiled)>>);

impl Cluster {
    /// `None` if it has been deleted, which means that its owner has moved on.
    pub async fn template(&self, id: Id<Template>) -> Result<Option<Compiled>, Error> {
        let cache = &self.0.templates.0;
        if let Some((_, compiled)) = cache.lock().iter().find(|(cached, _)| *cached == id) {
            return Ok(Some(compiled.clone()));
        }
        let seen = self.0.store.read(&[Select::Key(Template::key(id))], Values::Include).await?;
        let Some(entry) = seen.entries.into_iter().flatten().next() else { return Ok(None) };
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
