//! Creating, reading, updating and deleting stacks.

use axum::http::StatusCode;
use ironlease_hot::{Blueprint, Expr, Output, TemplateError};
use ironlease_model::stack::{self, Attributes, Fate};
use ironlease_model::{Fleet, Stack, StackOptions};
use ironlease_types::Refusal;
use ironlease_types::names::quoted;
use serde_json::{Map, Value, json};
use strum::IntoEnumIterator;

use super::body::Body;
use super::{ROOT, RULE, link, stack_path, time};
use crate::call::{Call, json_response, ok, parse_flag};
use crate::error::{Answer, ApiError};
use crate::openapi::object;
use crate::paging::Scope;
use crate::route::{Route, delete, get, patch, post, put};

pub fn routes() -> Vec<Route> {
    // No deleted, hidden or nested stack has a record, so asking for them adds none.
    const QUERY: &str = "id name stack_name status action stack_status tags limit:integer marker sort_dir:asc|desc \
                         show_deleted:flag show_hidden:flag show_nested:flag global_tenant:flag";
    vec![
        get(format!("{ROOT}/stacks"), RULE, list, "List stacks").query(QUERY),
        get(format!("{ROOT}/stacks/detail"), RULE, list, "List stacks in detail").query(QUERY),
        post(format!("{ROOT}/stacks"), RULE, create, "Create a stack").body::<Body>().status(201),
        post(format!("{ROOT}/stacks/preview"), RULE, preview_create, "Preview a stack").body::<Body>(),
        get(format!("{ROOT}/stacks/{{stack}}"), RULE, look_up, "Find a stack by its name or id").status(302),
        get(format!("{ROOT}/stacks/{{stack}}/{{id}}"), RULE, show, "Show a stack")
            .loose_query("resolve_outputs:flag"),
    ]
}

/// `stack` is the path of a stack.
pub fn of_stack(stack: &str) -> Vec<Route> {
    let preview = format!("{stack}/preview");
    vec![
        put(stack, RULE, |call| update(call, false), "Update a stack").body::<Body>().status(202),
        patch(stack, RULE, |call| update(call, true), "Update only what is given").body::<Body>().status(202),
        delete(stack, RULE, remove, "Delete a stack"),
        put(&preview, RULE, |call| preview_update(call, false), "Say what a PUT would change").body::<Body>(),
        patch(preview, RULE, |call| preview_update(call, true), "Say what a PATCH would change")
            .body::<Body>(),
        post(format!("{stack}/actions"), RULE, act, "Cancel an update")
            .body_schema(|_| object("cancel_update:any cancel_without_rollback:any"))
            .status(200),
        get(format!("{stack}/template"), RULE, template, "Show its template"),
        get(format!("{stack}/files"), RULE, files, "Show its files"),
        get(format!("{stack}/environment"), RULE, environment, "Show its environment"),
        get(format!("{stack}/outputs"), RULE, outputs, "List its outputs"),
        get(format!("{stack}/outputs/{{key}}"), RULE, output, "Show an output"),
    ]
}

/// With what it is waiting for, if anything.
pub(crate) fn status_reason(fleet: &Fleet, stack: &Stack) -> String {
    let waiting =
        stack.snapshots(fleet).find_map(|snapshot| snapshot.trouble(fleet)).filter(|_| stack.is_running());
    let waiting = waiting
        .map(|evidence| format!(". It is waiting for the image store: {evidence}"))
        .or_else(|| {
            stack.port_trouble(fleet).map(|why| format!(". It is waiting for the network service: {why}"))
        })
        .or_else(|| stack.obstacle(fleet).map(|obstacle| format!(". It is waiting for {obstacle}")))
        .unwrap_or_default();
    format!("{}{waiting}", stack.status.reason)
}

fn summary(call: &Call, fleet: &Fleet, stack: &Stack) -> Value {
    json!({
        "id": stack.id,
        "stack_name": stack.name,
        "description": stack.description,
        "stack_status": stack.status.to_string(),
        "stack_status_reason": status_reason(fleet, stack),
        "hint": stack.status.hint,
        "creation_time": time(stack.created_at),
        "updated_time": stack.updated_at.map(time),
        "deletion_time": null,
        "tags": stack.options.tags,
        "parent": null,
        "stack_owner": null,
        "project": stack.project,
        "stack_user_project_id": stack.project,
        "links": [link("self", call.stack_url(stack))],
    })
}

async fn list(call: Call) -> Answer {
    const FILTERS: [&str; 7] = ["id", "name", "stack_name", "status", "action", "stack_status", "tags"];
    let of_all_projects = call.flag("global_tenant")? && call.own_project().is_none();
    let matches = |stack: &&Stack| {
        let status = &stack.status;
        let values = [
            stack.id.to_string(),
            stack.name.clone(),
            stack.name.clone(),
            status.stage.to_string(),
            status.action.to_string(),
            status.to_string(),
        ];
        let has_tags =
            |tags: &str| tags.split(',').all(|tag| stack.options.tags.iter().any(|has| has == tag));
        (of_all_projects || stack.project == call.project())
            && call.param("tags").is_none_or(has_tags)
            && FILTERS.iter().zip(values).all(|(name, value)| {
                call.param(name).is_none_or(|wanted| wanted.split(',').any(|one| one == value))
            })
    };
    // Heat's clients ask for no second page unless they set a limit.
    let limit = if call.param("limit").is_some() { call.limit()? } else { usize::MAX };
    call.read(|fleet| {
        let stacks = Scope::All.records(fleet, call.marker(fleet)?, call.param("sort_dir") != Some("asc"));
        let stacks: Vec<_> =
            stacks.filter(matches).take(limit).map(|stack| summary(&call, fleet, stack)).collect();
        Ok(ok(&json!({"stacks": stacks})))
    })
    .await
}

async fn create(call: Call) -> Answer {
    let body = Body::of(&call)?;
    let (template, options) = (body.new_template(&call)?, body.options(&StackOptions::default())?);
    let blueprint = template.compile()?;
    let id = call.transact_once(|draft| stack::create(draft, &template, &blueprint, options.clone())).await?;
    let path = stack_path(call.project(), &template.context.stack_name, id);
    let created = json!({"stack": {"id": id, "links": [link("self", format!("{}{path}", call.base_url))]}});
    Ok(call.located(&path, json_response(StatusCode::CREATED, &created)))
}

/// Heat's client reads a stack's name and id out of this redirect.
async fn look_up(call: Call) -> Answer {
    let path_of = |stack: &Stack| stack_path(&stack.project, &stack.name, stack.id);
    let path = call.read(|fleet| call.stack(fleet).map(path_of)).await?;
    let query = call.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    Ok(call.located(&format!("{path}{query}"), StatusCode::FOUND))
}

fn resolved((key, output): (&String, &Output), value: Result<Value, TemplateError>) -> Value {
    let mut view = json!({"output_key": key, "description": output.description, "output_value": null});
    match value {
        Ok(value) => view["output_value"] = value,
        Err(error) => view["output_error"] = error.to_string().into(),
    }
    view
}

async fn show(call: Call) -> Answer {
    let resolves =
        call.param("resolve_outputs").map_or(Ok(true), |text| parse_flag("resolve_outputs", text))?;
    let (stack, (_, blueprint)) = call.stack_with_template().await?;
    let view = call.api.cluster.peek(|fleet| {
        let mut view = summary(&call, fleet, &stack);
        view["template_description"] = blueprint.description.clone().into();
        view["parameters"] = json!(blueprint.parameters);
        view["disable_rollback"] = (!stack.options.rolls_back).into();
        view["timeout_mins"] = stack.options.timeout_mins.into();
        view["warnings"] = json!(blueprint.warnings);
        (view["capabilities"], view["notification_topics"]) = (json!([]), json!([]));
        if resolves {
            let exprs = blueprint.outputs.values().map(|output| &output.value);
            let values = Expr::evaluate_together(exprs, &Attributes { fleet, stack: stack.id });
            view["outputs"] =
                blueprint.outputs.iter().zip(values).map(|(output, value)| resolved(output, value)).collect();
        }
        view
    });
    Ok(ok(&json!({"stack": view})))
}

async fn update(call: Call, keeps: bool) -> Answer<()> {
    let body = Body::of(&call)?;
    let (seen, (former_template, former)) = call.stack_with_template().await?;
    let template = body.updated_template(&call, &former_template, keeps)?;
    let (options, blueprint) = (body.options(&seen.options)?, template.compile()?);
    let new = (&template, &blueprint);
    call.transact(|draft| stack::update(draft, call.same_stack(draft, &seen)?, new, &former, options.clone()))
        .await
}

async fn remove(call: Call) -> Answer<()> {
    call.transact(|draft| call.stack(draft.fleet).map(|stack| stack::delete(draft, stack.clone()))).await
}

async fn act(call: Call) -> Answer<()> {
    let actions: Map<String, Value> = call.json()?;
    let rolls_back = match actions.keys().map(String::as_str).collect::<Vec<_>>()[..] {
        ["cancel_update"] => true,
        ["cancel_without_rollback"] => false,
        ref others => {
            let others = quoted(&others.join(", "));
            return Err(ApiError::invalid(format!(
                "The action '{others}' is not supported. Use cancel_update or cancel_without_rollback."
            )));
        }
    };
    call.transact(|draft| stack::cancel(draft, call.stack(draft.fleet)?.clone(), rolls_back)).await
}

fn foreseen(stack_name: &str, path: &str, type_name: &str) -> Value {
    json!({"resource_name": path, "resource_type": type_name, "stack_name": stack_name, "resource_identity": {"stack_name": stack_name, "path": format!("/resources/{path}")}})
}

async fn preview_create(call: Call) -> Answer {
    let template = Body::of(&call)?.new_template(&call)?;
    let (blueprint, name) = (template.compile()?, &template.context.stack_name);
    call.read(|fleet| stack::preflight(fleet, &blueprint, None)).await?;
    let resources = blueprint.resources.iter().map(|(path, it)| foreseen(name, path, &it.type_name));
    let Blueprint { description, parameters, warnings, .. } = &blueprint;
    let view = json!({"id": "None", "stack_name": name, "description": description, "parameters": parameters, "warnings": warnings, "resources": Value::from_iter(resources)});
    Ok(ok(&json!({"stack": view})))
}

async fn preview_update(call: Call, keeps: bool) -> Answer {
    let (seen, (former_template, former)) = call.stack_with_template().await?;
    let blueprint = Body::of(&call)?.updated_template(&call, &former_template, keeps)?.compile()?;
    let previewing = call.read(|fleet| {
        stack::preflight(fleet, &blueprint, Some((&seen, &former)))?;
        stack::preview(fleet, seen.id, &blueprint)
    });
    let fates = previewing.await?;
    let view = |path: &String| {
        let definition = blueprint.resources.get(path).or(former.resources.get(path));
        foreseen(&seen.name, path, definition.map_or("", |definition| &definition.type_name))
    };
    let with = |wanted: Fate| {
        fates.iter().filter(|(_, fate)| **fate == wanted).map(|(path, _)| view(path)).collect()
    };
    Ok(ok(
        &json!({"resource_changes": Fate::iter().map(|fate| (fate.to_string(), with(fate))).collect::<Map<_, _>>()}),
    ))
}

async fn template(call: Call) -> Answer {
    let (_, (_, blueprint)) = call.stack_with_template().await?;
    Ok(ok(&blueprint.template))
}

/// Shows a stack's files, without the environment files, which can hold hidden parameters.
async fn files(call: Call) -> Answer {
    let (_, (template, _)) = call.stack_with_template().await?;
    let mut files = template.source.files.clone();
    files.retain(|name, _| !template.source.environment_files.contains(name));
    Ok(ok(&files))
}

/// The parameters are the ones in force, as a stack shows them, so hidden ones are masked.
async fn environment(call: Call) -> Answer {
    let (_, (template, blueprint)) = call.stack_with_template().await?;
    let mut parameters = blueprint.parameters.clone();
    parameters.retain(|name, _| !name.starts_with("OS::"));
    let registry = template.source.environment.get("resource_registry").cloned().unwrap_or_else(|| json!({}));
    Ok(ok(&json!({"parameters": parameters, "resource_registry": registry})))
}

async fn outputs(call: Call) -> Answer {
    let (_, (_, blueprint)) = call.stack_with_template().await?;
    let view = |(key, output): (_, &Output)| json!({"output_key": key, "description": output.description});
    let outputs = Value::from_iter(blueprint.outputs.iter().map(view));
    Ok(ok(&json!({"outputs": outputs})))
}

async fn output(call: Call) -> Answer {
    let (stack, (_, blueprint)) = call.stack_with_template().await?;
    let key = call.named("key").unwrap_or_default();
    let output = blueprint.outputs.get_key_value(key).ok_or_else(|| Refusal::not_found("Output", key))?;
    let value =
        call.api.cluster.peek(|fleet| output.1.value.evaluate(&Attributes { fleet, stack: stack.id }));
    Ok(ok(&json!({"output": resolved(output, value)})))
}
