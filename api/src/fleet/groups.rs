//! Groups of instances.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use ironlease_model::{Fleet, Group, InstanceState, group};
use ironlease_types::fleet::{GroupView, NewGroup, SpreadGroup, Time};
use strum::IntoEnumIterator;

use super::failures::failed_by;
use super::instances::transact_request;
use super::{HasView, begun, deleted, going, page, show};
use crate::call::{Call, parse_word};
use crate::error::{Answer, ApiError};
use crate::paging::Scope;
use crate::route::{Route, Rule, delete, get, post};

pub fn routes() -> Vec<Route> {
    let (all, one, own) = ("/fleet/v1/groups", "/fleet/v1/groups/{id}", Rule::own::<Group>());
    vec![
        get(all, Rule::OWN, list, "List groups")
            .choice::<InstanceState>("state")
            .query("failed_by:client|fleet")
            .pages::<Group>(),
        post(
            all,
            Rule::OWN,
            create,
            "Run an image on so many nodes, all or none; with wait, 201 once all are active",
        )
        .query("wait:flag")
        .body::<NewGroup>()
        .status(202)
        .answers::<GroupView>(),
        show::<Group>(one, own, "Show a group"),
        delete(one, own, remove, "Delete a group and its members; with wait, 204 once it is gone")
            .query("wait:flag")
            .status(202)
            .answers::<GroupView>(),
    ]
}

impl HasView for Group {
    const PLURAL: &str = "groups";
    type View = GroupView;

    fn view(&self, fleet: &Fleet) -> GroupView {
        let needs = &self.template.needs;
        let mut failure_domains = BTreeMap::<_, usize>::new();
        for slot in self.members(fleet).filter_map(|member| member.slot.as_ref()) {
            *failure_domains.entry(slot.domain.clone()).or_default() += 1;
        }

        GroupView {
            uuid: self.id.uuid(),
            name: self.name.clone(),
            state: self.state,
            step: (self.state == InstanceState::Building).then(|| self.step.to_string()),
            waiting_for: self.waiting_for(fleet),
            count: self.count,
            members: InstanceState::iter()
                .map(|state| (state.to_string(), self.count_in(fleet, state)))
                .collect(),
            spread_over: needs.spread.as_ref().map(|spread| spread.over.clone()),
            failure_domains,
            image: self.template.payload.shown_image(fleet),
            resource_class: needs.resource_class.clone(),
            owner: needs.owner.clone(),
            hint: self.hint.clone(),
            created_at: Time(self.created_at),
            updated_at: self.updated_at.map(Time),
        }
    }
}

async fn list(call: Call) -> Answer {
    let state = call.param("state").map(|word| parse_word::<InstanceState>("state", word)).transpose()?;
    let failed_by = failed_by(&call)?;
    let matches = |it: &Group| {
        state.is_none_or(|state| it.state == state)
            && failed_by(it.state == InstanceState::Error, it.hint.as_ref())
    };
    call.read(|fleet| page(&call, fleet, Scope::All, matches)).await
}

fn outcome(group: &Group, _: &Fleet) -> Option<Result<(), ApiError>> {
    match group.state {
        InstanceState::Building => None,
        InstanceState::Deleting => Some(Err(deleted(group.id))),
        InstanceState::Active | InstanceState::Error => {
            Some(group.hint.as_ref().map_or(Ok(()), |hint| Err(hint.into())))
        }
    }
}

async fn create(call: Call) -> Answer {
    let NewGroup { count, spread_over, mut members } = call.json()?;
    if spread_over.is_some() {
        if members.spread.is_some() || members.anti_affinity.is_some() {
            return Err(ApiError::invalid(
                "A group has spread_over, spread or anti_affinity, and only one of them.",
            ));
        }
        members.spread = Some(SpreadGroup { group: members.name.clone(), over: spread_over });
    }
    let id = transact_request(&call, members, |draft, request| group::create(draft, request, count)).await?;
    begun(&call, id, StatusCode::CREATED, outcome).await
}

async fn remove(call: Call) -> Answer {
    call.flag("wait")?;
    going(&call, &call.transact(|draft| group::delete(draft, call.ident())).await?).await
}
