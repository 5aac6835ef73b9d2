//! `/heat/v1`.

use super::operation::{Operation, operation};

const TEMPLATE: &str = "stack_name template:any files:map environment:any environment_files:text[] parameters:map \
                        clear_parameters:text[] disable_rollback:flag timeout_mins:integer tags:any";
const STACK_FILTERS: &str = "id name stack_name status action stack_status tags limit:integer marker sort_dir:asc|desc \
                             show_deleted:flag show_hidden:flag show_nested:flag global_tenant:flag";
const EVENT_FILTERS: &str = "resource_name resource_type resource_action resource_status limit:integer marker sort_dir:asc|desc nested_depth";

fn on(method: &'static str, rest: &str, status: u16, summary: &str) -> Operation {
    operation(method, format!("/heat/v1/{{project}}/{rest}"), status, summary)
}

#[rustfmt::skip]
pub fn operations() -> Vec<Operation> {
    let mut all = vec![
        on("GET", "stacks", 200, "List stacks").query(STACK_FILTERS),
        on("GET", "stacks/detail", 200, "List stacks in detail").query(STACK_FILTERS),
        on("POST", "stacks", 201, "Create a stack").body(TEMPLATE),
        on("POST", "stacks/preview", 200, "Say what a stack would have").body(TEMPLATE),
        on("GET", "stacks/{stack}", 302, "Find a stack by its name or id"),
        on("GET", "stacks/{stack}/{id}", 200, "Show a stack").query("resolve_outputs:flag"),
        on("POST", "validate", 200, "Check a template").body(TEMPLATE),
        on("GET", "build_info", 200, "Show the release"),
        on("GET", "resource_types", 200, "List resource types"),
        on("GET", "resource_types/{type}", 200, "Show a resource type"),
        on("GET", "template_versions", 200, "List template versions"),
        on("GET", "template_versions/{version}/functions", 200, "List a version's functions"),
    ];
    all.extend(["stacks/{stack}", "stacks/{stack}/{id}"].into_iter().flat_map(of_stack));
    all
}

#[rustfmt::skip]
fn of_stack(stack: &str) -> Vec<Operation> {
    let on = |method, rest: &str, status, summary: &str| on(method, &format!("{stack}{rest}"), status, summary);
    vec![
        on("PUT", "", 202, "Update a stack").body(TEMPLATE),
        on("PATCH", "", 202, "Update a stack, and keep what is left out").body(TEMPLATE),
        on("DELETE", "", 204, "Delete a stack"),
        on("PUT", "/preview", 200, "Say what a PUT would change").body(TEMPLATE),
        on("PATCH", "/preview", 200, "Say what a PATCH would change").body(TEMPLATE),
        on("POST", "/actions", 200, "Cancel an update").body("cancel_update:any cancel_without_rollback:any"),
        on("GET", "/template", 200, "Show its template"),
        on("GET", "/files", 200, "Show its files"),
        on("GET", "/environment", 200, "Show its environment"),
        on("GET", "/outputs", 200, "List its outputs"),
        on("GET", "/outputs/{key}", 200, "Show an output"),
        on("GET", "/resources", 200, "List its resources").query("nested_depth with_detail:flag name type status action physical_resource_id"),
        on("GET", "/resources/{resource}", 200, "Show a resource"),
        on("GET", "/resources/{resource}/metadata", 200, "Show a resource's metadata"),
        on("GET", "/events", 200, "List its events").query(EVENT_FILTERS),
        on("GET", "/resources/{resource}/events", 200, "List a resource's events").query(EVENT_FILTERS),
        on("GET", "/resources/{resource}/events/{event}", 200, "Show an event"),
        on("GET", "/snapshots", 200, "List its snapshots"),
        on("POST", "/snapshots", 200, "Take a snapshot").body("name"),
        on("GET", "/snapshots/{snapshot}", 200, "Show a snapshot"),
        on("DELETE", "/snapshots/{snapshot}", 204, "Delete a snapshot"),
        on("POST", "/snapshots/{snapshot}/restore", 202, "Restore a snapshot"),
    ]
}
