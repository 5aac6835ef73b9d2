//! ATA's security erase, sent through SCSI's ATA PASS-THROUGH.
//!
//! A disk must have a password in order to be erased, and loses it afterwards. The password is
//! empty, as ironic-python-agent's is, so that agent or `hdparm` can recover a disk that a loss of
//! power left locked.

use std::fs::File;
use std::io;
use std::time::Duration;

use crate::linux::ioctl::{AtaCommand, Direction, ata};

const IDENTIFY: u8 = 0xec;
const SET_PASSWORD: u8 = 0xf1;
const ERASE_PREPARE: u8 = 0xf3;
const ERASE_UNIT: u8 = 0xf4;
const DISABLE_PASSWORD: u8 = 0xf6;

/// Bits of word 128 of the identity.
const SUPPORTED: u8 = 1;
const ENABLED: u8 = 1 << 1;
const FROZEN: u8 = 1 << 3;
const ENHANCED: u8 = 1 << 5;

const SHORT_TIMEOUT: Duration = Duration::from_secs(30);
/// A large spinning disk writes every sector.
const ERASE_TIMEOUT: Duration = Duration::from_secs(72 * 3600);

pub fn erase(device: &File) -> io::Result<Option<&'static str>> {
    let mut identity = [0; 512];
    // A controller that passes no ATA command on leaves the disk to be overwritten.
    if send(device, IDENTIFY, Direction::FromDevice, &mut identity).is_err() {
        return Ok(None);
    }
    let security = identity[256];
    // Much firmware freezes the security commands as it boots.
    if security & SUPPORTED == 0 || security & FROZEN != 0 {
        return Ok(None);
    }
    if security & ENABLED == 0 {
        send(device, SET_PASSWORD, Direction::ToDevice, &mut [0; 512])?;
    }
    let is_enhanced = security & ENHANCED != 0;
    let mut request = [0; 512];
    request[0] = u8::from(is_enhanced) << 1;
    let erased = send(device, ERASE_PREPARE, Direction::None, &mut [])
        .and_then(|()| send(device, ERASE_UNIT, Direction::ToDevice, &mut request));
    if erased.is_err() {
        // With its password still set, the disk would lock at the next power-on.
        let _ = send(device, DISABLE_PASSWORD, Direction::ToDevice, &mut [0; 512]);
    }
    erased.map(|()| Some(if is_enhanced { "enhanced ATA security erase" } else { "ATA security erase" }))
}

fn send(device: &File, operation: u8, direction: Direction, data: &mut [u8]) -> io::Result<()> {
    let timeout = if operation == ERASE_UNIT { ERASE_TIMEOUT } else { SHORT_TIMEOUT };
    ata(device, AtaCommand { operation, feature: 0, address: [0; 3] }, direction, data, timeout)
}
