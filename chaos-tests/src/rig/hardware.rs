//! A rigged conductor's drivers, and its way to the BMCs.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_trait::async_trait;
use http::header::USER_AGENT;
use http::{HeaderValue, Method, Request, Response};
use ironlease_cluster::store::Revision;
use ironlease_drivers::console::Terminal;
use ironlease_drivers::ipmi::{Datagrams, Link};
use ironlease_drivers::objects::Chunks;
use ironlease_drivers::transport::{RequestBody, ResponseBody, Route, TransportError};
use ironlease_drivers::{Bmc, DriverError, Hardware, NoPermit, Permit, Permits, Terms, Transport};
use ironlease_types::Evidence;
use ironlease_types::hardware::{Action, Observation};
use serde::Serialize;
use uuid::Uuid;

use super::{Moment, Rig, Switch};

/// Stands as the sender in a BMC's log. It is made after a command's permit was granted and before
/// its last check, so however late the command lands, its permit was live at `at`. A datagram's is made just after that check.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Stamp {
    pub conductor: String,
    pub at: Duration,
    /// The latest revision that the conductor knew of.
    pub seen: Revision,
}

impl Stamp {
    fn text(Rig(rig): &Rig) -> String {
        format!("{} {} {}", rig.conductor, (rig.clock)().as_micros(), rig.seen.load(Ordering::SeqCst))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        Some(Self {
            conductor: words.next()?.to_owned(),
            at: Duration::from_micros(words.next()?.parse().ok()?),
            seen: words.next()?.parse().ok()?,
        })
    }
}

/// A way to the BMCs.
pub(super) struct RiggedWay<T> {
    pub rig: Rig,
    pub inner: T,
}

#[async_trait]
impl Transport for RiggedWay<Arc<dyn Transport>> {
    async fn exchange(
        &self,
        mut request: Request<RequestBody>,
        route: &Route,
    ) -> Result<Response<ResponseBody>, TransportError> {
        if self.rig.knobs().is_cut_from_bmcs {
            return Err(TransportError::ConnectFailed("there is no route to it".into()));
        }
        if request.method() == Method::GET {
            return self.inner.exchange(request, route).await;
        }
        if let Ok(text) = HeaderValue::try_from(Stamp::text(&self.rig)) {
            request.headers_mut().insert(USER_AGENT, text);
        }
        self.rig.reach(Moment::BeforeCommand).await;
        let response = self.inner.exchange(request, route).await;
        self.rig.reach(Moment::AfterCommand).await;
        response
    }
}

#[async_trait]
impl Datagrams for RiggedWay<Arc<dyn Datagrams>> {
    async fn connect(&self, host: &str, port: u16) -> io::Result<Box<dyn Link>> {
        Ok(Box::new(RiggedWay { rig: self.rig.clone(), inner: self.inner.connect(host, port).await? }))
    }
}

#[async_trait]
impl Link for RiggedWay<Box<dyn Link>> {
    fn send(&mut self, datagram: &[u8]) -> io::Result<()> {
        if self.rig.knobs().is_cut_from_bmcs {
            return Err(io::ErrorKind::HostUnreachable.into());
        }
        self.inner.send(&ironlease_sim::with_sender(&Stamp::text(&self.rig), datagram))
    }

    async fn receive(&mut self) -> io::Result<Vec<u8>> {
        self.inner.receive().await
    }
}

pub(super) struct RiggedHardware {
    pub rig: Rig,
    pub inner: Arc<dyn Hardware>,
}

impl RiggedHardware {
    fn rigged(&self, terms: &Terms) -> Terms {
        if self.rig.knobs().panics && self.rig.strikes() {
            super::inject_panic();
        }
        let mut terms = terms.clone();
        if self.rig.is_off(Switch::PermitCheck) && terms.permits.is_some() {
            terms.permits = Some(Arc::new(Unchecked));
        }
        terms
    }
}

#[async_trait]
impl Hardware for RiggedHardware {
    async fn perform(&self, bmc: &Bmc, action: &Action, terms: &Terms) -> Result<Observation, DriverError> {
        let is_left_out = *action == Action::EjectMedia && self.rig.is_off(Switch::Ejection);
        let action = if is_left_out { &Action::ReadPower } else { action };
        let mut answer = self.inner.perform(bmc, action, &self.rigged(terms)).await;
        if let Err(DriverError::Failed(evidence)) = &mut answer
            && evidence.cause.is_out_of_reach()
            && self.rig.is_off(Switch::SecondOpinion)
        {
            evidence.cause = ironlease_types::Cause::BmcLoginRefused;
        }
        // Only an actor's step has permits, and is always followed by a decision.
        super::DECISION_PANICS
            .set(self.rig.knobs().decisions_panic && terms.permits.is_some() && answer.is_ok());
        answer
    }

    async fn read_disk(&self, bmc: &Bmc, seed: Uuid) -> Result<Chunks, Evidence> {
        self.inner.read_disk(bmc, seed).await
    }

    async fn write_disk(&self, bmc: &Bmc, data: Chunks) -> Result<Uuid, Evidence> {
        self.inner.write_disk(bmc, data).await
    }

    async fn relay_console(&self, bmc: &Bmc, terminal: &mut Terminal) -> Result<Evidence, Evidence> {
        self.inner.relay_console(bmc, terminal).await
    }

    async fn close(&self) {
        self.inner.close().await;
    }
}

struct Unchecked;

#[async_trait]
impl Permits for Unchecked {
    async fn grant(&self) -> Result<Arc<dyn Permit>, NoPermit> {
        Ok(Arc::new(Self))
    }
}

impl Permit for Unchecked {
    fn is_live(&self) -> bool {
        true
    }
}
