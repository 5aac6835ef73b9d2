//! Conductors. One that has died is not listed: its record went with its lease.

use axum::routing::get;
use ironlease_model::Refusal;
use ironlease_model::hardware::Driver;
use ironlease_model::ownership::Member;
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use super::resource::{links, python_time};
use super::version::since;
use crate::Routes;
use crate::call::{Call, ok};
use crate::error::Answer;

pub fn routes() -> Routes {
    Routes::new().route("/v1/conductors", get(list)).route("/v1/conductors/{conductor}", get(show))
}

fn view(call: &Call, member: &Member, in_detail: bool) -> Result<Value, Refusal> {
    let mut view = json!({
        "hostname": member.name,
        "conductor_group": member.conductor_group,
        "alive": !member.evicted,
        "links": links(call, format!("conductors/{}", member.name)),
    });
    if in_detail {
        view["drivers"] = json!(Driver::iter().collect::<Vec<_>>());
        view["created_at"] = python_time(member.joined_at).into();
        view["updated_at"] = python_time(member.joined_at).into();
    }
    call.keep_fields(view)
}

async fn list(call: Call) -> Answer {
    call.version.require_route(since::CONDUCTORS)?;
    call.allow_params(&["limit", "marker", "fields", "detail"])?;
    let (limit, in_detail) = (call.limit()?, call.flag("detail")? || call.param("fields").is_some());
    call.read(|fleet| {
        let mut members: Vec<_> = fleet
            .table::<Member>()
            .iter()
            .filter(|member| Some(&*member.name) > call.param("marker"))
            .collect();
        members.sort_by_key(|member| &member.name);
        members.truncate(limit);
        let views =
            members.iter().map(|member| view(&call, member, in_detail)).collect::<Result<Vec<_>, _>>()?;
        let mut page = json!({"conductors": views});
        if let Some(last) = members.last().filter(|_| members.len() == limit) {
            page["next"] = call.next_url(limit, &last.name).into();
        }
        Ok(ok(&page))
    })
    .await
}

async fn show(call: Call) -> Answer {
    call.version.require_route(since::CONDUCTORS)?;
    call.allow_params(&["fields"])?;
    call.read(|fleet| {
        let member =
            fleet.member(call.ident()).ok_or_else(|| Refusal::not_found("Conductor", call.ident()))?;
        Ok(ok(&view(&call, member, true)?))
    })
    .await
}
