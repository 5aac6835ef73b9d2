//! All that conductors can reach: the simulator, the agents, and the receiver of their webhook. No socket is opened.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use http::{Request, Response, StatusCode};
use ironlease_drivers::transport::{RequestBody, ResponseBody, Route, Transport, TransportError};
use ironlease_sim::Sim;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

pub const SIM_URL: &str = "http://sim.test";
pub(super) const WEBHOOK_URL: &str = "http://repairs.test/tickets";
pub const WEBHOOK_SECRET: &str = "webhook-secret";

/// One request to the webhook's receiver.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub at: Instant,
    pub event: Value,
    pub answer: StatusCode,
}

type Interceptor = Arc<dyn Fn(&Request<RequestBody>) -> Option<TransportError> + Send + Sync>;

pub struct Network {
    sim: Arc<dyn Transport>,
    interceptor: Mutex<Interceptor>,
    webhook_answer: Mutex<StatusCode>,
    deliveries: Mutex<Vec<Delivery>>,
    pub(super) agents: super::agents::Agents,
}

impl Network {
    pub(super) fn new(sim: &Sim) -> Self {
        Self {
            sim: sim.transport(),
            interceptor: Mutex::new(Arc::new(|_| None)),
            webhook_answer: Mutex::new(StatusCode::NO_CONTENT),
            deliveries: Mutex::default(),
            agents: Default::default(),
        }
    }

    /// From now on `interceptor` sees each request first, inside its sender's call, and may fail it.
    pub fn intercept(
        &self,
        interceptor: impl Fn(&Request<RequestBody>) -> Option<TransportError> + Send + Sync + 'static,
    ) {
        *self.interceptor.lock() = Arc::new(interceptor);
    }

    /// Whether machines are cut off from the conductors, as by a switch or DHCP.
    pub fn set_boot_network_down(&self, is_down: bool) {
        self.agents.is_cut_off.store(is_down, std::sync::atomic::Ordering::Relaxed);
    }

    pub fn answer_webhooks_with(&self, status: StatusCode) {
        *self.webhook_answer.lock() = status;
    }

    /// Accepted or not, oldest first.
    pub fn deliveries(&self) -> Vec<Delivery> {
        self.deliveries.lock().clone()
    }
}

#[async_trait]
impl Transport for Network {
    async fn exchange(
        &self,
        request: Request<RequestBody>,
        route: &Route,
    ) -> Result<Response<ResponseBody>, TransportError> {
        let interceptor = self.interceptor.lock().clone();
        if let Some(error) = interceptor(&request) {
            return Err(error);
        }
        if let Some(answer) = self.agents.answer(&request) {
            return answer;
        }
        if request.uri() != WEBHOOK_URL {
            return self.sim.exchange(request, route).await;
        }
        let event = serde_json::from_slice(&request.body().release()?).expect("a webhook's body is JSON");
        let answer = *self.webhook_answer.lock();
        self.deliveries.lock().push(Delivery { at: Instant::now(), event, answer });
        let mut response = Response::new(stream::empty().boxed());
        *response.status_mut() = answer;
        Ok(response)
    }
}
