//! One simulated machine, and a driver that points at it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use ironlease_drivers::transport::{RequestBody, ResponseBody, Route, TransportError};
use ironlease_drivers::{Bmc, DriverError, Drivers, Hardware, NoPermit, Permit, Permits, Terms, Transport};
use ironlease_sim::{CommandKind, MachineFault, Sim, SimConfig};
use ironlease_types::Evidence;
use ironlease_types::hardware::{Action, BootDevice, BootMode, Observation, Power};
use prometheus::Registry;

pub const BASE: &str = "http://sim.test";
pub const ON: Action = Action::SetPower(Power::On);
pub const OFF: Action = Action::SetPower(Power::Off);
pub const FROM_CD: Action = Action::SetBootDevice { device: BootDevice::Cdrom, persistent: true, mode: None };
pub const LEGACY: Action = Action::SetBootMode(BootMode::Bios);

pub fn insert(name: &str) -> Action {
    Action::InsertMedia(format!("{BASE}/images/{name}").parse().unwrap())
}

pub fn insert_config_drive(name: &str) -> Action {
    Action::InsertConfigDrive(format!("{BASE}/{name}").parse().unwrap())
}

pub fn deploy(image: &str) -> [Action; 5] {
    [OFF, insert(image), FROM_CD, ON, Action::AwaitBoot]
}

pub fn guarded(info: serde_json::Map<String, serde_json::Value>) -> ironlease_types::Guarded {
    ironlease_types::Guarded::new("driver_info", info).unwrap()
}

pub struct Rig {
    pub sim: Sim,
    pub drivers: Drivers,
    pub registry: Registry,
    pub bmc: Bmc,
    pub terms: Terms,
}

impl Rig {
    pub fn new(faults: &[MachineFault]) -> Self {
        let sim = Sim::new(SimConfig { latency: Duration::from_millis(5), ..SimConfig::default() });
        sim.set_faults(0, faults);
        Self::over(sim.transport(), &sim, BASE)
    }

    pub fn ipmi(faults: &[MachineFault]) -> Self {
        let mut rig = Self::new(faults);
        rig.bmc = Bmc {
            driver: ironlease_drivers::IPMI,
            driver_info: guarded(Sim::ipmi_driver_info("sim-0000", 623)),
            machine: None,
            before_start: None,
        };
        rig
    }

    pub fn over(transport: Arc<dyn Transport>, sim: &Sim, base_url: &str) -> Self {
        let registry = Registry::new();
        Self {
            sim: sim.clone(),
            drivers: Drivers::new(transport, &registry)
                .with_user_agent("ironlease/0 (c1)")
                .with_datagrams(sim.datagrams()),
            registry,
            bmc: Bmc {
                driver: ironlease_drivers::REDFISH,
                driver_info: guarded(sim.driver_info(base_url, 0)),
                machine: None,
                before_start: None,
            },
            terms: Terms {
                permits: Some(Grants::new(|_| Ok(usize::MAX))),
                request_timeout: Duration::from_secs(30),
                retry_for: Duration::from_secs(60),
                settle_for: Duration::from_secs(120),
            },
        }
    }

    pub fn set(&mut self, key: &str, value: impl Into<serde_json::Value>) {
        let mut info = self.bmc.driver_info.expose();
        info.insert(key.into(), value.into());
        self.bmc.driver_info = guarded(info);
    }

    pub fn unset(&mut self, key: &str) {
        self.set(key, serde_json::Value::Null);
    }

    pub async fn perform(&self, action: &Action) -> Result<Observation, DriverError> {
        self.drivers.perform(&self.bmc, action, &self.terms).await
    }

    pub async fn run(&self, actions: &[Action]) -> Result<(), DriverError> {
        for action in actions {
            self.perform(action).await?;
        }
        Ok(())
    }

    pub async fn failure(&self, actions: &[Action]) -> Evidence {
        match self.run(actions).await {
            Err(DriverError::Failed(evidence)) => evidence,
            other => panic!("expected evidence under {:?}, got {other:?}", self.sim.machine(0).faults),
        }
    }

    pub fn commands(&self) -> Vec<CommandKind> {
        self.sim.machine(0).commands.iter().map(|command| command.what).collect()
    }
}

/// From the number of a grant, how many checks its permit stays live for.
pub struct Grants {
    granted: AtomicUsize,
    live_checks: fn(usize) -> Result<usize, NoPermit>,
}

impl Grants {
    pub fn new(live_checks: fn(usize) -> Result<usize, NoPermit>) -> Arc<Self> {
        Arc::new(Self { granted: AtomicUsize::new(0), live_checks })
    }

    pub fn granted(&self) -> usize {
        self.granted.load(Ordering::SeqCst)
    }
}

#[async_trait]
impl Permits for Grants {
    async fn grant(&self) -> Result<Arc<dyn Permit>, NoPermit> {
        let live_checks = (self.live_checks)(self.granted.fetch_add(1, Ordering::SeqCst))?;
        Ok(Arc::new(Countdown { live_checks, checks: AtomicUsize::new(0) }))
    }
}

struct Countdown {
    live_checks: usize,
    checks: AtomicUsize,
}

impl Permit for Countdown {
    fn is_live(&self) -> bool {
        self.checks.fetch_add(1, Ordering::SeqCst) < self.live_checks
    }
}

pub type Scripted = Result<Response<Bytes>, TransportError>;

/// A server that is one function.
pub fn script(answer: impl Fn(&Request<Bytes>) -> Scripted + Send + Sync + 'static) -> Arc<dyn Transport> {
    Arc::new(Script(answer))
}

pub fn reply(status: u16, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Scripted {
    let head = headers.iter().fold(Response::builder(), |head, (name, value)| head.header(*name, *value));
    Ok(head.status(status).body(body.into()).unwrap())
}

struct Script<F>(F);

#[async_trait]
impl<F: Fn(&Request<Bytes>) -> Scripted + Send + Sync> Transport for Script<F> {
    async fn exchange(
        &self,
        request: Request<RequestBody>,
        _: &Route,
    ) -> Result<Response<ResponseBody>, TransportError> {
        let response = self.0(&request.map(|body| body.release().unwrap()))?;
        Ok(response.map(|body| stream::iter([Ok(body)]).boxed()))
    }
}
