//! Keeps what a Redfish BMC answers to the driver's reads, in the layout of DMTF's mockups.
//!
//! Only what the driver reads is kept, so accounts, certificates, licences, tasks and subscriptions are never fetched.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt};
use ironlease_drivers::Transport;
use ironlease_drivers::transport::{RequestBody, ResponseBody, Route, TransportError};
use ironlease_types::MASK;
use ironlease_types::secret::{may_be_secret_name, spells_out_secret};
use opentelemetry_http::{Request, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};

const ROOT: &str = "/redfish/v1";
/// A shorter one would be found in much that is no secret.
const LEAST_SOUGHT_PASSWORD_CHARS: usize = 4;

pub struct Recorder<T> {
    transport: T,
    /// By their paths below the service root.
    bodies: Arc<Mutex<BTreeMap<PathBuf, Vec<u8>>>>,
}

#[async_trait]
impl<T: Transport> Transport for Recorder<T> {
    async fn exchange(
        &self,
        request: Request<RequestBody>,
        route: &Route,
    ) -> Result<Response<ResponseBody>, TransportError> {
        let is_whole_read = request.method() == "GET" && request.uri().query().is_none();
        let place = place_of(request.uri().path()).filter(|_| is_whole_read);
        let response = self.transport.exchange(request, route).await?;
        let Some(place) = place.filter(|_| response.status().is_success()) else { return Ok(response) };
        let bodies = self.bodies.clone();
        bodies.lock().remove(&place);
        // The driver bounds how much it reads.
        let keep = move |chunk: &bytes::Bytes| bodies.lock().entry(place.clone()).or_default().extend(chunk);
        Ok(response.map(|body| body.inspect_ok(keep).boxed()))
    }
}

/// `None` for a path that is not below a service root, or would lead out of the capture.
fn place_of(path: &str) -> Option<PathBuf> {
    let segments = path.split_once(ROOT)?.1.split('/').filter(|segment| !segment.is_empty());
    let decode =
        |segment| Some(percent_encoding::percent_decode_str(segment).decode_utf8().ok()?.into_owned());
    let is_plain =
        |name: &String| !name.contains(['/', '\0']) && !matches!(&**name, "." | ".." | "index.json");
    segments.map(|segment| decode(segment).filter(is_plain)).collect()
}

pub fn require_empty(directory: &Path) -> Result<()> {
    let entries = std::fs::create_dir_all(directory).and_then(|()| directory.read_dir());
    let mut entries = entries.with_context(|| format!("cannot make {}", directory.display()))?;
    ensure!(entries.next().is_none(), "{} is not empty; name a new directory", directory.display());
    Ok(())
}

impl<T> Recorder<T> {
    pub fn new(transport: T) -> Self {
        Self { transport, bodies: Arc::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.bodies.lock().is_empty()
    }

    /// Returns how many resources it has written.
    pub fn save(&self, directory: &Path, password: Option<&str>) -> Result<usize> {
        let password = password.filter(|password| password.chars().count() >= LEAST_SOUGHT_PASSWORD_CHARS);
        let mut count = 0;
        for (place, bytes) in &*self.bodies.lock() {
            let Ok(mut body) = serde_json::from_str::<Value>(&encoding_rs::UTF_8.decode(bytes).0) else {
                continue;
            };
            // A log names who logged in, and from where.
            if place.iter().any(|name| name == "LogServices") && place.iter().any(|name| name == "Entries") {
                if !place.ends_with("Entries") {
                    continue;
                }
                body = json!({"Members": []});
            }
            scrub("", &mut body, false, password);
            let folder = directory.join(place);
            std::fs::create_dir_all(&folder)
                .and_then(|()| std::fs::write(folder.join("index.json"), format!("{body:#}\n")))
                .with_context(|| format!("cannot write to {}", folder.display()))?;
            count += 1;
        }
        Ok(count)
    }
}

/// Parts of names, beside those of any secret, under which a BMC keeps logins and what stands for them.
const SENSITIVE_PARTS: [&str; 9] =
    ["username", "key", "salt", "hash", "chap", "binddn", "cert", "licen", "imagename"];

/// `key` is the name that `value` stands under. If an outer one `hides`, only links and annotations are kept.
fn scrub(key: &str, value: &mut Value, hides: bool, password: Option<&str>) {
    let is_link = matches!(key, "@odata.id" | "target" | "@Redfish.ActionInfo" | "Uri");
    let lower_case = key.to_ascii_lowercase();
    let is_sensitive = matches!(key, "Image" | "Oem")
        || may_be_secret_name(key)
        || SENSITIVE_PARTS.iter().any(|part| lower_case.contains(part));
    let hides = (hides || is_sensitive) && !key.contains('@');
    match value {
        Value::String(text) if is_link && let Some(at) = text.find(ROOT) => {
            *text = text[at..].split('?').next().unwrap_or_default().to_owned();
        }
        Value::String(text) => {
            // Any part of a URL can be a secret.
            let is_url =
                text.contains("://") || text.split(' ').any(|word| word.contains(':') && word.contains('@'));
            let has_password = password.is_some_and(|password| text.contains(password));
            if !text.is_empty() && (hides || is_url || has_password || spells_out_secret(text)) {
                *text = MASK.into();
            }
        }
        Value::Number(_) if hides => *value = MASK.into(),
        Value::Array(items) => items.iter_mut().for_each(|item| scrub(key, item, hides, password)),
        Value::Object(fields) => {
            // Makers keep licence keys and the like there. The driver needs only where their actions go.
            if key != "Actions" {
                fields.remove("Oem");
            }
            fields.iter_mut().for_each(|(key, value)| scrub(key, value, hides, password));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capture_keeps_no_secret_and_no_prefix() {
        let mut body = json!({
            "@odata.id": "https://bmc/hunter2/redfish/v1/Systems/1",
            "Image": "images.example/hunter2/os.iso",
            "ImageName": "os.iso?sig=hunter2",
            "Password2": {"Value": "hunter2"},
            "Share": "me:hunter2@files.example/os",
            "Bios": {"@odata.id": "/redfish/v1/Bios?token=hunter2"},
            "UserName": "hunter2",
            "Description": "the login is own-password",
            "Oem": {"Maker": {"Licence": "hunter2"}},
            "Boot": {"HttpBootUri": "http://images.example/hunter2"},
            "Attributes": {"SetupPasswordSalt": "hunter2", "IscsiChapSecret": ["hunter2"], "Turbo": "On", "Password": null},
            "Actions": {"Oem": {"#Import": {"target": "/redfish/v1/Import", "Note": "hunter2"}}},
        });
        scrub("", &mut body, false, Some("own-password"));
        assert!(
            !body.to_string().contains("hunter2") && !body.to_string().contains("own-password"),
            "{body}"
        );
        assert_eq!(body["@odata.id"], "/redfish/v1/Systems/1");
        assert_eq!(body["Actions"]["Oem"]["#Import"]["target"], "/redfish/v1/Import");
        assert_eq!(
            (&body["Attributes"]["Turbo"], &body["Attributes"]["Password"]),
            (&json!("On"), &Value::Null)
        );
    }

    #[test]
    fn no_path_leads_out_of_the_capture() {
        assert_eq!(place_of("/rack/redfish/v1/Systems/A%20B/"), Some("Systems/A B".into()));
        for path in ["/redfish/v1/%2e%2e/x", "/redfish/v1/a%2F..%2F..%2Fb", "/elsewhere"] {
            assert_eq!(place_of(path), None, "{path}");
        }
    }
}
