//! Routes. Each is declared once, beside its handler, and that declaration is all that the router, the
//! gate and `/openapi.json` know of it.

use std::fmt::Display;
use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, on};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use strum::IntoEnumIterator;

use crate::Api;
use crate::access::Gate;
pub use crate::access::policy::Rule;
use crate::call::Call;
use crate::error::Answer;
use crate::openapi::{JSON, members, schema};

/// Makes a schema. It is called only when `/openapi.json` is asked for.
pub type Describe = fn(&mut SchemaGenerator) -> Schema;

/// One method on one path.
pub struct Route {
    /// `None` stands for the methods that the path has no other route for.
    pub method: Option<Method>,
    /// Such as `/v1/nodes/{node}`.
    pub path: String,
    pub rule: Rule,
    pub summary: String,
    /// The status of its usual success.
    pub status: StatusCode,
    pub query: Vec<Parameter>,
    pub body: Option<Describe>,
    /// The media type and schema of its usual success.
    pub answer: Option<(&'static str, Describe)>,
    pub reads_log: bool,
    refuses_unknown_parameters: bool,
    since: u32,
    method_since: u32,
    handler: Box<dyn Fn(Call, StatusCode) -> BoxFuture<'static, Answer> + Send + Sync>,
}

/// A parameter of the query.
pub struct Parameter {
    pub name: &'static str,
    /// Its type, as [`schema`] reads it.
    pub shape: String,
    /// The version of Ironic's API that brought it.
    pub since: Option<u32>,
}

/// What a handler gives on success: a whole response, or `()` for the route's status with no body.
pub trait Reply: 'static {
    const HAS_BODY: bool;

    fn with_status(self, status: StatusCode) -> Response;
}

impl Reply for Response {
    const HAS_BODY: bool = true;

    fn with_status(self, _: StatusCode) -> Response {
        self
    }
}

impl Reply for () {
    const HAS_BODY: bool = false;

    fn with_status(self, status: StatusCode) -> Response {
        status.into_response()
    }
}

macro_rules! constructors {
    ($($name:ident: $method:expr,)*) => {$(
        pub fn $name<R: Reply, F: Future<Output = Answer<R>> + Send + 'static>(
            path: impl Into<String>,
            rule: Rule,
            handler: impl Fn(Call) -> F + Send + Sync + 'static,
            summary: impl Into<String>,
        ) -> Route {
            let path: String = path.into();
            Route {
                method: $method,
                rule,
                summary: summary.into(),
                status: if R::HAS_BODY { StatusCode::OK } else { StatusCode::NO_CONTENT },
                query: Vec::new(),
                body: None,
                answer: R::HAS_BODY.then_some((JSON, |_| schema("map"))),
                reads_log: false,
                // Ironic and Heat ignore them on most routes.
                refuses_unknown_parameters: path.starts_with("/fleet/"),
                since: 1,
                method_since: 1,
                handler: Box::new(move |call, status| {
                    handler(call).map_ok(move |reply| reply.with_status(status)).boxed()
                }),
                path,
            }
        }
    )*};
}

constructors! {
    get: Some(Method::GET),
    post: Some(Method::POST),
    put: Some(Method::PUT),
    patch: Some(Method::PATCH),
    delete: Some(Method::DELETE),
    other_methods: None,
}

impl Route {
    /// Sets the status, which is otherwise 200, or 204 if the handler gives `()`. Only 200 and 201 have a body,
    /// unless [`answers`](Self::answers) follows.
    pub fn status(self, status: u16) -> Self {
        let answer = self.answer.filter(|_| matches!(status, 200 | 201));
        Self { status: StatusCode::from_u16(status).expect("a route's status is valid"), answer, ..self }
    }

    /// Takes these query parameters, written as `marker limit:integer wait:flag dir:asc|desc`, and refuses
    /// any other: a misspelt filter must not pass for no filter.
    pub fn query(mut self, list: &'static str) -> Self {
        let parameter = |(name, shape): (_, &str)| Parameter { name, shape: shape.into(), since: None };
        self.query.extend(members(list).map(parameter));
        Self { refuses_unknown_parameters: true, ..self }
    }

    /// As [`query`](Self::query), but other parameters are ignored.
    pub fn loose_query(self, list: &'static str) -> Self {
        Self { refuses_unknown_parameters: false, ..self.query(list) }
    }

    /// Takes a query parameter that is one of an enum's words.
    pub fn choice<T: IntoEnumIterator + Display>(mut self, name: &'static str) -> Self {
        let shape = Vec::from_iter(T::iter().map(|word| word.to_string())).join("|");
        self.query.push(Parameter { name, shape, since: None });
        self
    }

    /// The type that the handler reads with [`Call::json`].
    pub fn body<T: JsonSchema>(self) -> Self {
        self.body_schema(T::json_schema)
    }

    pub fn body_schema(self, describe: Describe) -> Self {
        Self { body: Some(describe), ..self }
    }

    /// The type that the handler answers with.
    pub fn answers<T: JsonSchema>(self) -> Self {
        self.answer_schema(SchemaGenerator::subschema_for::<T>)
    }

    pub fn answer_schema(self, describe: Describe) -> Self {
        Self { answer: Some((JSON, describe)), ..self }
    }

    /// Sets the media type of an answer that is not JSON.
    pub fn streams(self, media_type: &'static str) -> Self {
        Self { answer: Some((media_type, |_| schema("text"))), ..self }
    }

    /// Says that the handler reads the event log, which admission counts as several lists.
    pub fn reading_log(self) -> Self {
        Self { reads_log: true, ..self }
    }

    /// Before this version of Ironic's API the route is a 404.
    pub fn since(self, since: u32) -> Self {
        Self { since, ..self }
    }

    /// Before this version of Ironic's API the route is a 405.
    pub fn method_since(self, method_since: u32) -> Self {
        Self { method_since, ..self }
    }

    /// Answers a request that the gate has let through.
    pub async fn serve(&self, api: &Arc<Api>, head: Parts, body: Bytes) -> Answer {
        let call = Call::new(api, self.rule, head, body).await?;
        if call.origin.project.is_some() {
            // A read checks that the path is the project's, before anything else can tell of its record.
            call.read(|_| Ok(())).await?;
        }
        call.version.require_method(self.method_since)?;
        call.version.require_route(self.since)?;
        if self.refuses_unknown_parameters {
            call.allow_params(self.query.iter().map(|parameter| parameter.name))?;
        }
        (self.handler)(call, self.status).await
    }
}

/// A route for a method or a path that does not exist. The edge writes its body.
pub fn refusal(path: &str, rule: Rule, status: u16) -> Route {
    other_methods(path, rule, async |_| Ok(()), "").status(status)
}

/// Puts each route behind the gate. Only an admin learns that a path or a method does not exist.
pub fn router(routes: impl IntoIterator<Item = Route>, gate: &Arc<Gate>) -> Router<Arc<Api>> {
    let guarded = |route: Route| {
        let (route, gate) = (Arc::new(route), gate.clone());
        move |State(api): State<Arc<Api>>, request: Request| async move { gate.guard(&api, &route, request).await }
    };
    let router = routes.into_iter().fold(Router::new(), |router, route| {
        let path = route.path.clone();
        match route.method.clone().and_then(|method| method.try_into().ok()) {
            Some(method) => router.route(&path, on(method, guarded(route))),
            None => router.route(&path, MethodRouter::new().fallback(guarded(route))),
        }
    });
    let refuse = |status| guarded(refusal("", Rule::Admin, status));
    router.method_not_allowed_fallback(refuse(405)).fallback(refuse(404))
}
