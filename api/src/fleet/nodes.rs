//! Who owns a node, what it is doing, and breaking its reservation.

use std::time::Duration;

use ironlease_model::{Fleet, Key, Node, Subject, ownership};
use serde_json::{Value, json};

use super::{Shown, list_all, show};
use crate::call::Call;
use crate::error::Answer;
use crate::route::{Route, Rule, delete, get};

/// How long the answer to an abort waits for the operation to have failed.
const ABORT_TIMEOUT: Duration = Duration::from_secs(4);

pub fn routes() -> Vec<Route> {
    vec![
        get("/fleet/v1/nodes", Rule::OWN, list_all::<Node>, "List nodes, with their owners and holds")
            .pages::<Node>(),
        get("/fleet/v1/nodes/{id}", Rule::OWN_NODE, show::<Node>, "Show a node"),
        delete(
            "/fleet/v1/nodes/{id}/reservation",
            Rule::Admin,
            break_reservation,
            "Take a node from its holder",
        )
        .query("abort:flag"),
    ]
}

impl Shown for Node {
    const PLURAL: &str = "nodes";

    fn view(&self, fleet: &Fleet) -> Value {
        let (subject, work) = (Subject::Node(self.id), self.work.as_ref());
        let holds = self.holds.iter().map(|hold| {
            json!({"kind": hold.kind, "reason": hold.reason, "since": hold.since, "ticket": hold.ticket, "expires": hold.expires})
        });
        json!({
            "uuid": self.id,
            "name": self.settings.name,
            "provision_state": self.state,
            "power_state": self.power,
            "instance_uuid": self.settings.instance_uuid,
            "serial_number": self.serial_number,
            "conductor_group": self.settings.conductor_group,
            "observed": self.observed,
            "restored": self.restored,
            "waiting_for": subject.obstacle(fleet).map(|obstacle| obstacle.to_string()),
            "owner": fleet.owner(subject).map(|owner| &owner.name),
            "reservation": fleet.reservation(subject).map(|reservation| &reservation.holder),
            "reserved_since": fleet.reservation(subject).map(|reservation| reservation.since),
            "operation": work.map(|work| work.goal.name()),
            "operation_started_at": work.map(|work| work.started_at),
            "step": work.and_then(|work| work.steps.front()).map(<&str>::from),
            "holds": holds.collect::<Vec<_>>(),
            "cooling_off_until": self.cooling.as_ref().map(|cooling| cooling.until),
            "hint": self.failure.as_ref().map(|failure| &failure.hint),
        })
    }
}

async fn break_reservation(call: Call) -> Answer<()> {
    let abort = call.flag("abort")?;
    let id = call.transact(|draft| ownership::break_reservation(draft, call.ident(), abort)).await?;
    let is_aborting =
        |fleet: &Fleet| fleet.get(id).and_then(|node| node.work.as_ref()).is_some_and(|work| work.abort);
    if abort {
        call.api.wait_for(Key::of(id), ABORT_TIMEOUT, |fleet| (!is_aborting(fleet)).then_some(())).await;
    }
    Ok(())
}
