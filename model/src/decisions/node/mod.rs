//! A managed machine: its record, what can be asked of it, and how its operations advance.

mod abilities;
pub mod bmc_steps;
mod boot;
mod boot_chain;
mod boot_check;
mod boot_options;
mod capture;
mod config_drive;
pub mod console;
mod cutover;
mod deploy;
mod dismissal;
mod edit;
mod effect;
mod ending;
mod fake_bios;
mod filter;
mod firmware;
mod idle_agent;
mod image_options;
mod intake;
pub mod ipxe;
mod jobs;
mod netboot;
mod network_data;
mod offer;
mod outcome;
mod poll;
mod properties;
mod queries;
mod raid;
mod requests;
mod schedule;
mod serving;
mod settings;
mod staging;
mod step;
mod takeover;
mod twins;
mod user_data;
mod verbs;
mod wiring;

use ironlease_types::hardware::{Observation, Power};

pub use self::boot_chain::{BootChain, SecureBoot};
pub use self::boot_check::phone_home;
pub(crate) use self::capture::start_capture;
pub use self::cutover::{Grounds, Trust, cut_over, observe};
pub(crate) use self::edit::admitted;
pub use self::edit::{Deletion, create, delete, force_delete, update};
pub use self::effect::{Awaited, Effect, Outcome, Retries, Suspect};
pub(crate) use self::ending::bmc_is_silent;
pub use self::filter::NodeFilter;
pub use self::intake::take_in;
pub(crate) use self::netboot::{agent_image, names_agent_image};
pub use self::offer::{BootOffer, ImageOffer, ImageOrigin};
pub use self::poll::{POLL_FAILURE_LIMIT, record_poll, record_poll_failure};
pub use self::requests::{
    PowerTarget, manage, presume_boot_settings, set_boot_device, set_boot_mode, set_maintenance, set_power,
    set_target_raid_config,
};
pub(crate) use self::step::inspected_by_agent;
pub(crate) use self::user_data::check_user_data;
pub use self::verbs::{Order, provision};
pub(crate) use self::verbs::{start_deploy, start_undeploy};
pub use self::wiring::record_rewiring;
use crate::records::Node;

impl Node {
    /// Returns whether any of it was news.
    fn observe(&mut self, seen: Observation) -> bool {
        fn learn<T: PartialEq>(known: &mut Option<T>, seen: Option<T>) -> bool {
            seen.is_some() && *known != seen && {
                *known = seen;
                true
            }
        }
        if self.is_outdated_by(&seen) {
            self.mark_restored();
        }
        self.idle_agent.take_if(|_| seen.power == Some(Power::Off));
        let short = |text: String| text.chars().filter(|c| !c.is_control()).take(255).collect();
        seen.machine.is_some_and(|machine| self.learn_machine(machine))
            | learn(&mut self.power, seen.power)
            | learn(&mut self.boot_mode, seen.boot_mode)
            | learn(&mut self.secure_boot, seen.secure_boot)
            | learn(&mut self.health, seen.health.map(short))
            | learn(&mut self.vendor, seen.vendor.map(short))
            | learn(&mut self.serial_number, seen.serial_number.map(short))
    }
}
