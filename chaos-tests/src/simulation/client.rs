//! Calls to the API, in memory. They go to each live conductor in turn.

use axum::body::{Body, to_bytes};
use axum::response::Response;
use http::{Method, Request};
use serde_json::Value;
use tower::ServiceExt;

use super::{Member, Simulation};

/// The status, and the body, which is null if it is not JSON.
pub type Reply = (u16, Value);

pub(crate) async fn read(response: Response) -> Reply {
    let (head, body) = response.into_parts();
    let bytes = to_bytes(body, usize::MAX).await.expect("a body in memory can be read");
    (head.status.as_u16(), serde_json::from_slice(&bytes).unwrap_or_default())
}

impl Member {
    /// `None` if it crashes first.
    pub async fn answer(&self, head: http::request::Builder, body: &Value) -> Option<Response> {
        let request = head.header("X-OpenStack-Ironic-API-Version", "latest").body(if body.is_null() {
            Body::empty()
        } else {
            body.to_string().into()
        });
        tokio::select! {
            biased;
            () = self.link.crashed.cancelled() => None,
            Ok(response) = self.router.clone().oneshot(request.expect("the path is valid")) => Some(response),
        }
    }
}

impl Simulation {
    /// If the conductor crashes before it answers, the request goes to another, as a careful client's
    /// would. So a POST has an `Idempotency-Key`, and any other request may be refused as a repeat.
    pub async fn send(&self, method: Method, path: &str, body: &Value) -> Response {
        let number = self.requests.replace(self.requests.get() + 1);
        loop {
            let choose = async || {
                let live = self.live();
                live.get(number.checked_rem(live.len())?).cloned()
            };
            let member = self.wait_for("a live conductor", choose).await;
            let head = Request::builder().method(&method).uri(path).header("Idempotency-Key", number);
            if let Some(response) = member.answer(head, body).await {
                return response;
            }
        }
    }

    /// What a conductor's own `/readyz` says.
    pub async fn is_ready(&self, name: &str) -> bool {
        let member = self.members.borrow().iter().find(|member| member.name == name).cloned();
        let member = member.unwrap_or_else(|| panic!("there is no {name}"));
        let answer = member.answer(Request::get("/readyz"), &Value::Null).await;
        answer.is_some_and(|answer| answer.status().is_success())
    }

    async fn call(&self, method: Method, path: &str, body: Value) -> Reply {
        read(self.send(method, path, &body).await).await
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.call(Method::GET, path, Value::Null).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        self.call(Method::POST, path, body).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Reply {
        self.call(Method::PUT, path, body).await
    }

    pub async fn patch(&self, path: &str, body: Value) -> Reply {
        self.call(Method::PATCH, path, body).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        self.call(Method::DELETE, path, Value::Null).await
    }

    /// The first page of a list, whose items are under the last word of its path.
    pub async fn list(&self, path: &str) -> Vec<Value> {
        let plural = path.split('?').next().and_then(|route| route.rsplit('/').next()).unwrap_or_default();
        let (status, page) = self.get(path).await;
        page[plural].as_array().unwrap_or_else(|| panic!("{path} answered {status}: {page}")).clone()
    }
}
