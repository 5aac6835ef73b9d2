//! A stack's snapshots.

use futures_util::future::try_join_all;
use ironlease_model::{Fleet, Snapshot, StackAction, Subject, stack};
use ironlease_types::Refusal;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{RULE, time};
use crate::call::{Call, ok};
use crate::error::{Answer, ApiError};
use crate::route::{Route, delete, get, post};

const OPENED_AT_ONCE: usize = 16;

/// `stack` is the path of a stack.
pub fn routes(stack: &str) -> Vec<Route> {
    let (all, one) = (format!("{stack}/snapshots"), format!("{stack}/snapshots/{{snapshot}}"));
    vec![
        get(&all, RULE, list, "List its snapshots"),
        post(all, RULE, create, "Take a snapshot").body::<NewSnapshot>(),
        get(&one, RULE, show, "Show a snapshot"),
        delete(&one, RULE, remove, "Delete a snapshot"),
        post(one + "/restore", RULE, restore, "Restore a snapshot").status(202),
    ]
}

pub fn snapshot_action(snapshot: &Snapshot) -> &'static str {
    if snapshot.status.action == StackAction::Delete { "DELETE" } else { "CREATE" }
}

pub fn snapshot_reason(fleet: &Fleet, snapshot: &Snapshot) -> String {
    let waiting =
        snapshot.trouble(fleet).map(|evidence| format!("It is waiting for the image store: {evidence}"));
    let obstacle = || Subject::Snapshot(snapshot.id).obstacle(fleet);
    let waiting = waiting.or_else(|| obstacle().map(|obstacle| format!("It is waiting for {obstacle}")));
    waiting.unwrap_or_else(|| snapshot.status.reason.clone())
}

fn view(fleet: &Fleet, snapshot: &Snapshot) -> Value {
    let images = snapshot.parts(fleet).filter_map(|part| {
        Some((
            part.path.clone(),
            json!({"name": part.path, "resource_data": {"snapshot_image_id": part.image(fleet)?.id}}),
        ))
    });
    json!({
        "id": snapshot.id,
        "name": snapshot.name,
        "action": snapshot_action(snapshot),
        "status": snapshot.status.stage.to_string(),
        "status_reason": snapshot_reason(fleet, snapshot),
        "hint": snapshot.status.hint,
        "creation_time": time(snapshot.created_at),
        "data": {"resources": images.collect::<Map<_, _>>()},
    })
}

fn named<'a>(call: &Call, fleet: &'a Fleet) -> Result<&'a Snapshot, Refusal> {
    Snapshot::find(fleet, call.stack(fleet)?, call.named("snapshot").unwrap_or_default())
}

async fn list(call: Call) -> Answer {
    call.read(|fleet| {
        let mut snapshots: Vec<_> = call.stack(fleet)?.snapshots(fleet).collect();
        snapshots.sort_by_key(|snapshot| fleet.table().position(snapshot.id));
        Ok(ok(&json!({"snapshots": snapshots.into_iter().map(|snapshot| view(fleet, snapshot)).collect::<Vec<_>>()})))
    })
    .await
}

async fn show(call: Call) -> Answer {
    call.read(|fleet| Ok(ok(&json!({"snapshot": view(fleet, named(&call, fleet)?)})))).await
}

#[derive(Deserialize, JsonSchema)]
struct NewSnapshot {
    name: Option<String>,
}

async fn create(call: Call) -> Answer {
    let NewSnapshot { name } = call.json()?;
    let (seen, (template, _)) = call.stack_with_template().await?;
    if call.api.image_store.is_none() {
        return Err(ApiError::invalid(
            "Snapshots need an image store. Give every conductor the same --image-store.",
        ));
    }
    let taking = call.transact_once(|draft| {
        stack::take_snapshot(draft, call.same_stack(draft, &seen)?, name.clone(), &template)
    });
    Ok(ok(&call.peek_at(taking.await?, |snapshot, fleet| view(fleet, snapshot))?))
}

async fn remove(call: Call) -> Answer<()> {
    call.transact(|draft| {
        Snapshot::delete(draft, call.stack(draft.fleet)?, named(&call, draft.fleet)?.clone())
    })
    .await
}

/// A restore stops servers before it writes to them, so one that is bound to fail must not begin.
async fn require_images(call: &Call, snapshot: &Snapshot) -> Result<(), Refusal> {
    let Some(store) = &call.api.image_store else { return Ok(()) };
    let objects: Vec<_> = call.api.cluster.peek(|fleet| {
        let disks = snapshot.parts(fleet).filter_map(|part| part.image(fleet)?.disk.as_ref());
        disks.filter(|disk| disk.content.is_some()).map(|disk| fleet.object_name(disk.upload)).collect()
    });
    for batch in objects.chunks(OPENED_AT_ONCE) {
        let opening = try_join_all(batch.iter().map(|object| store.get(object)));
        opening.await.map_err(|evidence| call.refusal_for(evidence))?;
    }
    Ok(())
}

async fn restore(call: Call) -> Answer<()> {
    let seen = call.read(|fleet| named(&call, fleet).cloned()).await?;
    let gone = || Refusal::not_found("Snapshot", seen.id);
    let (template, blueprint) = call.api.cluster.template(seen.template).await?.ok_or_else(gone)?;
    require_images(&call, &seen).await?;
    let restoring = call.transact_once(|draft| {
        let (stack, snapshot) = (call.stack(draft.fleet)?, draft.fleet.get(seen.id).ok_or_else(gone)?);
        stack::restore(draft, stack.clone(), snapshot, (&template, &blueprint)).map(|()| stack.id)
    });
    restoring.await?;
    Ok(())
}
