//! Looks for what is left over: through the API, and behind its back in etcd and the image store.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, ensure};
use ironlease::local::wait_for;
use ironlease_chaos_tests::etcd_store;
use ironlease_cluster::store::{Entry, Store, Values};
use ironlease_drivers::objects::open_image_store_with;
use ironlease_model::upload::mark::MARK_PREFIX;
use serde_json::json;

use crate::cloud::Cloud;

/// The cluster's own history and housekeeping, which belong to no stack.
const HOUSEKEEPING: [&str; 9] = [
    "head",
    "events/",
    "live/member/",
    "live/membership/",
    "live/receipt/",
    "live/reservation/",
    "live/store_mark/",
    "live/sweep/",
    "live/trial/",
];

impl Cloud {
    async fn scan(&self, prefix: &str) -> Result<Vec<Entry>> {
        Ok(etcd_store(self).scan(prefix, Values::Include).await?.1)
    }

    /// The log that every stream, history and webhook is read from.
    pub async fn stored_events(&self) -> Result<Vec<String>> {
        let events = self.scan("events/").await?;
        ensure!(!events.is_empty(), "there are no events");
        Ok(events.iter().map(|event| String::from_utf8_lossy(&event.value).into_owned()).collect())
    }

    async fn entries(&self) -> Result<Vec<Entry>> {
        let mut entries = self.scan("").await?;
        entries.retain(|entry| !HOUSEKEEPING.iter().any(|prefix| entry.key.starts_with(prefix)));
        Ok(entries)
    }

    pub async fn keys(&self) -> Result<BTreeSet<String>> {
        Ok(self.entries().await?.into_iter().map(|entry| entry.key).collect())
    }

    /// The names of all that is in the image store, unfinished files included, but for its mark.
    pub async fn objects(&self) -> Result<Vec<String>> {
        let directory = self.image_dir().display().to_string();
        let location = self.plan.flags.get("image-store").unwrap_or(&directory);
        let variables = &self.plan.environment;
        let variable = |name: &str| variables.iter().find(|(key, _)| key == name).map(|(_, to)| to.clone());
        let store = open_image_store_with(location, variable).map_err(|error| anyhow!(error))?;
        let listed = store.list().await.map_err(|evidence| anyhow!("{evidence}"))?;
        Ok(listed
            .into_iter()
            .map(|object| object.name)
            .filter(|name| !name.starts_with(MARK_PREFIX))
            .collect())
    }

    pub async fn assert_audit_is_clean(&self) -> Result<()> {
        let report = self.client().get("/fleet/v1/audit").await?;
        ensure!(report["leaks"] == json!([]) && report["missing"] == json!([]), "{report:#}");
        Ok(())
    }

    pub async fn assert_nothing_is_left(&self) -> Result<()> {
        self.assert_only_tombstones_are_left(0).await
    }

    /// An upload that was cut off leaves a tombstone for a day, in case its bytes still arrive.
    pub async fn assert_only_tombstones_are_left(&self, at_most: usize) -> Result<()> {
        // The image of a snapshot that was deleted earlier goes just after the last server that ran it.
        let is_going = |entry: &Entry| {
            let value = String::from_utf8_lossy(&entry.value);
            entry.key.starts_with("live/upload/") && (value.contains("released") || value.contains("doomed"))
        };
        let have_gone = async || Ok((!self.entries().await?.iter().any(is_going)).then_some(()));
        wait_for("released images to go", have_gone).await?;
        assert_eq!(self.objects().await?, [""; 0]);
        for plural in ["instances", "vifs"] {
            assert_eq!(json!(self.fleet(plural).await?), json!([]), "{plural}");
        }
        let images: Vec<_> = self.fleet("images").await?.iter().map(|image| image["name"].clone()).collect();
        assert_eq!(images, ["debian"]);
        for node in self.nodes().await? {
            let is_free = node["provision_state"] == "available" && node["instance_uuid"].is_null();
            assert!(is_free && node["holds"] == json!([]), "{node:#}");
        }
        let (tombstones, others): (Vec<_>, Vec<_>) = self.entries().await?.into_iter().partition(|entry| {
            entry.key.starts_with("live/upload/")
                && String::from_utf8_lossy(&entry.value).contains("tombstone")
        });
        let keys: BTreeSet<_> = others.into_iter().map(|entry| entry.key).collect();
        assert_eq!(Vec::from_iter(keys.symmetric_difference(&self.first_keys)), [""; 0]);
        assert!(tombstones.len() <= at_most, "{tombstones:#?}");
        self.assert_audit_is_clean().await
    }
}
