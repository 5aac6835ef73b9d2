//! The web console: static files inside the binary. It has no access of its own, and calls the API as any
//! client does.

use axum::http::HeaderName;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{IntoResponse, Response};

use crate::call::Call;
use crate::error::Answer;
use crate::route::{Route, Rule, get};

/// With trusted types and no policy to make them, the browser itself refuses to parse a string as HTML.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(HeaderName, &str); 4] = [
    (CONTENT_SECURITY_POLICY, POLICY),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (REFERRER_POLICY, "same-origin"),
    // An upgrade must not leave a browser with modules of two releases.
    (CACHE_CONTROL, "no-cache"),
];

macro_rules! assets {
    ($($content_type:literal: $($name:literal)+;)+) => {
        &[$($(($name, $content_type, include_str!(concat!("assets/", $name))),)+)+]
    };
}

/// Name, content type and content.
const ASSETS: &[(&str, &str, &str)] = assets! {
    "text/css; charset=utf-8": "console.css";
    "image/svg+xml": "icon.svg";
    "text/javascript; charset=utf-8":
        "actions.js" "address.js" "api.js" "catalogue.js" "conductors.js" "credentials.js" "dialog.js"
        "dom.js" "fleet.js" "groups.js" "hints.js" "history.js" "instances.js" "inventory.js" "listing.js"
        "login.js" "main.js" "map.js" "node.js" "nodes.js" "overview.js" "pages.js" "parts.js" "problems.js"
        "reading.js" "rollouts.js" "search.js" "serial.js" "stacks.js" "tickets.js" "upkeep.js";
};

pub fn routes() -> Vec<Route> {
    let index = async |_| Ok(page("text/html; charset=utf-8", include_str!("assets/index.html")));
    vec![
        get("/ui", Rule::Open, index, "Serve the console's page"),
        get("/ui/{file}", Rule::Open, asset, "Serve one of its files"),
    ]
}

async fn asset(call: Call) -> Answer {
    let found = ASSETS.iter().find(|(name, ..)| *name == call.ident());
    let (_, content_type, content) =
        found.ok_or_else(|| ironlease_types::Refusal::not_found("File", call.ident()))?;
    Ok(page(content_type, content))
}

fn page(content_type: &'static str, content: &'static str) -> Response {
    (HEADERS, [(CONTENT_TYPE, content_type)], content).into_response()
}
