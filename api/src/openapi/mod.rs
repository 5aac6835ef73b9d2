//! `/openapi.json`. Ironic's resources are described by their own tables of fields and filters; the other
//! routes by the lists here, which a test holds against the router.

mod fleet;
mod heat;
mod ironic;
mod operation;

use axum::routing::get;
use serde_json::{Value, json};

pub use self::operation::Operation;
use crate::Routes;
use crate::call::ok;

pub fn routes() -> Routes {
    // Made anew each time: few ask for it, and none should pay for its memory.
    Routes::new().route("/openapi.json", get(async || ok(&document())))
}

/// Every method and path of the three APIs.
pub fn operations() -> Vec<Operation> {
    [ironic::operations(), fleet::operations(), heat::operations()].into_iter().flatten().collect()
}

fn document() -> Value {
    let (mut paths, mut schemas) = (json!({}), operation::error_schemas());
    for operation in operations() {
        paths[&operation.path][operation.method.to_lowercase()] = operation.describe();
        if let Some((name, schema)) = operation.component {
            schemas[name] = schema;
        }
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Ironlease",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "/v1 is described as of Ironic's latest API version; x-since is the version that brought a field or filter.",
        },
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"basic": {"type": "http", "scheme": "basic"}, "token": {"type": "http", "scheme": "bearer"}},
        },
        // The empty one is for a conductor without logins.
        "security": [{}, {"basic": []}, {"token": []}],
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    /// axum lists a router's routes only in its debug output.
    fn served(routes: &crate::Routes) -> BTreeSet<String> {
        let debug = format!("{routes:?}");
        let (endpoints, paths) = debug.split_once("paths: {").unwrap();
        let quoted = |text: &str| text.split('"').nth(1).map(str::to_owned);
        let paths = paths.split("\"}").next().unwrap().split("RouteId(").skip(1);
        let mut served = BTreeSet::new();
        for (id, path) in paths.map(|entry| (entry.split(')').next().unwrap(), quoted(entry).unwrap())) {
            let endpoint = endpoints.split(&format!("RouteId({id}):")).nth(1).unwrap();
            let allowed = endpoint.split("allow_header: ").nth(1).unwrap();
            // A route for any method names none.
            let methods = if allowed.starts_with("Skip") {
                "GET,POST,PUT,PATCH,DELETE".into()
            } else {
                quoted(allowed).unwrap()
            };
            served.extend(
                methods
                    .split(',')
                    .filter(|method| *method != "HEAD")
                    .map(|method| format!("{method} {path}")),
            );
        }
        served
    }

    #[test]
    fn the_document_has_exactly_the_routes_that_are_served() {
        let fleet = crate::fleet::routes().merge(crate::fleet::drain::routes(Default::default()));
        let served = served(&crate::ironic::routes().merge(fleet).merge(crate::heat::routes()));
        let lines: Vec<_> =
            super::operations().iter().map(|it| format!("{} {}", it.method, it.path)).collect();
        let described: BTreeSet<_> = lines.iter().cloned().collect();
        let [undescribed, unserved] =
            [served.difference(&described), described.difference(&served)].map(Vec::from_iter);
        assert!(
            undescribed.is_empty() && unserved.is_empty(),
            "add to api/src/openapi: {undescribed:#?}\nremove: {unserved:#?}"
        );
        assert_eq!(lines.len(), described.len(), "an operation is described twice");
    }
}
