//! The steps of a check, which repeats what a machine failed at. None of them writes to a disk.

use ironlease_types::Cause;
use ironlease_types::hardware::BootDevice;

use crate::decisions::node::names_agent_image;
use crate::records::{BootRequest, Location, Node, Step};
use crate::transaction::Draft;

pub(crate) const BOOT_OF_AGENT: [Step; 4] =
    [Step::NeedAgent, Step::DropAgent, Step::PowerOff, Step::EjectMedia];
const POWER_CYCLE: [Step; 2] = [Step::PowerOn, Step::PowerOff];

/// A machine that may hold a tenant is only read. An empty one is shut down, and repeats what it failed at.
pub(super) fn check_steps(
    draft: &Draft,
    node: &Node,
    cause: Cause,
    is_empty: bool,
    iso: Option<&Location>,
) -> Vec<Step> {
    let mut steps = vec![Step::CheckBmc];
    steps.extend((cause == Cause::VirtualMediaMissing).then_some(Step::FindMediaDrive));
    if !is_empty {
        return steps;
    }
    steps.extend(Step::SHUT_DOWN);
    let iso = iso.filter(|_| node.boots_from_media() && draft.fleet.is_read_by_all(3));
    match (cause, iso.map(|iso| Step::InsertIso(Box::new(iso.clone())))) {
        (Cause::PowerOnFailed | Cause::PowerOffFailed, _) => steps.extend(POWER_CYCLE),
        (Cause::BmcError | Cause::BmcCommandRefused | Cause::BootSettingIgnored, _) => {
            // Two devices, since a driver sends no command for the one that is set.
            steps.extend([
                Step::SetBootDevice { device: BootDevice::Disk, persistent: true },
                Step::BOOT_FROM_CD,
            ]);
            steps.extend(POWER_CYCLE.into_iter().filter(|_| cause != Cause::BootSettingIgnored));
        }
        (Cause::BootModeMisconfigured, _) => {
            steps.extend(BootRequest::usual_mode(&node.settings).map(Step::SetBootMode))
        }
        (Cause::MediaRefused, Some(insert)) => steps.extend([insert, Step::EjectMedia]),
        _ if cause.is_suspected() && names_agent_image(draft, node) => steps.extend(BOOT_OF_AGENT),
        (Cause::BootSilent, Some(insert)) => {
            steps.extend([insert, Step::BOOT_FROM_CD, Step::PowerOn, Step::AwaitBoot]);
            steps.extend(Step::SHUT_DOWN);
        }
        _ => {}
    }
    steps
}
