//! Lists what exists, has the model compare it with the records, and deletes leaked objects if asked.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use ironlease_cluster::{Cluster, Error};
use ironlease_drivers::objects::ImageStore;
use ironlease_model::Fleet;
use ironlease_model::audit::{Listing, audit};
use ironlease_types::fleet::AuditReport;
use ironlease_types::{Evidence, Hint, Refusal};
use uuid::Uuid;

use crate::conductor::Crew;

#[derive(Clone)]
pub struct Auditor {
    pub cluster: Cluster,
    pub image_store: Option<Arc<dyn ImageStore>>,
}

impl Auditor {
    /// A function for the API, which audits or, given `true`, repairs.
    pub fn on_request(self) -> impl Fn(bool) -> BoxFuture<'static, Result<AuditReport, Error>> {
        move |repair| {
            let auditor = self.clone();
            Box::pin(async move { if repair { auditor.repair().await } else { auditor.audit().await } })
        }
    }

    /// Reports only what two looks agree on, since one can catch a deletion half-way.
    async fn audit(&self) -> Result<AuditReport, Error> {
        let first = self.look().await?;
        if first.leaks.is_empty() && first.missing.is_empty() {
            return Ok(first);
        }
        let mut second = self.look().await?;
        for (mut earlier, later) in [(first.leaks, &mut second.leaks), (first.missing, &mut second.missing)] {
            earlier.sort();
            later.retain(|finding| earlier.binary_search(finding).is_ok());
        }
        Ok(second)
    }

    /// Returns what it deleted, and what is left.
    async fn repair(&self) -> Result<AuditReport, Error> {
        let mut report = self.audit().await?;
        let repaired: Vec<_> = report.leaks.extract_if(.., |leak| leak.repairable).collect();
        for (leak, store) in repaired.iter().filter_map(|leak| Some((leak, self.image_store.as_ref()?))) {
            store.delete(&leak.name).await.map_err(|evidence| self.refusal(&evidence))?;
            tracing::info!(object = leak.name, "deleted a leaked object");
        }
        Ok(AuditReport { repaired: Some(repaired), ..report })
    }

    async fn look(&self) -> Result<AuditReport, Error> {
        let since = self.cluster.read(|fleet| fleet.revision).await?;
        let objects = match &self.image_store {
            Some(store) => Some(store.list().await.map_err(|evidence| self.refusal(&evidence))?),
            None => None,
        };
        let objects = objects
            .map(|objects| objects.into_iter().map(|object| (object.name, object.size_bytes)).collect());
        let listing = Listing { since, objects, template_keys: self.cluster.template_keys().await? };
        self.cluster.read(|fleet| audit(fleet, &listing)).await
    }

    fn refusal(&self, evidence: &Evidence) -> Refusal {
        Hint::new(evidence, None, self.cluster.environment().now()).into()
    }
}

impl Crew {
    /// One member audits, and the others report nothing, so that the metric sums over conductors.
    pub(crate) async fn keep_auditing(&self, interval: Duration) {
        let auditor =
            Auditor { cluster: self.cluster().clone(), image_store: self.conductor.image_store.clone() };
        let is_on_duty = |fleet: &Fleet| self.session.is_on_duty(Uuid::max(), fleet.live_members());
        while !interval.is_zero() {
            let audited = if self.cluster().peek(is_on_duty) { Some(auditor.audit().await) } else { None };
            if let Some(audited) = &audited {
                self.metrics
                    .audits
                    .with_label_values(&[crate::metrics::outcome_label(audited.is_ok())])
                    .inc();
            }
            match audited.transpose().map(Option::unwrap_or_default) {
                Ok(report) => {
                    for (what, findings) in [("leak", &report.leaks), ("missing", &report.missing)] {
                        self.metrics.audit_findings.with_label_values(&[what]).set(findings.len() as i64);
                        if !findings.is_empty() {
                            tracing::warn!(
                                what,
                                count = findings.len(),
                                "the audit has findings; run `ironlease audit`"
                            );
                        }
                    }
                }
                Err(error) => tracing::warn!(%error, "the audit failed"),
            }
            tokio::time::sleep(interval).await;
        }
    }
}
