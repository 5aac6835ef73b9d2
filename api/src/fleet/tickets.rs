//! Repair tickets.

use std::time::Duration;

use axum::http::StatusCode;
use ironlease_model::faults;
use ironlease_model::{Fleet, Node, Tag, Ticket, TicketEvent};
use ironlease_types::Id;
use ironlease_types::fleet::{Resolution, TicketView};

use super::failures::code_of;
use super::{HasView, Search, filter_id, page, show};
use crate::call::{Call, json_response, ok};
use crate::error::{Answer, ApiError};
use crate::paging::Scope;
use crate::route::{Route, Rule, get, post};

/// How long the answer waits for the node's check. After that it is 202, and the check goes on.
const CHECK_TIMEOUT: Duration = Duration::from_secs(45);

pub fn routes() -> Vec<Route> {
    vec![
        get("/fleet/v1/tickets", Rule::OWN, list, "List repair tickets")
            .query("state:open|resolved node incident:flag needs_person:flag")
            .pages::<Ticket>(),
        show::<Ticket>("/fleet/v1/tickets/{id}", Rule::own::<Ticket>(), "Show a ticket"),
        post(
            "/fleet/v1/tickets/{id}/resolve",
            Rule::Admin,
            resolve,
            "Check a node, and return it to service",
        )
        .body::<Resolution>()
        .answers::<TicketView>(),
    ]
}

impl HasView for Ticket {
    const PLURAL: &str = "tickets";
    type View = TicketView;

    fn view(&self, _: &Fleet) -> TicketView {
        self.published()
    }

    fn view_for(&self, call: &Call, _: &Fleet) -> TicketView {
        let mut view = self.published();
        if call.is_admin {
            view.evidence.logs = self.evidence.logs.clone();
        }
        view
    }

    fn is_found(&self, search: &Search, _: &Fleet) -> bool {
        let texts = [
            self.node_name.as_deref(),
            self.serial_number.as_deref(),
            self.vendor.as_deref(),
            code_of(Some(&self.hint)),
            Some(&self.hint.message),
        ];
        search.finds(&texts, &[Some(self.id.uuid()), self.node.map(Id::uuid)])
    }
}

async fn list(call: Call) -> Answer {
    let state = call.param("state");
    if !matches!(state, None | Some("open" | "resolved")) {
        return Err(ApiError::invalid("state must be open or resolved."));
    }
    let (incident, needs_person) = (call.optional_flag("incident")?, call.optional_flag("needs_person")?);
    call.read(|fleet| {
        let node = filter_id::<Node>(&call, fleet, "node")?;
        let tag = node.map(Tag::TicketOf).or((state == Some("open")).then_some(Tag::OpenTicket));
        page(&call, fleet, tag.map_or(Scope::All, Scope::Tagged), |ticket: &Ticket| {
            state.is_none_or(|state| ticket.state() == state)
                && (node.is_none() || ticket.node == node)
                && incident.is_none_or(|wanted| ticket.node.is_none() == wanted)
                && needs_person.is_none_or(|wanted| ticket.needs_person == wanted)
        })
    })
    .await
}

async fn resolve(call: Call) -> Answer {
    let resolution: Resolution = call.json()?;
    let id = call.transact_once(|draft| faults::resolve(draft, call.ident(), resolution.clone())).await?;
    let is_checking =
        |ticket: &Ticket| ticket.history.last().is_some_and(|entry| entry.event == TicketEvent::CheckStarted);
    call.api.wait_while(id, CHECK_TIMEOUT, is_checking).await;
    let ticket = call.peek_at(id, |ticket, _| ticket.published())?;
    match ticket.history.last().map(|entry| (entry.event, entry.note.as_deref())) {
        Some((TicketEvent::Resolved, _)) => Ok(ok(&ticket)),
        Some((TicketEvent::CheckFailed, why)) => {
            let message = format!("{} The ticket stays open.", why.unwrap_or_default());
            Err(ApiError::new(StatusCode::CONFLICT, "still_broken", message).with("ticket", &ticket))
        }
        _ => Ok(json_response(StatusCode::ACCEPTED, &ticket)),
    }
}
