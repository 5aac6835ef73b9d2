//! Rollouts.

use axum::http::StatusCode;
use ironlease_model::instance::PayloadRequest;
use ironlease_model::node::Deletion;
use ironlease_model::rollout::{self, RolloutRequest};
use ironlease_model::{Fleet, Group, Resource, Rollout, RolloutChange, RolloutState, Stack, Turn, TurnState};
use ironlease_types::fleet::{NewRollout, RolloutView, Time, TurnView};
use ironlease_types::{Id, Refusal};
use serde_json::Value;
use strum::IntoEnumIterator;

use super::failures::{code_of, failed_by};
use super::images::checked_checksum;
use super::pages::write_page;
use super::{HasView, Search, begun, filter_id, page, page_schema, show};
use crate::access::policy::forbidden;
use crate::call::{Call, ok, parse_word};
use crate::error::{Answer, ApiError};
use crate::paging::Scope;
use crate::route::{Route, Rule, delete, get, post};

pub fn routes() -> Vec<Route> {
    let (all, one, own) = ("/fleet/v1/rollouts", "/fleet/v1/rollouts/{id}", Rule::own::<Rollout>());
    let verb = |word: &str, to: RolloutState, summary| {
        post(format!("{one}/{word}"), own, move |call| steer(call, to), summary).answers::<RolloutView>()
    };
    vec![
        get(all, Rule::OWN, list, "List rollouts")
            .choice::<RolloutState>("state")
            .query("group stack:uuid failed_by:client|fleet")
            .pages::<Rollout>(),
        post(
            all,
            Rule::OWN,
            create,
            "Change many machines, a few at a time; with wait, 201 once it is complete",
        )
        .query("wait:flag")
        .body::<NewRollout>()
        .status(202)
        .answers::<RolloutView>(),
        show::<Rollout>(one, own, "Show a rollout, with each machine's result").query("brief:flag"),
        get(format!("{one}/machines"), own, machines, "List a rollout's machines, in their order")
            .choice::<TurnState>("state")
            .query("limit:integer marker search count:flag")
            .answer_schema(|named| page_schema::<TurnView>("machines", named)),
        delete(one, own, remove, "Forget a rollout that has stopped"),
        verb("pause", RolloutState::Paused, "Begin with no further machine"),
        verb("resume", RolloutState::Running, "Go on with a rollout that is paused or has failed"),
        verb("cancel", RolloutState::Cancelled, "Begin with no further machine, for good"),
    ]
}

fn summary(rollout: &Rollout, fleet: &Fleet) -> RolloutView {
    let (runbook, include_tenants, image) = match &*rollout.change {
        RolloutChange::Runbook { name, includes_tenants, .. } => {
            (Some(name.clone()), *includes_tenants, None)
        }
        RolloutChange::Image { payload, .. } => (None, true, Some(payload.shown_image(fleet))),
        RolloutChange::Stack { .. } => (None, true, None),
    };
    RolloutView {
        uuid: rollout.id.uuid(),
        name: rollout.name.clone(),
        state: rollout.state,
        waiting_for: rollout.waiting_for(fleet),
        group: rollout.group().map(Id::uuid),
        stack: rollout.stack().map(Id::uuid),
        image,
        runbook,
        include_tenants,
        batch: rollout.batch,
        max_failures: rollout.max_failures,
        counts: TurnState::iter().map(|state| (state.to_string(), rollout.count_in(fleet, state))).collect(),
        machines: None,
        hint: rollout.hint.clone(),
        created_at: Time(rollout.created_at),
        updated_at: rollout.updated_at.map(Time),
    }
}

fn turn_view(rollout: &Rollout, fleet: &Fleet, place: usize) -> TurnView {
    let target = rollout.targets[place];
    let turn = fleet.get(Turn::id_for(rollout.id, place)).cloned().unwrap_or_default();
    let (member, now_on) = rollout.machine(fleet, target);
    let node = turn.node.or(now_on.map(|node| node.id));
    TurnView {
        node: node
            .map(Id::uuid)
            .or(matches!(*rollout.change, RolloutChange::Runbook { .. }).then_some(target)),
        node_name: node.and_then(|id| fleet.get(id)?.settings.name.clone()),
        instance: rollout.group().map(|_| target),
        instance_name: member.map(|member| member.name.clone()),
        resource: fleet.get::<Resource>(Id::new(target)).map(|resource| resource.path.clone()),
        state: turn.state,
        reason: turn.reason,
        hint: turn.hint,
    }
}

impl HasView for Rollout {
    const PLURAL: &str = "rollouts";
    type View = RolloutView;

    fn view(&self, fleet: &Fleet) -> RolloutView {
        let machines = (0..self.targets.len()).map(|place| turn_view(self, fleet, place));
        RolloutView { machines: Some(machines.collect()), ..summary(self, fleet) }
    }

    fn view_for(&self, call: &Call, fleet: &Fleet) -> RolloutView {
        let is_brief = call.ident().is_empty() || call.flag("brief") == Ok(true);
        if is_brief { summary(self, fleet) } else { self.view(fleet) }
    }
}

async fn list(call: Call) -> Answer {
    let state = call.param("state").map(|word| parse_word::<RolloutState>("state", word)).transpose()?;
    let failed_by = failed_by(&call)?;
    call.read(|fleet| {
        let (group, stack) =
            (filter_id::<Group>(&call, fleet, "group")?, filter_id::<Stack>(&call, fleet, "stack")?);
        page(&call, fleet, Scope::All, |it: &Rollout| {
            state.is_none_or(|state| it.state == state)
                && (group.is_none() || it.group() == group)
                && (stack.is_none() || it.stack() == stack)
                && failed_by(it.state == RolloutState::Failed, it.hint.as_ref())
        })
    })
    .await
}

/// A marker is a machine's place in the rollout.
async fn machines(call: Call) -> Answer {
    let state = call.param("state").map(|word| parse_word::<TurnState>("state", word)).transpose()?;
    let after = call.param("marker").map(str::parse::<u32>).transpose();
    let after = after.map_err(|_| ApiError::invalid("The marker is malformed. Follow the link `next`."))?;
    let search = Search::of(&call)?;
    let is_wanted = |(_, it): &(usize, TurnView)| {
        let texts = [
            it.node_name.as_deref(),
            it.instance_name.as_deref(),
            it.resource.as_deref(),
            code_of(it.hint.as_ref()),
        ];
        state.is_none_or(|state| it.state == state) && search.finds(&texts, &[it.node, it.instance])
    };
    call.read(|fleet| {
        let rollout = fleet.require::<Rollout>(call.ident())?;
        let from = |first| {
            (first..rollout.targets.len())
                .map(|place| (place, turn_view(rollout, fleet, place)))
                .filter(is_wanted)
        };
        let total = call.flag("count")?.then(|| from(0).count());
        let turns = from(after.map_or(0, |place| place as usize + 1));
        write_page(&call, "machines", total, turns, |(place, turn)| (place.to_string(), turn))
    })
    .await
}

fn patterns(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(patterns).collect(),
        Value::String(text) => vec![text.clone()],
        other => vec![other.to_string()],
    }
}

fn outcome(rollout: &Rollout, fleet: &Fleet) -> Option<Result<(), ApiError>> {
    (!rollout.is_at_work).then(|| match (rollout.state, &rollout.hint) {
        (RolloutState::Complete, _) => Ok(()),
        (_, Some(hint)) => Err(hint.into()),
        (state, None) => {
            let why = rollout
                .waiting_for(fleet)
                .map(|what| format!(" It is waiting for {what}."))
                .unwrap_or_default();
            Err(Refusal::conflict(format!("The rollout is {state}.{why}")).into())
        }
    })
}

async fn create(call: Call) -> Answer {
    let (body, _) = (call.json::<NewRollout>()?, call.flag("wait")?);
    let nodes =
        Vec::from_iter(body.nodes.iter().flatten().map(|(name, value)| (name.clone(), patterns(value))));
    let checksum = checked_checksum(&call, body.checksum.as_deref())?;
    let request = match ((&body.group, &body.image), (&body.nodes, &body.runbook)) {
        ((Some(group), Some(image)), (None, None)) if body.include_tenants.is_none() => {
            RolloutRequest::Image {
                group,
                image: PayloadRequest { image: image.trim(), checksum, ..PayloadRequest::default() },
            }
        }
        (_, (_, Some(_))) if !call.is_admin => {
            return Err(forbidden("Only an admin can roll a runbook out.".into()).into());
        }
        ((None, None), (Some(_), Some(runbook))) if checksum.is_none() => RolloutRequest::Runbook {
            runbook,
            nodes: &nodes,
            includes_tenants: body.include_tenants == Some(true),
        },
        _ => {
            return Err(ApiError::invalid(
                "A rollout has a group and an image, with any checksum; or nodes and a runbook, with any include_tenants.",
            ));
        }
    };
    let pace = (body.batch.unwrap_or(1), body.max_failures.unwrap_or(0));
    let id = call.transact_once(|draft| rollout::create(draft, &body.name, &request, pace)).await?;
    begun(&call, id, StatusCode::CREATED, outcome).await
}

async fn steer(call: Call, to: RolloutState) -> Answer {
    let rollout = call.transact(|draft| rollout::steer(draft, call.ident(), to)).await?;
    Ok(ok(&call.api.cluster.peek(|fleet| rollout.view(fleet))))
}

async fn remove(call: Call) -> Answer<()> {
    let id = call.read(|fleet| Ok(fleet.require::<Rollout>(call.ident())?.id)).await?;
    while call.transact(|draft| rollout::delete(draft, id)).await? == Deletion::Begun {}
    Ok(())
}
