//! The multipart documents that cloud-init reads.

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::types::{MimePart, MimePartType};
use crate::error::{Result, Under, refuse};

pub fn render(parts: &[MimePart]) -> Result<String> {
    let mut entities = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        match part.part_type {
            MimePartType::Text => entities.push(entity(part)),
            MimePartType::Multipart => {
                entities.extend(split(&part.config).under(format!("properties.parts.{index}"))?)
            }
        }
    }
    // No text contains its own hash, and equal parts give an equal document, which updates rely on.
    let boundary = format!("=={}==", hex::encode(&Sha256::digest(entities.concat())[..16]));
    let body: String = entities.iter().map(|entity| format!("--{boundary}\n{entity}\n")).collect();
    Ok(format!(
        "Content-Type: multipart/mixed; boundary=\"{boundary}\"\nMIME-Version: 1.0\n\n{body}--{boundary}--\n"
    ))
}

fn entity(part: &MimePart) -> String {
    // As in Heat, a file's stem stands in for the subtype: `cloud-config.yaml` is text/cloud-config.
    let stem = part.filename.as_deref().map(|name| name.rsplit_once('.').map_or(name, |(stem, _)| stem));
    let subtype = part.subtype.as_deref().or(stem).filter(|subtype| !subtype.is_empty()).unwrap_or("plain");
    let (charset, encoding, body) = if part.config.is_ascii() {
        ("us-ascii", "7bit", part.config.clone())
    } else {
        const BYTES_PER_LINE: usize = 57;
        let lines =
            part.config.as_bytes().chunks(BYTES_PER_LINE).map(|line| BASE64_STANDARD.encode(line) + "\n");
        ("utf-8", "base64", lines.collect())
    };
    let disposition =
        part.filename.as_ref().map(|name| format!("Content-Disposition: attachment; filename=\"{name}\"\n"));
    format!(
        "Content-Type: text/{subtype}; charset=\"{charset}\"\nMIME-Version: 1.0\n\
         Content-Transfer-Encoding: {encoding}\n{}\n{body}",
        disposition.unwrap_or_default()
    )
}

/// The parts of a multipart document, each with its own headers.
fn split(document: &str) -> Result<Vec<String>> {
    let document = document.replace("\r\n", "\n");
    let Some(boundary) = document.split_once("\n\n").and_then(|(headers, _)| boundary(headers)) else {
        return refuse!("this part is not a multipart document; remove `type: multipart`");
    };
    let delimiter = format!("\n--{boundary}");
    let pieces = document.split(&delimiter).skip(1).take_while(|piece| !piece.starts_with("--"));
    Ok(pieces.filter_map(|piece| piece.split_once('\n')).map(|(_, entity)| entity.to_owned()).collect())
}

fn boundary(headers: &str) -> Option<&str> {
    const KEY: &str = "boundary=";
    let value = &headers[headers.to_ascii_lowercase().find(KEY)? + KEY.len()..];
    match value.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => value.split([';', ' ', '\n']).next(),
    }
}
