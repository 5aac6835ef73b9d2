//! Refuses a file whose first bytes show no image, or an ISO that is cut short.

use ironlease_types::{Cause, Evidence, ImageFormat, ImageUrl};

const ISO_DESCRIPTORS_AT: usize = 32768;
const ISO_DESCRIPTOR_BYTES: usize = 2048;
const PRIMARY_DESCRIPTOR: &[u8] = b"\x01CD001";
const TEXT_SAMPLE_BYTES: usize = 1024;

pub fn identify(url: &ImageUrl, start: &[u8], size_bytes: Option<u64>) -> Result<ImageFormat, Evidence> {
    let invalid = |problem: &str| Evidence::new(Cause::ImageInvalid, format!("{url} {problem}."));
    let format = ImageFormat::of(start).ok_or_else(|| invalid(describe_junk(start)))?;
    if format == ImageFormat::Iso
        && let (Some(stated), Some(size)) = (stated_iso_size(start), size_bytes)
        && stated > size
    {
        return Err(invalid(&format!(
            "is cut short: the ISO states {stated} bytes, and the server has {size}"
        )));
    }
    Ok(format)
}

fn stated_iso_size(start: &[u8]) -> Option<u64> {
    let mut descriptors = start.get(ISO_DESCRIPTORS_AT..)?.chunks(ISO_DESCRIPTOR_BYTES);
    let primary = descriptors.find(|descriptor| descriptor.starts_with(PRIMARY_DESCRIPTOR))?;
    let blocks = u32::from_le_bytes(*primary.get(80..)?.first_chunk()?);
    let block_bytes = u16::from_le_bytes(*primary.get(128..)?.first_chunk()?);
    matches!(block_bytes, 512 | 1024 | 2048).then(|| u64::from(blocks) * u64::from(block_bytes))
}

/// The content itself is never quoted: it may come from a server that the tenant cannot read.
fn describe_junk(start: &[u8]) -> &'static str {
    let sample = &start[..start.len().min(TEXT_SAMPLE_BYTES)];
    let text = String::from_utf8_lossy(sample).to_lowercase();
    if sample.is_empty() {
        "is empty"
    } else if text.contains("<html") || text.contains("<!doctype html") {
        "is an HTML page, not an image"
    } else if sample.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace()) {
        "is text, not an image"
    } else {
        "is binary data in no known image format"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(parts: &[(usize, &[u8])]) -> Vec<u8> {
        let mut bytes = vec![0; 40_000];
        for (at, part) in parts {
            bytes[*at..][..part.len()].copy_from_slice(part);
        }
        bytes
    }

    #[test]
    fn content_tells_the_format() {
        let url = "http://images.example/a.iso".parse().unwrap();
        let long_iso = with(&[(32768, PRIMARY_DESCRIPTOR), (32768 + 80, &[100]), (32768 + 128, &[0, 8])]);
        for (bytes, expected) in [
            (with(&[(510, b"\x55\xaa"), (32769, b"CD001")]), Ok(ImageFormat::Iso)),
            (with(&[(32768, PRIMARY_DESCRIPTOR)])[..32774].to_vec(), Ok(ImageFormat::Iso)),
            (with(&[(32769, b"BEA01")]), Ok(ImageFormat::Iso)),
            (with(&[(510, b"\x55\xaa")]), Ok(ImageFormat::Raw)),
            (with(&[(1080, b"\x53\xef")]), Ok(ImageFormat::Raw)),
            (with(&[(0, b"QFI\xfb")]), Ok(ImageFormat::Qcow2)),
            (with(&[(0, b"\x1f\x8b\x08")]), Ok(ImageFormat::Gzip)),
            (long_iso, Err("cut short")),
            (Vec::new(), Err("empty")),
            (b"\n<!DOCTYPE HTML>".to_vec(), Err("HTML")),
            (b"{\"error\": 1}\n".to_vec(), Err("text")),
            (with(&[]), Err("binary")),
        ] {
            match (identify(&url, &bytes, Some(bytes.len() as u64)), expected) {
                (Err(evidence), Err(words)) => assert!(evidence.detail.contains(words), "{evidence}"),
                (found, expected) => assert_eq!(found.ok(), expected.ok()),
            }
        }
    }
}
