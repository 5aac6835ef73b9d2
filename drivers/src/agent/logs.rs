//! An agent's logs: a tar archive in gzip and base64.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;

/// The rest of a larger archive is not read.
const MAX_UNPACKED_BYTES: u64 = 16 << 20;
/// More than is kept, so that a secret which the final cut would split is still found whole.
const TAIL_BYTES: usize = 64 << 10;

/// The end of the agent's own log or, if no file is plainly that, of the first.
pub fn unpack(packed: &str) -> Option<String> {
    let is_own = |name: &str| name.contains("journal") || name.contains("agent");
    let log = first_file(packed, is_own).or_else(|| first_file(packed, |_| true))?;
    Some(String::from_utf8_lossy(&log[log.len().saturating_sub(TAIL_BYTES)..]).into_owned())
}

/// The size of a disk's sectors, by the output of `lsblk --pairs` that ironic-python-agent puts in its logs.
pub fn sector_bytes(packed: &str, disk: &str) -> Option<u64> {
    let listing = first_file(packed, |name| name == "lsblk-full")?;
    let names = [format!("PATH=\"{disk}\""), format!("KNAME=\"{}\"", disk.trim_start_matches("/dev/"))];
    let listing = String::from_utf8_lossy(&listing);
    let line =
        listing.lines().find(|line| line.split(' ').any(|pair| names.iter().any(|name| name == pair)))?;
    // util-linux 2.37 has the second spelling.
    let size =
        line.split(' ').find_map(|pair| pair.strip_prefix("LOG-SEC=").or(pair.strip_prefix("LOG_SEC=")))?;
    size.trim_matches('"').parse().ok()
}

fn first_file(packed: &str, is_wanted: impl Fn(&str) -> bool) -> Option<Vec<u8>> {
    let bytes = BASE64_STANDARD.decode(packed.split_whitespace().collect::<String>()).ok()?;
    let mut archive = tar::Archive::new(GzDecoder::new(&bytes[..]).take(MAX_UNPACKED_BYTES));
    let mut entry = archive.entries().ok()?.map_while(Result::ok).find(|entry| {
        entry.header().entry_type().is_file() && is_wanted(&String::from_utf8_lossy(&entry.path_bytes()))
    })?;
    let mut content = Vec::new();
    // What came before a damaged end is still worth having.
    let _ = entry.read_to_end(&mut content);
    Some(content)
}
