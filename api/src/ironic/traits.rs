//! The traits of nodes and of runbooks.

use std::collections::BTreeSet;

use axum::http::{Method, StatusCode};
use ironlease_model::{Draft, Node, NodeSettings, Runbook, RunbookSettings, node, plain};
use ironlease_types::Refusal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::collection::{Editable, item_path};
use super::version::since;
use crate::call::{Call, ok};
use crate::error::Answer;
use crate::route::{Route, Rule, delete, get, put};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Traits {
    traits: BTreeSet<String>,
}

pub trait HasTraits: Editable {
    /// Whether removing a trait that it lacks is a 404.
    const MISSES_ABSENT_TRAIT: bool;

    fn require_version(call: &Call) -> Answer<()>;

    fn traits(&self) -> &BTreeSet<String>;

    fn set_traits(self, draft: &mut Draft, traits: BTreeSet<String>) -> Result<Self, Refusal>;
}

impl HasTraits for Node {
    const MISSES_ABSENT_TRAIT: bool = true;

    /// Ironic's router takes the word `traits` for an argument of the node's own routes.
    fn require_version(call: &Call) -> Answer<()> {
        match call.method {
            Method::PUT => call.version.require_method(since::TRAITS),
            Method::DELETE => Ok(call.version.require_route(since::TRAITS)?),
            _ => Ok(call.version.require(since::TRAITS, "This route")?),
        }
    }

    fn traits(&self) -> &BTreeSet<String> {
        &self.settings.traits
    }

    fn set_traits(self, draft: &mut Draft, traits: BTreeSet<String>) -> Result<Self, Refusal> {
        let settings = NodeSettings { traits, ..(*self.settings).clone() };
        node::update(draft, self, settings)
    }
}

impl HasTraits for Runbook {
    const MISSES_ABSENT_TRAIT: bool = false;

    fn require_version(call: &Call) -> Answer<()> {
        Ok(call.version.require_route(since::RUNBOOK_TRAITS)?)
    }

    fn traits(&self) -> &BTreeSet<String> {
        &self.settings.traits
    }

    fn set_traits(self, draft: &mut Draft, traits: BTreeSet<String>) -> Result<Self, Refusal> {
        let settings = RunbookSettings { traits, ..self.settings.clone() };
        plain::edit(draft, self, settings)
    }
}

pub fn routes<T: HasTraits>(to_read: Rule) -> Vec<Route> {
    let all = item_path::<T>() + "/traits";
    let one = format!("{all}/{{trait}}");
    vec![
        get(&all, to_read, list::<T>, "List its traits").answers::<Traits>(),
        put(&all, Rule::Admin, replace::<T>, "Replace its traits").body::<Traits>(),
        delete(all, Rule::Admin, clear::<T>, "Remove all its traits"),
        put(&one, Rule::Admin, add::<T>, "Add a trait").status(204),
        delete(one, Rule::Admin, remove::<T>, "Remove a trait"),
    ]
}

async fn list<T: HasTraits>(call: Call) -> Answer {
    T::require_version(&call)?;
    call.read(|fleet| Ok(ok(&Traits { traits: call.record::<T>(fleet)?.traits().clone() }))).await
}

async fn change<T: HasTraits>(
    call: &Call,

    change: impl Fn(&mut BTreeSet<String>) -> Result<(), Refusal>,
) -> Answer<()> {
    T::require_version(call)?;
    let changing = call.on_record(|draft, record: T| {
        let mut traits = record.traits().clone();
        change(&mut traits)?;
        record.set_traits(draft, traits)
    });
    changing.await?;
    Ok(())
}

async fn replace<T: HasTraits>(call: Call) -> Answer<()> {
    change::<T>(&call, |traits| call.json().map(|body: Traits| *traits = body.traits)).await
}

async fn clear<T: HasTraits>(call: Call) -> Answer<()> {
    change::<T>(&call, |traits| {
        traits.clear();
        Ok(())
    })
    .await
}

async fn add<T: HasTraits>(call: Call) -> Answer {
    let adding = change::<T>(&call, |traits| {
        if call.json::<Option<Map<String, Value>>>()?.is_some_and(|body| !body.is_empty()) {
            return Err(Refusal::invalid("Name one trait in the path, or all in the body, and not both."));
        }
        traits.insert(call.parameter(1).to_owned());
        Ok(())
    });
    adding.await.map(|()| call.located(call.uri.path(), StatusCode::NO_CONTENT))
}

async fn remove<T: HasTraits>(call: Call) -> Answer<()> {
    let name = call.parameter(1);
    change::<T>(&call, |traits| {
        let is_done = traits.remove(name) || !T::MISSES_ABSENT_TRAIT;
        is_done.then_some(()).ok_or_else(|| Refusal::not_found("Trait", name))
    })
    .await
}
