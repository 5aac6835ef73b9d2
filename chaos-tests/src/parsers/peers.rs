//! What comes over a network: requests, and the answers of BMCs and image servers. No socket is opened.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{Method, Request, Response, Uri};
use ironlease_drivers::ipmi::message::Message;
use ironlease_drivers::ipmi::packet::Packet;
use ironlease_drivers::ipmi::rakp::{Exchange, Suite};
use ironlease_drivers::transport::{RequestBody, ResponseBody, Route, TransportError};
use ironlease_drivers::{Bmc, Drivers, Hardware, ImageChecker, Terms, Transport};
use ironlease_sim::{Sim, SimConfig};
use ironlease_types::ImageSource;
use ironlease_types::hardware::Action;
use serde_json::{Map, Value, json};

use crate::simulation::{SIM_URL, Scenario};

/// `METHOD PATH`, and on the next lines a JSON body. There is one node, `node`.
pub fn api(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let (line, body) = text.split_once('\n').unwrap_or((&text, ""));
    let Some((Ok(method), path)) =
        line.split_once(' ').map(|(method, path)| (method.parse::<Method>(), path))
    else {
        return;
    };
    if !path.starts_with('/') || path.parse::<Uri>().is_err() {
        return;
    }
    let body = serde_json::from_str(body).unwrap_or_default();
    Scenario { conductors: 1, poll_interval: Duration::ZERO, ..Scenario::new(0, 0) }.run(async |world| {
        assert_eq!(world.post("/v1/nodes", json!({"name": "node", "driver": "fake-hardware"})).await.0, 201);
        assert_ne!(world.send(method, path, &body).await.status(), 500);
    });
}

/// The simulator, except that the input is the answer to whatever has `part` in its path. If both are
/// JSON objects, it is laid over the answer.
struct Tampered {
    sim: Arc<dyn Transport>,
    part: &'static str,
    input: Bytes,
}

#[async_trait]
impl Transport for Tampered {
    async fn exchange(
        &self,
        request: Request<RequestBody>,
        route: &Route,
    ) -> Result<Response<ResponseBody>, TransportError> {
        if !request.uri().path().contains(self.part) {
            return self.sim.exchange(request, route).await;
        }
        let honest: Vec<_> = self.sim.exchange(request, route).await?.into_body().try_collect().await?;
        let object = |bytes: &[u8]| serde_json::from_slice::<Map<String, Value>>(bytes).ok();
        let body = match object(&honest.concat()).zip(object(&self.input)) {
            Some((honest, over)) => {
                Value::Object(honest.into_iter().chain(over).collect()).to_string().into()
            }
            None => self.input.clone(),
        };
        Ok(Response::new(stream::iter([Ok(body)]).boxed()))
    }
}

fn with_tampered(part: &'static str, data: &[u8], test: impl AsyncFnOnce(&Sim, Arc<Tampered>)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime can be made").block_on(async {
        let sim = Sim::new(SimConfig { machines: 1, ..SimConfig::default() });
        test(&sim, Arc::new(Tampered { sim: sim.transport(), part, input: Bytes::copy_from_slice(data) }))
            .await;
    });
}

pub fn redfish(data: &[u8]) {
    with_tampered("/Systems/", data, async |sim, transport| {
        let drivers = Drivers::new(transport, &prometheus::Registry::new());
        let bmc = Bmc {
            driver: ironlease_drivers::REDFISH,
            driver_info: ironlease_types::Guarded::new("driver_info", sim.driver_info(SIM_URL, 0))
                .unwrap_or_default(),
            machine: None,
            before_start: None,
        };
        for action in [Action::ReadPower, Action::FindMediaDrive, Action::Inspect, Action::ReadEventLog] {
            let _ = drivers.perform(&bmc, &action, &Terms::one_read(Duration::from_secs(1))).await;
        }
    });
}

/// As the start of an image, and as a file of checksums.
pub fn image_check(data: &[u8]) {
    for (part, checksum) in [("good.iso", None), ("SHA256SUMS", Some(format!("{SIM_URL}/images/SHA256SUMS")))]
    {
        with_tampered(part, data, async |_, transport| {
            let url = format!("{SIM_URL}/images/good.iso").parse().expect("it is a URL");
            let checker = ImageChecker::new(transport, Scenario::new(0, 0).image_limits);
            let _ = checker.check(&ImageSource::new(url, checksum)).await;
        });
    }
}

pub fn ipmi(data: &[u8]) {
    let _ = Packet::read(data).map(|packet| Message::read(packet.payload));
    if let Some(message) = Message::read(data) {
        assert_eq!(Message::read(&message.write()).map(|again| again.data), Some(message.data));
    }
    for suite in Suite::ALL {
        let (id, nonce) = ([1; 4], [2; 16]);
        let exchange = Exchange {
            suite,
            console_id: id,
            bmc_id: id,
            console_nonce: nonce,
            bmc_nonce: nonce,
            bmc_guid: nonce,
            role: 4,
            username: Vec::new(),
        };
        let (keys, _) = exchange.keys(b"password");
        let _ = (suite.is_named_in(data), keys.open(id, data));
        let message = &data[..data.len().min(255)];
        assert_eq!(keys.open(id, &keys.seal(id, 1, message)).as_deref(), Some(message));
    }
}
