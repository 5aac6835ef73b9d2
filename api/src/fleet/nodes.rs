//! Who owns a node, what it is doing, and breaking its reservation.

use std::time::Duration;

use axum::http::StatusCode;
use ironlease_model::node::{self, NodeFilter};
use ironlease_model::{Claim, Draft, Fleet, Node, Subject, Tag, Ticket, faults, ownership};
use ironlease_types::fleet::{
    HoldView, IntakeView, NewIntake, NodeView, Report, TicketView, Time, parse_filter,
};
use ironlease_types::{Id, Refusal};

use super::failures::code_of;
use super::{HasView, Search, filter_id, page, show};
use crate::call::{Call, json_response, ok};
use crate::error::{Answer, ApiError};
use crate::paging::Scope;
use crate::route::{Route, Rule, delete, get, post};

/// How long the answer to an abort waits for the operation to have failed.
const ABORT_TIMEOUT: Duration = Duration::from_secs(4);

pub fn routes() -> Vec<Route> {
    vec![
        get("/fleet/v1/nodes", Rule::OWN, list, "List nodes, with their conductors and holds")
            .query("filter conductor code incident:uuid busy_for:integer observed:flag")
            .pages::<Node>(),
        show::<Node>("/fleet/v1/nodes/{id}", Rule::OWN_NODE, "Show a node"),
        post(
            "/fleet/v1/nodes/{id}/intake",
            Rule::Admin,
            take_in,
            "Take a node through manage, inspect, burn-in and clean",
        )
        .body::<NewIntake>()
        .status(202)
        .answers::<NodeView>(),
        post("/fleet/v1/nodes/{id}/report", Rule::OWN_NODE, report, "Report a machine as bad")
            .body::<Report>()
            .answers::<TicketView>(),
        delete(
            "/fleet/v1/nodes/{id}/reservation",
            Rule::Admin,
            break_reservation,
            "Take a node from its holder",
        )
        .query("abort:flag operation:uuid holder"),
    ]
}

impl HasView for Node {
    const PLURAL: &str = "nodes";
    type View = NodeView;

    fn view(&self, fleet: &Fleet) -> NodeView {
        let (subject, work) = (Subject::Node(self.id), self.work.as_ref());
        let holds = self.holds.iter().map(|hold| HoldView {
            kind: hold.kind().to_string(),
            reason: hold.reason.clone(),
            since: Time(hold.since),
            ticket: hold.ticket().map(Id::uuid),
            expires: hold.expires().map(Time),
        });
        NodeView {
            uuid: self.id.uuid(),
            name: self.settings.name.clone(),
            provision_state: self.state,
            power_state: self.power,
            instance_uuid: self.settings.instance_uuid,
            instance_name: self.settings.instance_name.clone(),
            instance: if let Some(Claim::Instance(id)) = self.claim { Some(id.uuid()) } else { None },
            resource_class: self.settings.resource_class.clone(),
            failure_domains: fleet.failure_domains_of(self),
            serial_number: self.serial_number.clone(),
            project: self.settings.owner.clone(),
            lessee: self.settings.lessee.clone(),
            conductor_group: self.settings.conductor_group.clone(),
            observed: self.is_observed(),
            restored: self.is_restored(),
            waiting_for: subject.obstacle(fleet).map(|obstacle| obstacle.to_string()),
            owner: fleet.owner(subject).map(|owner| owner.name.clone()),
            reservation: fleet.reservation(subject).map(|reservation| reservation.holder.clone()),
            reserved_since: fleet.reservation(subject).map(|reservation| Time(reservation.since)),
            operation: work.map(|work| work.goal.name().into()),
            operation_uuid: work.map(|work| work.id.uuid()),
            operation_started_at: work.map(|work| Time(work.started_at)),
            step: work.and_then(|work| work.steps.front()).map(|step| <&str>::from(step).into()),
            intake: self
                .intake
                .as_ref()
                .map(|it| IntakeView { stage: it.stage, is_running: self.is_being_taken_in() }),
            alarm: self.alarm.as_deref().map(Into::into),
            tickets: self.open_tickets().map(Id::uuid).collect(),
            holds: holds.collect(),
            cooling_off_until: self.cooling.as_ref().map(|cooling| Time(cooling.until)),
            incident: self.incident().map(Id::uuid),
            boot_verified: self.is_boot_verified,
            hint: self.failure.as_ref().map(|failure| failure.hint.clone()),
            problem: self.problem(fleet, |_| true),
            is_only_shown: false,
            console_output: None,
        }
    }

    /// A list leaves the output out, since it would be most of each page.
    fn view_for(&self, call: &Call, fleet: &Fleet) -> NodeView {
        let failure = self.failure.as_ref().filter(|_| call.is_admin && !call.ident().is_empty());
        let problem = self.problem(fleet, |ticket| call.sees(fleet, ticket));
        NodeView {
            console_output: failure.and_then(|it| it.console.clone()),
            problem,
            is_only_shown: call.is_only_tenant_of(self),
            ..self.view(fleet)
        }
    }

    fn is_found(&self, search: &Search, _: &Fleet) -> bool {
        let (settings, failure) = (&self.settings, self.failure.as_ref().map(|failure| &failure.hint));
        let texts = [
            settings.name.as_deref(),
            self.serial_number.as_deref(),
            settings.instance_name.as_deref(),
            settings.resource_class.as_deref(),
            Some(self.state.into()),
            code_of(failure),
            self.maintenance_reason(),
        ];
        search.finds(&texts, &[Some(self.id.uuid()), settings.instance_uuid])
    }
}

async fn list(call: Call) -> Answer {
    let filters = call.param("filter").map_or(Ok(Vec::new()), parse_filter).map_err(ApiError::invalid)?;
    let busy_for = call.param("busy_for").map(str::parse::<u32>).transpose();
    let busy_for = busy_for.map_err(|_| ApiError::invalid("busy_for must be a number of seconds."))?;
    let observed = call.optional_flag("observed")?;
    let now = call.api.cluster.environment().now();
    let is_busy = |node: &Node, secs| {
        node.work
            .as_ref()
            .is_some_and(|work| now.duration_since(work.started_at).as_secs().max(0) >= i64::from(secs))
    };
    call.read(|fleet| {
        let filter = NodeFilter::parse(fleet, &filters)?;
        let incident = filter_id::<Ticket>(&call, fleet, "incident")?;
        let owner = |node: &Node| fleet.owner(Subject::Node(node.id)).map_or("", |owner| &owner.name);
        let code = |node: &Node| code_of(node.problem(fleet, |ticket| call.sees(fleet, ticket)).as_ref());
        page(&call, fleet, incident.map(Tag::InIncident).map_or(Scope::All, Scope::Tagged), |node| {
            filter.matches(node)
                && observed.is_none_or(|wanted| node.is_observed() == wanted)
                && busy_for.is_none_or(|secs| is_busy(node, secs))
                && call.param("conductor").is_none_or(|name| owner(node) == name)
                && call.param("code").is_none_or(|wanted| code(node) == Some(wanted))
        })
    })
    .await
}

async fn take_in(call: Call) -> Answer {
    let NewIntake { burn_in_secs } = call.json()?;
    let taking = call.transact(|draft| {
        let node = draft.require(call.ident())?;
        node::take_in(draft, node, burn_in_secs)
    });
    let node = taking.await?;
    Ok(json_response(StatusCode::ACCEPTED, &call.api.cluster.peek(|fleet| node.view(fleet))))
}

async fn report(call: Call) -> Answer {
    report_machine(&call, |draft| draft.require(call.ident())).await
}

/// Answers with the ticket.
pub(super) async fn report_machine(
    call: &Call,
    find: impl Fn(&mut Draft) -> Result<Node, Refusal>,
) -> Answer {
    let Report { reason } = call.json()?;
    let id = call.transact(|draft| find(draft).and_then(|node| faults::report(draft, node, &reason))).await?;
    Ok(ok(&call.peek_at(id, Ticket::view)?))
}

async fn break_reservation(call: Call) -> Answer<()> {
    let abort = call.flag("abort")?;
    let operation = call.param("operation").map(str::parse).transpose();
    let operation =
        operation.map_err(|_| ApiError::invalid("operation must be the node's operation_uuid."))?;
    let seen = ownership::Seen { operation, holder: call.param("holder") };
    let id = call.transact(|draft| ownership::break_reservation(draft, call.ident(), seen, abort)).await?;
    let is_aborting = |node: &Node| node.work.as_ref().is_some_and(|work| work.is_aborted());
    if abort {
        call.api.wait_while(id, ABORT_TIMEOUT, is_aborting).await;
    }
    Ok(())
}
