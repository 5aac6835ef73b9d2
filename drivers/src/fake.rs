//! Ironic's `fake-hardware`: no machine and no state. Every action succeeds.

use ironlease_model::hardware::{Action, BootDevice, BootOverride, Observation, Power};

pub fn perform(action: &Action) -> Observation {
    let nothing = Observation::default();
    match action {
        Action::SetPower(power) => Observation { power: Some(*power), ..nothing },
        Action::SoftPowerOff => Observation { power: Some(Power::Off), ..nothing },
        Action::ReadPower => {
            let boot_override = Some(BootOverride { device: BootDevice::Pxe, persistent: false });
            Observation { boot_override, ..nothing }
        }
        Action::InsertMedia(_)
        | Action::EjectMedia
        | Action::SetBootDevice { .. }
        | Action::SetBootMode(_)
        | Action::AwaitBoot => nothing,
    }
}
