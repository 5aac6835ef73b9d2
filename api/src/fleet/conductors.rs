//! The cluster's members, and those that have left.

use std::time::Duration;

use ironlease_model::{Fleet, Member, Membership, Record, Reservation, departure, drain};
use ironlease_types::fleet::{ConductorView, DepartureView, Drained, Time};

use super::{HasView, Search, list_all, page};
use crate::call::{Call, ok};
use crate::error::{Answer, ApiError};
use crate::paging::Scope;
use crate::route::{Route, Rule, delete, get, post};

const LEAVE_TIMEOUT: Duration = Duration::from_secs(30);

pub fn routes() -> Vec<Route> {
    vec![
        list_all::<Member>("/fleet/v1/conductors", Rule::WholeFleet, "List the cluster's members"),
        delete("/fleet/v1/conductors/{name}", Rule::Admin, evict, "Evict a conductor"),
        get("/fleet/v1/departures", Rule::WholeFleet, departures, "List the conductors that have left")
            .query("missing:flag")
            .pages::<Membership>(),
        post(
            "/fleet/v1/departures/{id}/acknowledge",
            Rule::Admin,
            async |call: Call| call.transact(|draft| departure::acknowledge(draft, call.ident())).await,
            "Say that a conductor is not expected back",
        ),
        post(
            "/fleet/v1/drain",
            Rule::Admin,
            drain,
            "Have this conductor hand its work over until it restarts",
        )
        .query("force:flag")
        .answers::<Drained>(),
    ]
}

impl HasView for Member {
    const PLURAL: &str = "conductors";
    type View = ConductorView;

    fn view(&self, fleet: &Fleet) -> ConductorView {
        let reservations = fleet.table::<Reservation>().iter();
        ConductorView {
            name: self.name.clone(),
            conductor_group: self.conductor_group.clone(),
            version: self.version.clone(),
            joined_at: Time(self.joined_at),
            lease_ttl_secs: self.lease_ttl_secs,
            reservations: reservations.filter(|held| held.incarnation == self.incarnation).count(),
            evicted: self.evicted,
        }
    }

    fn is_found(&self, search: &Search, _: &Fleet) -> bool {
        search.finds(&[Some(&self.name), Some(&self.conductor_group), Some(&self.version)], &[])
    }
}

impl HasView for Membership {
    const PLURAL: &str = "departures";
    type View = DepartureView;

    fn view(&self, fleet: &Fleet) -> DepartureView {
        DepartureView {
            uuid: self.id().uuid(),
            name: self.name.clone(),
            conductor_group: self.conductor_group.clone(),
            joined_at: Time(self.joined_at),
            left_at: self.departure.map(|it| Time(it.at)),
            reason: self.departure.map(|it| it.reason),
            is_missing: self.is_missing(fleet),
        }
    }

    fn is_found(&self, search: &Search, _: &Fleet) -> bool {
        search.finds(&[Some(&self.name), Some(&self.conductor_group)], &[])
    }
}

async fn departures(call: Call) -> Answer {
    let missing = call.optional_flag("missing")?;
    call.read(|fleet| {
        page(&call, fleet, Scope::All, |it: &Membership| {
            it.departure.is_some() && missing.is_none_or(|wanted| it.is_missing(fleet) == wanted)
        })
    })
    .await
}

async fn evict(call: Call) -> Answer<()> {
    // A task of its own, so that a client that hangs up does not leave the eviction half done.
    let evicting = tokio::spawn(async move { call.api.cluster.evict(&call.origin, call.ident()).await });
    evicting.await.map_err(|_| ApiError::unavailable("The eviction was interrupted. Repeat it."))??;
    Ok(())
}

/// Takes this conductor out of its cluster. It goes on answering requests, machines' included.
async fn drain(call: Call) -> Answer {
    let name = &call.api.name;
    if !call.flag("force")? {
        call.read(|fleet| drain::require_successor(fleet, name)).await?;
    }
    tracing::info!(by = call.origin.user.as_deref(), "draining: handing the work over until a restart");
    call.api.leaving.cancel();
    if !call.api.wait_while(Member::id_for(name), LEAVE_TIMEOUT, |_| true).await {
        return Err(ApiError::unavailable("Its work has stopped, but the store has yet to end its lease."));
    }
    Ok(ok(&Drained { name: name.clone(), state: "drained" }))
}
