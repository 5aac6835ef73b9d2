//! Lists what exists, has the model compare it with the records, and deletes leaked objects if asked.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use actix::prelude::*;
use futures_util::future::BoxFuture;
use ironlease_cluster::{Cluster, Error};
use ironlease_drivers::Fabric;
use ironlease_drivers::objects::ImageStore;
use ironlease_model::Vif;
use ironlease_model::audit::{Listing, NETWORK_PORT, audit};
use ironlease_types::fabric::MadePort;
use ironlease_types::fleet::AuditReport;
use ironlease_types::{Evidence, Hint, Refusal};
use uuid::Uuid;

use crate::conductor::Shared;
use crate::duties::keep_running;
use crate::metrics::outcome_label;

/// What an audit looks at.
#[derive(Clone)]
pub struct Audit {
    pub cluster: Cluster,
    pub image_store: Option<Arc<dyn ImageStore>>,
    pub fabric: Option<Arc<dyn Fabric>>,
}

impl Audit {
    /// A function for the API, which audits or, given `true`, repairs.
    pub fn on_request(self) -> impl Fn(bool) -> BoxFuture<'static, Result<AuditReport, Error>> {
        move |repair| {
            let audit = self.clone();
            Box::pin(async move { if repair { audit.repair().await } else { audit.audit().await } })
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
        for leak in &repaired {
            let deleted = match (&self.fabric, &self.image_store) {
                (Some(fabric), _) if leak.kind == NETWORK_PORT => fabric.delete_port(&leak.name).await,
                (_, Some(store)) => store.delete(&leak.name).await,
                (_, None) => continue,
            };
            deleted.map_err(|evidence| self.refusal(&evidence))?;
            tracing::info!(kind = leak.kind, name = leak.name, "deleted what had leaked");
        }
        Ok(AuditReport { repaired: Some(repaired), ..report })
    }

    async fn look(&self) -> Result<AuditReport, Error> {
        let (since, cluster) = self.cluster.read(|fleet| (fleet.revision, fleet.cluster_id())).await?;
        let ports = match &self.fabric {
            Some(fabric) => {
                Some(self.ports(&**fabric, cluster).await.map_err(|evidence| self.refusal(&evidence))?)
            }
            None => None,
        };
        let objects = match &self.image_store {
            Some(store) => Some(store.list().await.map_err(|evidence| self.refusal(&evidence))?),
            None => None,
        };
        let objects = objects
            .map(|objects| objects.into_iter().map(|object| (object.name, object.size_bytes)).collect());
        let listing = Listing { since, objects, ports, template_keys: self.cluster.template_keys().await? };
        self.cluster.read(|fleet| audit(fleet, &listing)).await
    }

    /// Those with this cluster's mark, and those on record that have lost it.
    async fn ports(&self, fabric: &dyn Fabric, cluster: Uuid) -> Result<Vec<MadePort>, Evidence> {
        let mut ports = fabric.made_ports(cluster, None).await?;
        let marked = BTreeSet::from_iter(ports.iter().map(|port| port.id.as_str()));
        let unmarked = self.cluster.peek(|fleet| {
            let recorded = fleet.table::<Vif>().iter().filter_map(Vif::fabric_port);
            Vec::from_iter(recorded.filter(|id| !marked.contains(id)).map(String::from))
        });
        ports.extend(fabric.ports(&unmarked).await?);
        Ok(ports)
    }

    fn refusal(&self, evidence: &Evidence) -> Refusal {
        Hint::new(evidence, None, self.cluster.environment().now()).into()
    }
}

/// Makes the periodic audit. One member does, and the others report nothing, so that the metric sums over conductors.
pub(crate) struct Auditor(pub Rc<Shared>);

#[derive(Message)]
#[rtype(result = "()")]
struct AuditDue;

impl Actor for Auditor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.0.stop_with_session(ctx);
        if !self.0.conductor.audit_interval.is_zero() {
            ctx.notify(AuditDue);
        }
    }
}

impl Handler<AuditDue> for Auditor {
    type Result = ();

    fn handle(&mut self, _: AuditDue, ctx: &mut Context<Self>) {
        let auditing = keep_running(self.0.clone(), "auditor", audit_if_on_duty).into_actor(self);
        ctx.spawn(
            auditing.map(|(), this, ctx| _ = ctx.notify_later(AuditDue, this.0.conductor.audit_interval)),
        );
    }
}

async fn audit_if_on_duty(Shared { conductor, metrics, session, .. }: &Shared) {
    let mut report = AuditReport::default();
    if session.cluster().peek(|fleet| session.is_on_duty(Uuid::max(), fleet.live_members())) {
        let audited = Audit {
            cluster: conductor.cluster.clone(),
            image_store: conductor.image_store.clone(),
            fabric: conductor.fabric.clone(),
        }
        .audit()
        .await;
        metrics.audits.with_label_values(&[outcome_label(audited.is_ok())]).inc();
        match audited {
            Ok(found) => report = found,
            Err(error) => return tracing::warn!(%error, "the audit failed"),
        }
    }
    for (what, count) in [("leak", report.leaks.len()), ("missing", report.missing.len())] {
        metrics.audit_findings.with_label_values(&[what]).set(count as i64);
        if count > 0 {
            tracing::warn!(what, count, "the audit has findings; run `ironlease audit`");
        }
    }
}
