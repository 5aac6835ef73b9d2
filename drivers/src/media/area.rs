//! Writes a node's kernel parameters into an ISO as it streams by.
//!
//! The area is a file of exactly one sector that begins with a mark. A file in an ISO starts at a sector's
//! start, so any range can be patched by looking at its own sectors, with no knowledge of the rest.

use std::ops::Range;

use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, TryStreamExt, stream};
use ironlease_types::Evidence;

use crate::cache::slice;
use crate::objects::Chunks;

const SECTOR_BYTES: usize = 2048;
/// make-iso.sh writes the same line.
pub const MARK: &str = "# ironlease kernel parameters, format 1\n";

/// A GRUB script that hands the parameters to the ISO's own function `start`.
pub struct ParameterArea(Bytes);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadParameters {
    #[error("they hold a character that is not printable ASCII")]
    Unprintable,
    #[error("they are {0} bytes too long for the ISO's area of {SECTOR_BYTES}")]
    TooLong(usize),
}

impl ParameterArea {
    pub fn new(parameters: &str) -> Result<Self, BadParameters> {
        if !parameters.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
            return Err(BadParameters::Unprintable);
        }
        let mut is_quoted = false;
        let words = parameters.split(|character| {
            is_quoted ^= character == '"';
            character == ' ' && !is_quoted
        });
        let mut script = format!("{MARK}start");
        for word in words.filter(|word| !word.is_empty()) {
            // GRUB puts its own double quotes around a word that has a space.
            script.extend([" '", &word.replace('"', "").replace('\'', r"'\''"), "'"]);
        }
        match script.len().checked_sub(SECTOR_BYTES) {
            Some(excess) => Err(BadParameters::TooLong(excess + 1)),
            None => Ok(Self(format!("{script:width$}\n", width = SECTOR_BYTES - 1).into())),
        }
    }

    /// That range of the ISO which `read` gives ranges of. An ISO without the area comes out as it is.
    pub fn patch(self, range: Range<u64>, read: impl FnOnce(Range<u64>) -> Chunks) -> Chunks {
        let sector = SECTOR_BYTES as u64;
        let start = range.start / sector * sector;
        let chunks = read(start..range.end.checked_next_multiple_of(sector).unwrap_or(u64::MAX)).fuse();
        let next = async |(mut chunks, mut held, area): (stream::Fuse<Chunks>, BytesMut, Bytes)| {
            while held.len() < SECTOR_BYTES {
                let Some(chunk) = chunks.try_next().await? else {
                    return Ok((!held.is_empty()).then(|| (held.split().freeze(), (chunks, held, area))));
                };
                held.extend_from_slice(&chunk);
            }
            let mut sectors = held.split_to(held.len() / SECTOR_BYTES * SECTOR_BYTES);
            for sector in sectors.chunks_exact_mut(SECTOR_BYTES) {
                if sector.starts_with(MARK.as_bytes()) {
                    sector.copy_from_slice(&area);
                }
            }
            Ok(Some((sectors.freeze(), (chunks, held, area))))
        };
        let patched = stream::try_unfold((chunks, BytesMut::new(), self.0), next).boxed();
        slice(patched, range.start - start..range.end.saturating_sub(start))
    }
}

/// Whether [`ParameterArea::patch`] would write into this ISO.
pub async fn has_parameter_area(mut iso: Chunks) -> Result<bool, Evidence> {
    let mut held = BytesMut::new();
    while let Some(chunk) = iso.try_next().await? {
        held.extend_from_slice(&chunk);
        let sectors = held.split_to(held.len() / SECTOR_BYTES * SECTOR_BYTES);
        if sectors.chunks(SECTOR_BYTES).any(|sector| sector.starts_with(MARK.as_bytes())) {
            return Ok(true);
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_stay_words_of_one_command() {
        let ParameterArea(area) = ParameterArea::new(r#"a=1  key="rsa AB" it's;reboot $x"#).unwrap();
        let script = str::from_utf8(&area).unwrap().strip_prefix(MARK).unwrap();
        assert_eq!(script.trim_end(), r"start 'a=1' 'key=rsa AB' 'it'\''s;reboot' '$x'");
        assert_eq!(ParameterArea::new("a\nreboot").err(), Some(BadParameters::Unprintable));

        let longest = SECTOR_BYTES - MARK.len() - "start ''\n".len();
        assert_eq!(ParameterArea::new(&"a".repeat(longest)).unwrap().0.len(), SECTOR_BYTES);
        assert_eq!(ParameterArea::new(&"a".repeat(longest + 1)).err(), Some(BadParameters::TooLong(1)));
    }

    #[tokio::test]
    async fn every_range_is_that_range_of_the_patched_iso() {
        let mut iso: Vec<u8> = (0..9000).map(|at| (at % 251) as u8).collect();
        // Only a mark at a sector's start counts.
        for at in [100, 4096] {
            iso[at..][..MARK.len()].copy_from_slice(MARK.as_bytes());
        }
        let area = || ParameterArea::new("a=1").unwrap();
        let mut expected = iso.clone();
        expected[4096..6144].copy_from_slice(&area().0);

        let edges = [0, 1, 2048, 4095, 4096, 4100, 4145, 6143, 6144, 8999, 9000, u64::MAX];
        for chunk_bytes in [7, 2048, 3000, 9000] {
            for (start, end) in edges.iter().flat_map(|start| edges.map(|end| (*start, end))) {
                let chunks: Vec<_> =
                    iso.chunks(chunk_bytes).map(|chunk| Ok(Bytes::copy_from_slice(chunk))).collect();
                let patched = area().patch(start..end, |range| slice(stream::iter(chunks).boxed(), range));
                let patched = patched.try_collect::<Vec<_>>().await.unwrap().concat();
                let wanted =
                    expected.get(start.min(9000) as usize..end.min(9000) as usize).unwrap_or_default();
                assert!(patched == wanted, "{start}..{end} in chunks of {chunk_bytes}");
            }
        }
    }
}
