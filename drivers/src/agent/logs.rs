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
    let bytes = BASE64_STANDARD.decode(packed.split_whitespace().collect::<String>()).ok()?;
    let mut archive = tar::Archive::new(GzDecoder::new(&bytes[..]).take(MAX_UNPACKED_BYTES));
    let mut chosen = None;
    for mut entry in archive.entries().ok()?.map_while(Result::ok) {
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let is_own = name.contains("journal") || name.contains("agent");
        if entry.header().entry_type().is_file() && (is_own || chosen.is_none()) {
            let mut log = Vec::new();
            // What came before a damaged end is still worth having.
            let _ = entry.read_to_end(&mut log);
            chosen = Some(String::from_utf8_lossy(&log[log.len().saturating_sub(TAIL_BYTES)..]).into_owned());
            if is_own {
                break;
            }
        }
    }
    chosen
}
