//! Format NVM, with a secure erase.

use std::fs::File;
use std::io;
use std::time::Duration;

use crate::linux::ioctl::{nvme_admin, nvme_namespace};

const IDENTIFY: u8 = 0x06;
const FORMAT: u8 = 0x80;
const FORMAT_TIMEOUT: Duration = Duration::from_secs(4 * 3600);

type Page = [u8; 4096];

pub fn format(device: &File) -> io::Result<Option<&'static str>> {
    let identify = |namespace, subject| {
        let mut page = [0; 4096];
        nvme_admin(device, IDENTIFY, namespace, subject, &mut page, Duration::from_secs(30)).map(|()| page)
    };
    let namespace = nvme_namespace(device)?;
    // A controller too old to list its namespaces may have others.
    let is_alone = identify(0, 2).is_ok_and(|list| list[4..8] == [0; 4]);
    let Some((method, settings)) = plan(&identify(0, 1)?, &identify(namespace, 0)?, is_alone) else {
        return Ok(None);
    };
    nvme_admin(device, FORMAT, namespace, settings, &mut [], FORMAT_TIMEOUT).map(|()| Some(method))
}

/// The method's name, and the command's word 10, which keeps the namespace's present format.
fn plan(controller: &Page, namespace: &Page, is_alone: bool) -> Option<(&'static str, u32)> {
    let (can_format, attributes) = (controller[256] & 0b10 != 0, controller[524]);
    // Another namespace may be one that the operator has said to skip.
    let reaches_others = attributes & 0b11 != 0 && !is_alone;
    let (method, erase) =
        if attributes & 0b100 != 0 { ("NVMe crypto erase", 2) } else { ("NVMe user data erase", 1) };
    let (layout, protection) = (u32::from(namespace[26]), u32::from(namespace[29]));
    let settings =
        (layout & 0x1f) | ((protection & 0xf) << 5) | (erase << 9) | (((layout >> 5) & 0b11) << 12);
    (can_format && !reaches_others).then_some((method, settings))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_format_keeps_the_layout_and_spares_other_namespaces() {
        for (commands, attributes, is_alone, expected) in [
            (0b10, 0b100, false, Some(0x403)),
            (0b10, 0b010, true, Some(0x203)),
            (0b10, 0b010, false, None),
            (0b01, 0b100, true, None),
        ] {
            let (mut controller, mut namespace) = ([0; 4096], [0; 4096]);
            (controller[256], controller[524], namespace[26]) = (commands, attributes, 3);
            assert_eq!(plan(&controller, &namespace, is_alone).map(|(_, settings)| settings), expected);
        }
    }
}
