//! Writes records as JSON. A page of nodes has tens of thousands of names and words that need no
//! escaping, and copying those takes a fraction of a serializer's time.

use axum::http::StatusCode;
use axum::response::Response;

use super::resource::{Links, Resource, Scene, Selection, Shown, links};
use crate::call::json_bytes;
use crate::paging::MAX_PAGE_BYTES;

/// A node in detail needs about three quarters of it.
const RECORD_BYTES: usize = 4096;
const FIELD_BYTES: usize = 48;

impl<T: Resource> Selection<T> {
    pub fn answer(&self, status: StatusCode, record: &T, scene: Scene) -> Response {
        let mut out = Vec::with_capacity(RECORD_BYTES);
        self.write(&mut out, record, scene);
        json_bytes(status, out)
    }

    /// A page is full at `limit` records or at its size. `next` then makes the link from its last record.
    pub fn answer_page(
        &self,
        records: &[&T],
        limit: usize,
        total: Option<usize>,
        next: impl FnOnce(&T) -> String,
        scene: Scene,
    ) -> Response {
        let mut out = Vec::with_capacity(records.len() * (self.0.len() + 6) * FIELD_BYTES);
        out.push(b'{');
        write_name(&mut out, T::PLURAL);
        out.push(b'[');
        let last = records.iter().enumerate().find(|&(place, record)| {
            out.extend((place > 0).then_some(b','));
            self.write(&mut out, record, scene);
            place + 1 == limit || out.len() > MAX_PAGE_BYTES
        });
        out.push(b']');
        if let Some((_, last)) = last {
            out.push(b',');
            write_name(&mut out, "next");
            write_text(&mut out, &[&next(last)]);
        }
        if let Some(total) = total {
            out.extend(format!(r#","total":{total}"#).bytes());
        }
        out.push(b'}');
        json_bytes(StatusCode::OK, out)
    }

    fn write(&self, out: &mut Vec<u8>, record: &T, scene: Scene) {
        out.push(b'{');
        for field in &self.0 {
            write_name(out, field.name);
            write_value(out, &(field.read)(record, scene));
            out.push(b',');
        }
        write_name(out, "links");
        write_links(out, &links(scene.call, [T::PATH, "/", &record.ident()].concat()));
        out.push(b'}');
    }
}

/// Writes a member's name unescaped, so it is only for names that are in the source.
fn write_name(out: &mut Vec<u8>, name: &'static str) {
    out.push(b'"');
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b"\":");
}

fn write_value(out: &mut Vec<u8>, value: &Shown) {
    match value {
        Shown::Null => out.extend_from_slice(b"null"),
        Shown::Text(text) => write_text(out, &[text]),
        Shown::Object(object) => out.extend_from_slice(object.text().as_bytes()),
        Shown::Links(links) => write_links(out, links),
        // Writing to memory cannot fail, and these have only text for keys.
        other => _ = serde_json::to_writer(out, other),
    }
}

fn write_links(out: &mut Vec<u8>, links: &Links) {
    for ((parts, rel), opening) in links.pair().into_iter().zip([br#"[{"href":"#, br#",{"href":"#]) {
        out.extend_from_slice(opening);
        write_text(out, &parts);
        out.extend_from_slice(br#","rel":""#);
        out.extend_from_slice(rel.as_bytes());
        out.extend_from_slice(br#""}"#);
    }
    out.push(b']');
}

/// One string, of these parts.
fn write_text(out: &mut Vec<u8>, parts: &[&str]) {
    let start = out.len();
    out.push(b'"');
    parts.iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
    // Without a branch, so that many bytes are checked at once.
    let is_special = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
    if out[start + 1..].iter().fold(false, |found, &byte| found | is_special(byte)) {
        out.truncate(start);
        let _ = serde_json::to_writer(out, &parts.concat());
    } else {
        out.push(b'"');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_written_as_a_serializer_writes_it() {
        for character in ('\0'..='\u{100}').chain(['\u{2028}', '😀']) {
            let (text, mut out) = (character.to_string(), b"before".to_vec());
            write_text(&mut out, &["a", &text, "z"]);
            assert_eq!(
                str::from_utf8(&out).unwrap(),
                format!("before{}", serde_json::json!(format!("a{text}z")))
            );
        }
    }
}
