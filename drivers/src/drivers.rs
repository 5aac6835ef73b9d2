//! Chooses a node's driver.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use ironlease_types::hardware::{Action, BootDevice, Driver, Observation};
use ironlease_types::{Cause, Evidence};
use uuid::Uuid;

use crate::durations::Durations;
use crate::ipmi::{self, Datagrams, Ipmi};
use crate::objects::Chunks;
use crate::redfish::{self, Redfish};
use crate::{Bmc, DriverError, Hardware, Terms, Transport, fake};

pub struct Drivers {
    redfish: Redfish,
    ipmi: Ipmi,
}

impl Drivers {
    pub fn new(transport: Arc<dyn Transport>, registry: &prometheus::Registry) -> Self {
        let durations = Durations::new(registry);
        Self { redfish: Redfish::new(transport, durations.clone()), ipmi: Ipmi::new(durations) }
    }

    /// Carries IPMI in place of UDP.
    pub fn with_datagrams(mut self, datagrams: Arc<dyn Datagrams>) -> Self {
        self.ipmi.datagrams = datagrams;
        self
    }

    /// Names the sender in a BMC's own log. Characters that a header cannot hold are left out.
    pub fn with_user_agent(mut self, user_agent: &str) -> Self {
        self.redfish.set_user_agent(user_agent);
        self
    }
}

#[async_trait]
impl Hardware for Drivers {
    async fn perform(&self, bmc: &Bmc, action: &Action, terms: &Terms) -> Result<Observation, DriverError> {
        match bmc.driver {
            Driver::FakeHardware => Ok(fake::perform(action)),
            Driver::Ipmi => self.ipmi.perform(bmc, action, terms).await,
            Driver::Redfish | Driver::Idrac => self.redfish.perform(bmc, action, terms).await,
        }
    }

    async fn read_disk(&self, bmc: &Bmc, seed: Uuid, _: &Terms) -> Result<Chunks, DriverError> {
        require_fake(bmc)?;
        Ok(stream::iter([Ok(fake::fake_disk(seed))]).boxed())
    }

    async fn write_disk(&self, bmc: &Bmc, data: Chunks, _: &Terms) -> Result<Option<Uuid>, DriverError> {
        require_fake(bmc)?;
        Ok(Some(fake::seed_of(data).await?))
    }

    async fn close(&self) {
        self.ipmi.close();
        self.redfish.close().await;
    }
}

fn require_fake(bmc: &Bmc) -> Result<(), Evidence> {
    let detail = "The server runs from a ramdisk, and its BMC gives no access to its disk.";
    (bmc.driver == Driver::FakeHardware).then_some(()).ok_or(Evidence::new(Cause::CaptureUnsupported, detail))
}

/// Checks that `driver_info` says how to reach the BMC, without any I/O.
pub fn validate(bmc: &Bmc) -> Result<(), Evidence> {
    match bmc.driver {
        Driver::FakeHardware => Ok(()),
        Driver::Ipmi => ipmi::Settings::parse(&bmc.driver_info).map(drop),
        Driver::Redfish | Driver::Idrac => redfish::Settings::parse(&bmc.driver_info).map(drop),
    }
}

/// The keys of `driver_info` that a driver reads, each with its description.
pub fn driver_properties(driver: Driver) -> &'static [(&'static str, &'static str)] {
    match driver {
        Driver::FakeHardware => fake::PROPERTIES,
        Driver::Ipmi => ipmi::PROPERTIES,
        Driver::Redfish | Driver::Idrac => redfish::PROPERTIES,
    }
}

pub fn supported_boot_devices(driver: Driver) -> &'static [BootDevice] {
    match driver {
        Driver::FakeHardware => &[BootDevice::Pxe],
        Driver::Redfish | Driver::Idrac | Driver::Ipmi => {
            &[BootDevice::Pxe, BootDevice::Disk, BootDevice::Cdrom, BootDevice::Bios]
        }
    }
}
