//! What the start of a UEFI program or a kernel says about the machines that can run it.

use std::io::Read;

use ironlease_types::{Architecture, ImageNeeds};

use crate::compression::decompress;

/// Past the headers of any usual program.
pub const HEADER_BYTES: u64 = 4096;
/// In a PE file: where the offset of its header is.
const HEADER_POINTER: usize = 0x3c;
/// The place of the certificates among a PE file's tables, each of which has an address and a size.
const CERTIFICATE_TABLE: usize = 4;

/// Only the presence of a signature is told. Whether a machine trusts it depends on that machine's keys.
pub(crate) fn is_signed(start: &[u8]) -> Option<bool> {
    let optional = pe_header(start)?.get(24..)?;
    let tables = match optional.first_chunk()? {
        [0x0b, 1] => optional.get(92..)?,
        [0x0b, 2] => optional.get(108..)?,
        _ => return None,
    };
    Some(number(tables, 0)? > CERTIFICATE_TABLE && number(tables, 4 + 8 * CERTIFICATE_TABLE + 4)? > 0)
}

/// Of a Linux kernel, which for arm64 may be compressed as a whole.
pub fn kernel_needs(start: &[u8]) -> ImageNeeds {
    let mut header = Vec::new();
    // A decoder fails where `start` ends, and keeps what it has unpacked until then.
    _ = decompress(start).map(|(_, stream)| stream.take(HEADER_BYTES).read_to_end(&mut header));
    let has = |at: usize, bytes: &[u8]| header.get(at..).is_some_and(|rest| rest.starts_with(bytes));
    let architecture = match pe_header(&header).and_then(|pe| pe.get(4..6)) {
        _ if has(0x202, b"HdrS") => Some(Architecture::X86_64),
        _ if has(0x38, b"ARM\x64") => Some(Architecture::Aarch64),
        Some([0x64, 0x86]) => Some(Architecture::X86_64),
        Some([0x64, 0xaa]) => Some(Architecture::Aarch64),
        _ => None,
    };
    // A kernel that is no PE file has no place for a signature.
    let is_signed = if has(0, b"MZ") { is_signed(&header) } else { architecture.map(|_| false) };
    ImageNeeds { architecture, is_signed, ..ImageNeeds::default() }
}

fn pe_header(start: &[u8]) -> Option<&[u8]> {
    let header = start.get(number(start, HEADER_POINTER)?..)?;
    (start.starts_with(b"MZ") && header.starts_with(b"PE\0\0")).then_some(header)
}

fn number(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use Architecture::{Aarch64, X86_64};

    use super::*;

    fn with(parts: &[(usize, &[u8])]) -> Vec<u8> {
        let mut bytes = vec![0; 1024];
        for (at, part) in parts {
            bytes[*at..][..part.len()].copy_from_slice(part);
        }
        bytes
    }

    fn pe(machine: &[u8], tables: u8, certificate_bytes: u8) -> Vec<u8> {
        let header = [(0, &b"MZ"[..]), (0x3c, &[0x80]), (0x80, b"PE"), (0x84, machine), (0x98, &[0x0b, 2])];
        with(&[&header[..], &[(0x104, &[tables]), (0x12c, &[certificate_bytes])]].concat())
    }

    #[test]
    fn a_kernel_shows_its_architecture_and_whether_it_has_a_signature() {
        let (x64, arm) = (&[0x64, 0x86], &[0x64, 0xaa]);
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packed.write_all(&pe(arm, 6, 0)).unwrap();
        for (kernel, expected) in [
            (pe(x64, 6, 8), (Some(X86_64), Some(true))),
            (pe(x64, 6, 0), (Some(X86_64), Some(false))),
            // What follows a shorter list of tables is no certificate.
            (pe(arm, 4, 8), (Some(Aarch64), Some(false))),
            (packed.finish().unwrap(), (Some(Aarch64), Some(false))),
            (with(&[(0x202, b"HdrS")]), (Some(X86_64), Some(false))),
            (with(&[(0x38, b"ARM\x64")]), (Some(Aarch64), Some(false))),
            (pe(x64, 6, 0)[..0x120].to_vec(), (Some(X86_64), None)),
            (with(&[(0, b"MZ"), (0x3c, &[0xff; 4])]), (None, None)),
            (with(&[(0, b"\x7fELF")]), (None, None)),
            (Vec::new(), (None, None)),
        ] {
            let needs = kernel_needs(&kernel);
            assert_eq!((needs.architecture, needs.is_signed), expected);
        }
    }
}
