//! The image server: a few good images, and one for each way in which an image goes wrong.

use bytes::Bytes;
use http::StatusCode;
use sha2::{Digest, Sha256};

use crate::message::{self, Request, Response, header, with_header};

pub const NEVER_BOOTS: &str = "never-boots.iso";
const BINARY: &str = "application/octet-stream";
const BLOCK_BYTES: u16 = 2048;
/// More than a probe reads, so that a probe and a download differ.
pub const ISO_BLOCKS: u32 = 48;
const HUGE_BYTES: u64 = 1 << 50;
const LISTED: [&str; 2] = ["good.iso", NEVER_BOOTS];

pub fn handle(name: &str, request: &Request) -> Response {
    let file = |bytes: Bytes| serve(request, bytes.len() as u64, bytes);
    match name {
        _ if name == NEVER_BOOTS || (name.starts_with("good") && name.ends_with(".iso")) => {
            file(iso(name, ISO_BLOCKS))
        }
        "truncated.iso" => file(iso(name, ISO_BLOCKS * 100)),
        "empty.iso" => file(Bytes::new()),
        "huge.iso" => serve(request, HUGE_BYTES, iso(name, ISO_BLOCKS)),
        "page.iso" => message::web_page(),
        "forbidden.iso" => message::empty(StatusCode::FORBIDDEN),
        "busy.iso" => with_header(message::empty(StatusCode::SERVICE_UNAVAILABLE), "retry-after", "30"),
        "loop.iso" => with_header(message::empty(StatusCode::FOUND), "location", "/images/loop.iso"),
        "SHA256SUMS" => {
            let line = |name| format!("{}  {name}\n", hex::encode(Sha256::digest(iso(name, ISO_BLOCKS))));
            message::content(StatusCode::OK, "text/plain", LISTED.map(line).concat())
        }
        _ => crate::agents::images::named(name).map_or_else(|| message::empty(StatusCode::NOT_FOUND), file),
    }
}

/// A primary volume descriptor and a terminator, with the name in the system area.
pub fn iso(name: &str, stated_blocks: u32) -> Bytes {
    let block_bytes = usize::from(BLOCK_BYTES);
    let mut bytes = vec![0; ISO_BLOCKS as usize * block_bytes];
    let mut put = |at: usize, part: &[u8]| bytes[at..][..part.len()].copy_from_slice(part);
    let primary = 16 * block_bytes;
    put(primary, b"\x01CD001\x01");
    put(primary + 40, format!("{:32}", "IRONLEASE_SIM").as_bytes());
    put(primary + 80, &[stated_blocks.to_le_bytes(), stated_blocks.to_be_bytes()].concat());
    put(primary + 128, &[BLOCK_BYTES.to_le_bytes(), BLOCK_BYTES.to_be_bytes()].concat());
    put(primary + block_bytes, b"\xffCD001\x01");
    put(0, &name.as_bytes()[..name.len().min(block_bytes)]);
    bytes.into()
}

fn serve(request: &Request, stated_bytes: u64, bytes: Bytes) -> Response {
    let response = match requested_range(request) {
        None => with_header(
            message::content(StatusCode::OK, BINARY, bytes),
            "content-length",
            &stated_bytes.to_string(),
        ),
        Some((first, _)) if first >= bytes.len() => message::empty(StatusCode::RANGE_NOT_SATISFIABLE),
        Some((first, last)) => {
            let last = last.min(bytes.len() - 1);
            let part = message::content(StatusCode::PARTIAL_CONTENT, BINARY, bytes.slice(first..=last));
            with_header(part, "content-range", &format!("bytes {first}-{last}/{stated_bytes}"))
        }
    };
    // No image ever changes.
    with_header(response, "etag", "\"1\"")
}

fn requested_range(request: &Request) -> Option<(usize, usize)> {
    let (first, last) = header(request, "range")?.strip_prefix("bytes=")?.split_once('-')?;
    let (first, last) = (first.parse().ok()?, if last.is_empty() { usize::MAX } else { last.parse().ok()? });
    (first <= last).then_some((first, last))
}
