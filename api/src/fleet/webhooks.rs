//! The state of webhook delivery. Webhooks themselves are set in the configuration.

use ironlease_model::{DeadLetter, Fleet, Outbox};
use serde_json::{Value, json};

use super::{Shown, list_all, remove, show};
use crate::call::Call;
use crate::error::Answer;
use crate::route::{Route, Rule, delete, get, post};

pub fn routes() -> Vec<Route> {
    vec![
        get(
            "/fleet/v1/webhooks",
            Rule::WholeFleet,
            list_all::<Outbox>,
            "List webhooks, and how far each has got",
        )
        .pages::<Outbox>(),
        get("/fleet/v1/dead_letters", Rule::WholeFleet, list_all::<DeadLetter>, "List undelivered events")
            .pages::<DeadLetter>(),
        get("/fleet/v1/dead_letters/{id}", Rule::WholeFleet, show::<DeadLetter>, "Show a dead letter"),
        delete("/fleet/v1/dead_letters/{id}", Rule::Admin, remove::<DeadLetter>, "Drop a dead letter"),
        post("/fleet/v1/dead_letters/{id}/retry", Rule::Admin, retry, "Deliver a dead letter again")
            .status(202),
    ]
}

impl Shown for Outbox {
    const PLURAL: &str = "webhooks";

    fn view(&self, fleet: &Fleet) -> Value {
        let conductors = fleet.live_members().filter(|member| member.webhooks.contains(&self.id));
        json!({
            "uuid": self.id,
            "url": self.shown_url(),
            "events": self.events,
            "cursor": self.cursor.to_string(),
            "conductors": conductors.map(|member| &member.name).collect::<Vec<_>>(),
            "dead_letters": fleet.table::<DeadLetter>().iter().filter(|letter| letter.outbox == self.id).count(),
        })
    }
}

impl Shown for DeadLetter {
    const PLURAL: &str = "dead_letters";

    fn view(&self, fleet: &Fleet) -> Value {
        json!({
            "uuid": self.id,
            "url": fleet.get(self.outbox).map(Outbox::shown_url),
            "webhook": self.outbox,
            "event": self.event,
            "error": self.error,
            "at": self.at,
            "requeued": self.requeued,
        })
    }
}

async fn retry(call: Call) -> Answer<()> {
    call.transact_once(|draft| DeadLetter::requeue(draft, call.ident())).await?;
    Ok(())
}
