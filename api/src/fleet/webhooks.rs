//! The state of webhook delivery. Webhooks themselves are set in the configuration.

use ironlease_model::{DeadLetter, Fleet, Outbox};
use ironlease_types::fleet::{DeadLetterView, Time, WebhookView};
use serde_json::json;

use super::{HasView, Search, list_all, remove, show};
use crate::call::Call;
use crate::error::Answer;
use crate::route::{Route, Rule, delete, post};

pub fn routes() -> Vec<Route> {
    vec![
        list_all::<Outbox>("/fleet/v1/webhooks", Rule::WholeFleet, "List webhooks, and how far each has got"),
        list_all::<DeadLetter>("/fleet/v1/dead_letters", Rule::WholeFleet, "List undelivered events"),
        show::<DeadLetter>("/fleet/v1/dead_letters/{id}", Rule::WholeFleet, "Show a dead letter"),
        delete("/fleet/v1/dead_letters/{id}", Rule::Admin, remove::<DeadLetter>, "Drop a dead letter"),
        post("/fleet/v1/dead_letters/{id}/retry", Rule::Admin, retry, "Deliver a dead letter again")
            .status(202),
    ]
}

impl HasView for Outbox {
    const PLURAL: &str = "webhooks";
    type View = WebhookView;

    fn view(&self, fleet: &Fleet) -> WebhookView {
        let conductors = fleet.live_members().filter(|member| member.webhooks.contains(&self.id));
        let letters = fleet.table::<DeadLetter>().iter().filter(|letter| letter.outbox == self.id);
        WebhookView {
            uuid: self.id.uuid(),
            url: self.shown_url(),
            events: self.events.clone(),
            cursor: self.cursor.to_string(),
            conductors: conductors.map(|member| member.name.clone()).collect(),
            dead_letters: letters.count(),
        }
    }

    fn is_found(&self, search: &Search, _: &Fleet) -> bool {
        search.finds(&[Some(&self.shown_url())], &[Some(self.id.uuid())])
    }
}

impl HasView for DeadLetter {
    const PLURAL: &str = "dead_letters";
    type View = DeadLetterView;

    fn view(&self, fleet: &Fleet) -> DeadLetterView {
        DeadLetterView {
            uuid: self.id.uuid(),
            url: fleet.get(self.outbox).map(Outbox::shown_url),
            webhook: self.outbox.uuid(),
            event: json!(self.event),
            error: self.error.clone(),
            at: Time(self.at),
            requeued: self.requeued,
        }
    }

    fn is_found(&self, search: &Search, _: &Fleet) -> bool {
        let event = self.event.as_ref();
        let texts = [Some(self.error.as_str()), event.map(|event| event.event_type.as_str())];
        search.finds(
            &texts,
            &[Some(self.id.uuid()), Some(self.outbox.uuid()), event.map(|event| event.subject)],
        )
    }
}

async fn retry(call: Call) -> Answer<()> {
    call.transact_once(|draft| DeadLetter::requeue(draft, call.ident())).await?;
    Ok(())
}
