//! Heat's API.

mod body;
mod discovery;
mod events;
mod resources;
pub(crate) mod snapshots;
mod stacks;

use std::collections::BTreeSet;

use ironlease_cluster::Compiled;
use ironlease_model::{Draft, Fleet, Stack};
use ironlease_types::{Refusal, RefusalKind, Timestamp};
use serde_json::{Value, json};

pub(crate) use self::stacks::status_reason;
use crate::access::policy::own_project;
use crate::call::Call;
use crate::error::ApiError;
use crate::route::{Route, Rule, refusal};

const ROOT: &str = "/heat/v1/{project}";

/// Each route finds a stack only within the project of its path.
const RULE: Rule = Rule::Project(own_project);

pub fn routes() -> impl Iterator<Item = Route> {
    // Heat redirects the short form to the long one. Answering both at once suits more clients.
    let stacks = ["{stack}", "{stack}/{id}"].map(|stack| format!("{ROOT}/stacks/{stack}"));
    let of_stacks = stacks.iter().flat_map(|stack| {
        [stacks::of_stack(stack), resources::routes(stack), events::routes(stack), snapshots::routes(stack)]
    });
    let routes =
        Vec::from_iter([stacks::routes(), discovery::routes()].into_iter().chain(of_stacks).flatten());
    // A member, too, is told which of Heat's methods are not served.
    let paths = BTreeSet::from_iter(routes.iter().map(|route| route.path.clone()));
    routes.into_iter().chain(paths.into_iter().map(|path| refusal(&path, RULE, 405)))
}

fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}

fn link(rel: &str, href: String) -> Value {
    json!({"rel": rel, "href": href})
}

fn segment(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

/// A stack's path. Only the id finds the stack; the name is for people and clients to read.
fn stack_path(project: &str, name: &str, id: impl std::fmt::Display) -> String {
    format!("/heat/v1/{}/stacks/{}/{id}", segment(project), segment(name))
}

impl Call {
    fn project(&self) -> &str {
        self.named("project").unwrap_or_default()
    }

    fn stack<'a>(&self, fleet: &'a Fleet) -> Result<&'a Stack, Refusal> {
        Stack::find(fleet, self.project(), self.named("id").or(self.named("stack")).unwrap_or_default())
    }

    fn stack_url(&self, stack: &Stack) -> String {
        format!("{}{}", self.base_url, stack_path(&stack.project, &stack.name, stack.id))
    }

    async fn stack_with_template(&self) -> Result<(Stack, Compiled), ApiError> {
        // A template goes only when its stack has another, so the next look finds that.
        for _ in 0..3 {
            let stack = self.read(|fleet| self.stack(fleet).cloned()).await?;
            if let Some(compiled) = self.api.cluster.template(stack.template).await? {
                return Ok((stack, compiled));
            }
        }
        Err(Refusal::conflict("The stack's stored template is gone. The stack can still be deleted.").into())
    }

    /// The stack as it is now, provided that it still has the template that `seen` had.
    fn same_stack(&self, draft: &Draft, seen: &Stack) -> Result<Stack, Refusal> {
        let stack = self.stack(draft.fleet)?;
        if stack.template != seen.template {
            return Err(Refusal::new(
                RefusalKind::Busy,
                "Another request has just changed the stack. Send this one again.",
            ));
        }
        Ok(stack.clone())
    }
}
