//! The kernel's calls for sending a device its own commands.
#![allow(unsafe_code, reason = "ioctl has no safe form")]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::{ioctl_none, ioctl_readwrite, ioctl_readwrite_bad, ioctl_write_ptr_bad, request_code_none};

/// `struct nvme_passthru_cmd`.
#[repr(C)]
#[derive(Default)]
struct NvmeCommand {
    opcode: u8,
    flags: u8,
    reserved: u16,
    namespace: u32,
    words_2_and_3: [u32; 2],
    metadata: u64,
    data: u64,
    metadata_bytes: u32,
    data_bytes: u32,
    words_10_to_15: [u32; 6],
    timeout_ms: u32,
    result: u32,
}

/// `struct sg_io_hdr`.
#[repr(C)]
#[derive(Default)]
struct ScsiCommand {
    interface: i32,
    direction: i32,
    command_bytes: u8,
    most_sense_bytes: u8,
    vectors: u16,
    data_bytes: u32,
    data: usize,
    command: usize,
    sense: usize,
    timeout_ms: u32,
    flags: u32,
    pack_id: i32,
    user: usize,
    statuses: [u8; 4],
    host_status: u16,
    driver_status: u16,
    residue: i32,
    duration_ms: u32,
    info: u32,
}

ioctl_none!(nvme_ioctl_id, b'N', 0x40);
ioctl_readwrite!(nvme_ioctl_admin, b'N', 0x41, NvmeCommand);
ioctl_readwrite_bad!(sg_io, 0x2285, ScsiCommand);
ioctl_write_ptr_bad!(blk_sec_discard, request_code_none!(0x12, 125), [u64; 2]);

fn milliseconds(timeout: Duration) -> u32 {
    timeout.as_millis().min(i32::MAX as u128) as u32
}

pub fn secure_discard(device: &File, bytes: u64) -> io::Result<()> {
    // SAFETY: the kernel reads two numbers, the start and the length.
    unsafe { blk_sec_discard(device.as_raw_fd(), &[0, bytes]) }?;
    Ok(())
}

pub fn nvme_namespace(device: &File) -> io::Result<u32> {
    // SAFETY: the call takes no argument.
    Ok(unsafe { nvme_ioctl_id(device.as_raw_fd()) }? as u32)
}

pub fn nvme_admin(
    device: &File,
    opcode: u8,
    namespace: u32,
    word_10: u32,
    data: &mut [u8],
    timeout: Duration,
) -> io::Result<()> {
    let mut command = NvmeCommand {
        opcode,
        namespace,
        data: if data.is_empty() { 0 } else { data.as_mut_ptr() as u64 },
        data_bytes: data.len() as u32,
        words_10_to_15: [word_10, 0, 0, 0, 0, 0],
        timeout_ms: milliseconds(timeout),
        ..NvmeCommand::default()
    };
    // SAFETY: `data` outlives the call, and the kernel writes no more than its length.
    match unsafe { nvme_ioctl_admin(device.as_raw_fd(), &mut command) }? {
        0 => Ok(()),
        status => {
            Err(io::Error::other(format!("NVMe command {opcode:#04x} ended with status {status:#06x}")))
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    None = -1,
    ToDevice = -2,
    FromDevice = -3,
}

pub struct AtaCommand {
    pub operation: u8,
    pub feature: u8,
    /// Low, middle and high.
    pub address: [u8; 3],
}

/// Through SCSI's ATA PASS-THROUGH, with one sector of data at most.
pub fn ata(
    device: &File,
    command: AtaCommand,
    direction: Direction,
    data: &mut [u8],
    timeout: Duration,
) -> io::Result<()> {
    // The protocol, then how the transfer's length is given: in sectors, in the count field.
    let (protocol, transfer, sectors) = match direction {
        Direction::None => (3, 0, 0),
        Direction::FromDevice => (4, 0x0e, 1),
        Direction::ToDevice => (5, 0x06, 1),
    };
    let AtaCommand { operation, feature, address: [low, middle, high] } = command;
    let command = [
        0x85,
        protocol << 1,
        transfer,
        0,
        feature,
        0,
        sectors,
        0,
        low,
        0,
        middle,
        0,
        high,
        0x40,
        operation,
        0,
    ];
    scsi(device, &command, direction, data, timeout)
}

pub fn scsi(
    device: &File,
    command: &[u8],
    direction: Direction,
    data: &mut [u8],
    timeout: Duration,
) -> io::Result<()> {
    let mut sense = [0_u8; 32];
    let mut request = ScsiCommand {
        interface: b'S'.into(),
        direction: direction as i32,
        command_bytes: command.len() as u8,
        most_sense_bytes: sense.len() as u8,
        data_bytes: data.len() as u32,
        data: data.as_mut_ptr() as usize,
        command: command.as_ptr() as usize,
        sense: sense.as_mut_ptr() as usize,
        timeout_ms: milliseconds(timeout),
        ..ScsiCommand::default()
    };
    // SAFETY: all three buffers outlive the call, and each is passed with its length.
    unsafe { sg_io(device.as_raw_fd(), &mut request) }?;
    match request.info & 1 {
        0 => Ok(()),
        _ => Err(io::Error::other(format!(
            "the device refused a command, with sense data {}",
            hex::encode(&sense[..22])
        ))),
    }
}

#[cfg(target_pointer_width = "64")]
const _: () = assert!(size_of::<NvmeCommand>() == 72 && size_of::<ScsiCommand>() == 88);
