//! The trait of a BMC driver, and the list of drivers.

use std::sync::Arc;

use async_trait::async_trait;
use ironlease_types::hardware::{
    Action, Bmc, BootDevice, Driver, HardwareType, Management, Observation, Power, Registered,
};
use ironlease_types::{Cause, Evidence};
use uuid::Uuid;

use crate::console::Terminal;
use crate::durations::Durations;
use crate::ipmi::{Datagrams, Udp};
use crate::objects::Chunks;
use crate::{DriverError, Terms, Transport};

/// Lists the drivers, in the order in which the API shows their hardware types.
macro_rules! register {
    ($($driver:ty),+ $(,)?) => {
        inventory::submit!(Registered(&[$(<$driver as BmcDriver>::HARDWARE_TYPES),+]));

        fn start_all(wiring: &Wiring) -> Vec<Started> {
            vec![$((<$driver>::HARDWARE_TYPES, Box::new(<$driver as BmcDriver>::new(wiring)))),+]
        }
    };
}

register!(crate::fake::Fake, crate::redfish::Redfish, crate::ipmi::Ipmi);

type Started = (&'static [HardwareType], Box<dyn Hardware>);

/// One protocol for BMCs.
pub(crate) trait BmcDriver: Hardware {
    /// The names that a node can choose it by, and what it can do under each.
    const HARDWARE_TYPES: &[HardwareType];

    fn new(wiring: &Wiring) -> Self;
}

/// Acts on machines.
#[async_trait]
pub trait Hardware: Send + Sync {
    /// Dropping the future stops the action: nothing is sent afterwards. Each command needs one of `terms.permits`.
    async fn perform(&self, bmc: &Bmc, action: &Action, terms: &Terms) -> Result<Observation, DriverError>;

    /// The disk that a fake machine has with this `seed`. Only an agent can read a real one.
    async fn read_disk(&self, _: &Bmc, _seed: Uuid) -> Result<Chunks, Evidence> {
        Err(no_disk_access())
    }

    /// Returns the seed with which a fake machine has `data` as its disk.
    async fn write_disk(&self, _: &Bmc, _data: Chunks) -> Result<Uuid, Evidence> {
        Err(no_disk_access())
    }

    /// Relays the machine's serial console until the connection breaks, and says why it has. `Err` if another try
    /// would do no better.
    async fn relay_console(&self, _: &Bmc, _: &mut Terminal) -> Result<Evidence, Evidence> {
        Err(Evidence::new(Cause::Unsupported, "The driver has no serial console."))
    }

    /// Closes the sessions that are open on BMCs, as far as that goes quickly.
    async fn close(&self) {}
}

fn no_disk_access() -> Evidence {
    let detail = "The server runs from a ramdisk, and its BMC gives no access to its disk.";
    Evidence::new(Cause::CaptureUnsupported, detail)
}

/// What a driver reaches its BMCs through.
pub(crate) struct Wiring {
    pub transport: Arc<dyn Transport>,
    pub datagrams: Arc<dyn Datagrams>,
    pub user_agent: String,
    pub durations: Durations,
}

/// Every driver. It hands each call to that of the node.
pub struct Drivers {
    wiring: Wiring,
    started: Vec<Started>,
}

impl Drivers {
    pub fn new(transport: Arc<dyn Transport>, registry: &prometheus::Registry) -> Self {
        let (user_agent, durations) = (crate::USER_AGENT.to_owned(), Durations::new(registry));
        Self::over(Wiring { transport, datagrams: Arc::new(Udp), user_agent, durations })
    }

    fn over(wiring: Wiring) -> Self {
        Self { started: start_all(&wiring), wiring }
    }

    /// What carries IPMI. It is UDP otherwise.
    pub fn with_datagrams(self, datagrams: Arc<dyn Datagrams>) -> Self {
        Self::over(Wiring { datagrams, ..self.wiring })
    }

    /// Names the sender in a BMC's own log. Characters that a header cannot hold are left out.
    pub fn with_user_agent(self, user_agent: &str) -> Self {
        Self::over(Wiring { user_agent: user_agent.to_owned(), ..self.wiring })
    }

    fn of(&self, driver: Driver) -> Result<&dyn Hardware, Evidence> {
        let found = self.started.iter().find(|(types, _)| types.iter().any(|it| it.name == driver.name));
        let missing = || Evidence::new(Cause::Unsupported, format!("This program has no driver {driver}."));
        found.map(|(_, hardware)| &**hardware).ok_or_else(missing)
    }
}

#[async_trait]
impl Hardware for Drivers {
    async fn perform(&self, bmc: &Bmc, action: &Action, terms: &Terms) -> Result<Observation, DriverError> {
        let hardware = self.of(bmc.driver)?;
        let starts = matches!(action, Action::SetPower(Power::On) | Action::Manage(Management::Restart));
        if let Some(boot_device) = bmc.before_start.as_ref().filter(|_| starts) {
            // A machine that is starting already, as after a takeover, refuses a boot device.
            let is_on = *action == Action::SetPower(Power::On)
                && hardware.perform(bmc, &Action::ReadPower, terms).await?.power == Some(Power::On);
            if !is_on {
                let is_disk = matches!(**boot_device, Action::SetBootDevice { device: BootDevice::Disk, .. });
                match hardware.perform(bmc, boot_device, terms).await {
                    // The firmware's own order most likely leads there too, and a server that stays off surely does not.
                    Err(DriverError::Failed(evidence))
                        if is_disk
                            && matches!(
                                evidence.cause,
                                Cause::BmcCommandRefused | Cause::BootSettingIgnored
                            ) =>
                    {
                        tracing::warn!(why = %evidence, "a machine is started without its boot device");
                    }
                    set => drop(set?),
                }
            }
        }
        hardware.perform(bmc, action, terms).await
    }

    async fn read_disk(&self, bmc: &Bmc, seed: Uuid) -> Result<Chunks, Evidence> {
        self.of(bmc.driver)?.read_disk(bmc, seed).await
    }

    async fn write_disk(&self, bmc: &Bmc, data: Chunks) -> Result<Uuid, Evidence> {
        self.of(bmc.driver)?.write_disk(bmc, data).await
    }

    /// Redfish has no serial console of its own, and leaves that to the same BMC's IPMI.
    async fn relay_console(&self, bmc: &Bmc, terminal: &mut Terminal) -> Result<Evidence, Evidence> {
        self.of(crate::IPMI)?.relay_console(bmc, terminal).await
    }

    async fn close(&self) {
        futures_util::future::join_all(self.started.iter().map(|(_, hardware)| hardware.close())).await;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{IPMI, REDFISH};

    #[test]
    fn an_address_is_the_same_however_it_is_spelt() {
        let of = |driver: Driver, info: Value| (driver.address)(info.as_object().unwrap()).unwrap();
        let redfish = |address, id| of(REDFISH, json!({"redfish_address": address, "redfish_system_id": id}));
        let named = redfish("bmc/redfish/v1/Systems/1", json!(null));
        for (address, id) in [
            ("https://BMC:443/", json!(1)),
            ("http://bmc/redfish/v1", json!("/redfish/v1/Systems/1/")),
            (" bmc/redfish/v1/Systems/1/ ", json!("")),
        ] {
            assert_eq!(redfish(address, id), named);
        }
        for (address, id) in [("bmc:8443", json!(1)), ("bmc/rack/7", json!(1)), ("bmc", json!(2))] {
            assert_ne!(redfish(address, id), named);
        }
        let ipmi = |port| of(IPMI, json!({"ipmi_address": "FD00:0::1", "ipmi_port": port}));
        assert_eq!(ipmi(623), redfish("[fd00::1]", json!(null)));
        assert_ne!(ipmi(624), ipmi(623));
    }
}
