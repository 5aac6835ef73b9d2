//! Waiting for a machine.

use std::cell::Cell;
use std::net::SocketAddr;
use std::time::Duration;

use ironlease_drivers::transport::own_failure_in;
use ironlease_model::node::Awaited;
use ironlease_types::{Cause, Evidence};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::Conductor;

const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);
const KNOCK_PERIOD: Duration = Duration::from_secs(1);
const KNOCK_TIMEOUT: Duration = Duration::from_secs(5);

impl Conductor {
    pub(super) async fn wait_for(&self, awaited: Awaited) -> Result<(), Evidence> {
        let silence = async |limit: Duration, cause, what: &str| {
            sleep_awake(limit).await;
            Err(Evidence::new(cause, format!("{what} within {} s of power on.", limit.as_secs())))
        };
        let boot = self.timeouts.boot;
        match awaited {
            Awaited::Agent => {
                return silence(self.timeouts.agent_boot, Cause::AgentSilent, "No agent called back").await;
            }
            Awaited::Heartbeat => {
                let limit = self.timeouts.agent_boot.min(HEARTBEAT_TIMEOUT);
                return silence(limit, Cause::AgentSilent, "No heartbeat came").await;
            }
            Awaited::PhoneHome => {
                return silence(boot, Cause::BootSilent, "cloud-init did not phone home").await;
            }
            Awaited::Port(address) => {
                let what = format!("Nothing answered at {address}");
                let own_failure = Cell::new(None);
                tokio::select! {
                    biased;
                    () = knock(address, &own_failure) => {}
                    silent = silence(boot, Cause::BootSilent, &what) => return own_failure.take().map_or(silent, Err),
                }
            }
            Awaited::Time(time) => sleep(time).await,
        }
        Ok(())
    }
}

/// `own_failure` is set while the last knock could not even be made.
async fn knock(address: SocketAddr, own_failure: &Cell<Option<Evidence>>) {
    loop {
        match timeout(KNOCK_TIMEOUT, TcpStream::connect(address)).await {
            Ok(Ok(_)) => return,
            Ok(Err(error)) => own_failure.set(own_failure_in(&error)),
            Err(_) => own_failure.set(None),
        }
        sleep(KNOCK_PERIOD).await;
    }
}

/// It passes in slices, so that a pause of this process uses up only one of them.
pub(super) async fn sleep_awake(time: Duration) {
    const SLICES: u32 = 10;
    for _ in 0..SLICES {
        sleep(time / SLICES).await;
    }
}
