//! An image store that is used only while it is the cluster's own.
//!
//! Invariant: the mark is looked for before each call, and again before a change or an absence is reported.
//! A new mark is written before it is recorded, and the former one is deleted only afterwards.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use ironlease_cluster::{Cluster, Error};
use ironlease_drivers::objects::{Chunks, ImageStore, Listed, Uploaded};
use ironlease_model::upload::mark::{Standing, Survey};
use ironlease_model::{Fleet, Identity, Key, Origin, StoreMark};
use ironlease_types::{Cause, Evidence, Refusal};
use tokio::time::{Instant, sleep, timeout};

const REMEDY: &str = "Mount or name the right one, or run `ironlease adopt-image-store`.";
/// A store that does not answer delays a start for no longer.
const START_TIMEOUT: Duration = Duration::from_secs(5);
/// Enough for a conductor that has just marked its store to become a member.
const JOINING_TIME: Duration = Duration::from_secs(2);
/// An upload can take hours, so it is not given up for a short outage at its end.
const MARKING_TIMEOUT: Duration = Duration::from_mins(2);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub struct OwnStore {
    pub store: Arc<dyn ImageStore>,
    pub location: String,
    pub cluster: Cluster,
}

/// Why the store cannot be used.
enum Unfit {
    Foreign(String),
    /// It or the cluster's records cannot be reached.
    Unknown(Evidence),
}

impl From<Evidence> for Unfit {
    fn from(evidence: Evidence) -> Self {
        Self::Unknown(evidence)
    }
}

impl From<Error> for Unfit {
    fn from(error: Error) -> Self {
        let detail = format!("The record of the image store's mark is out of reach: {error}.");
        Self::Unknown(Evidence::new(Cause::ImageStoreFailed, detail))
    }
}

impl From<Unfit> for Evidence {
    fn from(unfit: Unfit) -> Self {
        match unfit {
            Unfit::Foreign(why) => Self::new(Cause::ImageStoreFailed, format!("{why} {REMEDY}")),
            Unfit::Unknown(evidence) => evidence,
        }
    }
}

fn recorded(fleet: &Fleet) -> Option<StoreMark> {
    fleet.get(StoreMark::ID).cloned()
}

impl OwnStore {
    /// Checks the store as the conductor `name` starts, once the cluster has an identity. With a foreign
    /// store a conductor would fail its share of all snapshots, so it may run only if it is alone.
    pub async fn admit(&self, name: &str) -> Result<(), String> {
        self.cluster.watch_all(|fleet| fleet.get(Identity::ID).map(drop)).await;
        let check = async || {
            let silent = Evidence::new(Cause::ImageStoreFailed, "The image store does not answer.");
            timeout(START_TIMEOUT, self.confirm()).await.unwrap_or(Err(silent.into())).map(drop)
        };
        let mut checked = check().await;
        if matches!(checked, Err(Unfit::Foreign(_))) {
            sleep(JOINING_TIME).await;
            checked = check().await;
        }
        if let (Err(Unfit::Foreign(why)), Some(mark)) = (&checked, self.cluster.peek(recorded)) {
            let other =
                |fleet: &Fleet| fleet.live_members().map(|it| &it.name).find(|it| *it != name).cloned();
            if let Some(other) = self.cluster.peek(other) {
                return Err(format!(
                    "{why} Every conductor needs the same one, and {other} is running. {REMEDY}"
                ));
            }
            if self.cluster.peek(|fleet| mark.is_given_up_for(fleet, &self.location)) {
                checked = self.mark(Some(&mark), mark.generation + 1, None).await;
            }
        }
        if let Err(unfit) = checked {
            tracing::error!(error = %Evidence::from(unfit), "snapshots cannot be made, restored or deleted for now");
        }
        Ok(())
    }

    /// Returns the recorded mark once the store is seen to have it.
    async fn confirm(&self) -> Result<StoreMark, Unfit> {
        // The names of the cluster's objects begin with its id.
        let key = Key::of(Identity::ID);
        if self.cluster.peek(|fleet| fleet.unreadable_record(key).is_some()) {
            let detail = format!("The record {key} cannot be read. Put its value back, or restore a backup.");
            return Err(Evidence::new(Cause::ImageStoreFailed, detail).into());
        }
        let mut expected = self.cluster.peek(recorded);
        loop {
            if let Some(mark) = &expected
                && self.has(&mark.name).await?
            {
                return Ok(mark.clone());
            }
            if self.cluster.read(recorded).await? == expected {
                self.adopt(expected.as_ref()).await?;
            }
            expected = self.cluster.peek(recorded);
        }
    }

    /// Marks a store that lacks `expected` if it is the cluster's all the same.
    async fn adopt(&self, expected: Option<&StoreMark>) -> Result<(), Unfit> {
        let names: BTreeSet<_> = self.store.list().await?.into_iter().map(|object| object.name).collect();
        let survey = |fleet: &Fleet| {
            fleet
                .get(Identity::ID)
                .ok_or(Error::Refused(Refusal::conflict("no conductor has joined yet")))?;
            let is_unchanged = fleet.get(StoreMark::ID) == expected;
            Ok::<_, Error>(is_unchanged.then(|| Survey::of(fleet, &self.location, &names)))
        };
        let Some(Survey { standing, next_generation, .. }) = self.cluster.read(survey).await?? else {
            return Ok(());
        };
        match standing {
            Standing::Marked => Err(self.unsteady()),
            Standing::Foreign(why) => Err(Unfit::Foreign(why)),
            Standing::Adoptable { witness } => {
                self.mark(expected, next_generation, witness.as_deref()).await?;
                tracing::info!(location = self.location, "adopted the image store");
                self.delete_former_marks(&names).await;
                Ok(())
            }
        }
    }

    /// Follows a change, so that no copy from before it passes for the store.
    async fn renew(&self) -> Result<(), Unfit> {
        let former = self.confirm().await?;
        self.mark(Some(&former), former.generation + 1, Some(&former.name)).await?;
        // Another conductor may have been first, and in another copy of the store.
        self.confirm().await?;
        self.discard(&former.name).await;
        Ok(())
    }

    /// On success `former` is no longer the recorded mark: this one is, or that of a conductor that was first.
    async fn mark(
        &self,
        former: Option<&StoreMark>,
        generation: u64,
        witness: Option<&str>,
    ) -> Result<(), Unfit> {
        let nonce = self.cluster.environment().new_id();
        let mark = self.cluster.peek(|fleet| StoreMark::new(fleet, generation, nonce, &self.location));
        self.store.put(&mark.name, stream::empty().boxed()).await?;
        // The store may have been swapped since it was looked at.
        let is_same_store = match witness {
            Some(witness) => self.has(witness).await?,
            None => true,
        };
        let origin = Origin::default();
        if is_same_store && self.cluster.transact(&origin, |draft| Ok(mark.succeed(draft, former))).await? {
            return Ok(());
        }
        self.discard(&mark.name).await;
        if self.cluster.read(recorded).await?.as_ref() == former { Err(self.unsteady()) } else { Ok(()) }
    }

    /// A conductor that stops half-way through a renewal leaves one.
    async fn delete_former_marks(&self, names: &BTreeSet<String>) {
        let (marks, current) = self.cluster.peek(|fleet| (StoreMark::among(fleet, names), recorded(fleet)));
        let current = current.map_or(0, |mark| mark.generation);
        for (_, name) in marks.range(..(current, String::new())) {
            self.discard(name).await;
        }
    }

    async fn discard(&self, name: &str) {
        if let Err(error) = self.store.delete(name).await {
            tracing::debug!(%error, name, "an object that is no longer needed stays");
        }
    }

    async fn has(&self, name: &str) -> Result<bool, Evidence> {
        match self.store.get(name).await {
            Err(evidence) if evidence.cause == Cause::SnapshotImageMissing => Ok(false),
            found => found.map(|_| true),
        }
    }

    fn unsteady(&self) -> Unfit {
        let detail = format!("The image store {} changed while it was checked.", self.location);
        Evidence::new(Cause::ImageStoreFailed, detail).into()
    }
}

#[async_trait]
impl ImageStore for OwnStore {
    async fn put(&self, name: &str, data: Chunks) -> Result<Uploaded, Evidence> {
        self.confirm().await?;
        let uploaded = self.store.put(name, data).await?;
        let give_up_at = Instant::now() + MARKING_TIMEOUT;
        loop {
            match self.renew().await {
                Ok(()) => return Ok(uploaded),
                Err(Unfit::Unknown(_)) if Instant::now() < give_up_at => sleep(RETRY_PAUSE).await,
                Err(unfit) => {
                    // In a foreign store no sweep would reach it.
                    self.discard(name).await;
                    return Err(unfit.into());
                }
            }
        }
    }

    async fn get(&self, name: &str) -> Result<Chunks, Evidence> {
        self.confirm().await?;
        let found = self.store.get(name).await;
        if found.as_ref().is_err_and(|evidence| evidence.cause == Cause::SnapshotImageMissing) {
            self.confirm().await?;
        }
        found
    }

    async fn delete(&self, name: &str) -> Result<(), Evidence> {
        self.confirm().await?;
        self.store.delete(name).await?;
        Ok(self.renew().await?)
    }

    /// Leaves out the cluster's marks.
    async fn list(&self) -> Result<Vec<Listed>, Evidence> {
        self.confirm().await?;
        let mut objects = self.store.list().await?;
        self.confirm().await?;
        let marks = self.cluster.peek(|fleet| StoreMark::among(fleet, objects.iter().map(|it| &it.name)));
        let marks: BTreeSet<_> = marks.into_iter().map(|(_, name)| name).collect();
        objects.retain(|object| !marks.contains(&object.name));
        self.delete_former_marks(&marks).await;
        Ok(objects)
    }
}
