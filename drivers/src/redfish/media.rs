//! Loads and empties virtual drives.

use std::collections::BTreeMap;

use http::StatusCode;
use ironlease_types::{Cause, Evidence};
use serde_json::{Map, Value, json};
use url::Url;

use super::client::Client;
use super::reply::Reply;
use super::slots::{INSERT_ACTION, Slot, Survey};
use super::{Pass, PassError, Progress};
use crate::transport::split_login;

const EJECT_ACTION: &str = "/Actions/#VirtualMedia.EjectMedia/target";
/// A BMC that has judged the request this often will not change its mind.
const MAX_CLEAR_REFUSALS: u32 = 3;

/// What a drive is to be.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted<'a> {
    Image(&'a Url),
    /// Or absent.
    Empty,
    /// With whatever it holds.
    Present,
}

#[derive(Default)]
pub struct MediaChange {
    /// How many of the slots are as wanted.
    slots_done: usize,
    drives: BTreeMap<Slot, Url>,
    /// Optional fields that this BMC has asked for. Others refuse the same fields.
    demanded: Map<String, Value>,
    clear_refusals: u32,
    eject_accepted: bool,
    insert_accepted: bool,
}

impl MediaChange {
    /// Changes the slots in their order.
    pub async fn pass(&mut self, client: &mut Client<'_>, slots: &[Slot], wanted: Wanted<'_>) -> Pass {
        // One survey serves every slot, until a command ends the pass.
        let mut survey = None;
        while let Some(&slot) = slots.get(self.slots_done) {
            let mut drive = None;
            if let (None, Some(url)) = (&survey, self.drives.get(&slot)) {
                drive = client.get(url).await?;
            }
            if drive.is_none() && survey.is_none() {
                let found = survey.insert(Survey::make(client, slots[self.slots_done..].to_vec()).await?);
                self.drives =
                    slots.iter().filter_map(|&it| Some((it, found.drive(it)?.url.clone()))).collect();
            }
            let progress = match drive.as_ref().or_else(|| survey.as_ref()?.drive(slot)) {
                Some(drive) => self.change(client, slot, drive, wanted).await?,
                None if wanted == Wanted::Empty => Progress::Done,
                None => return Err(missing(slot)),
            };
            if !matches!(progress, Progress::Done) {
                return Ok(progress);
            }
            (self.slots_done, self.eject_accepted) = (self.slots_done + 1, false);
        }
        Ok(Progress::Done)
    }

    async fn change(
        &mut self,
        client: &mut Client<'_>,
        slot: Slot,
        drive: &Reply,
        wanted: Wanted<'_>,
    ) -> Pass {
        let image = drive.text("/Image");
        let is_loaded = drive.body["Inserted"].as_bool().unwrap_or(image.is_some());
        match wanted {
            Wanted::Present => Ok(Progress::Done),
            Wanted::Empty if !is_loaded => Ok(Progress::Done),
            Wanted::Image(url) if !is_loaded => self.insert(client, slot, drive, url).await,
            // BMCs shorten or mask the URL that they show, so what follows our own command is ours.
            Wanted::Image(_) if self.insert_accepted => Ok(Progress::Done),
            Wanted::Image(url) if image == Some(split_login(url).0.as_str()) => Ok(Progress::Done),
            _ => self.eject(client, slot, drive).await,
        }
    }

    async fn eject(&mut self, client: &mut Client<'_>, slot: Slot, drive: &Reply) -> Pass {
        if self.eject_accepted {
            let detail = format!("The BMC accepted an eject, and its {slot} is still loaded.");
            return Ok(Progress::Waiting(Evidence::new(Cause::BmcCommandRefused, detail)));
        }
        let call = match drive.link(EJECT_ACTION)? {
            Some(target) => client.post(target, json!({})),
            None => client.patch(drive, json!({"Image": null, "Inserted": false})),
        };
        client.accepted(call, "an eject").await.inspect(|_| self.eject_accepted = true)
    }

    async fn insert(&mut self, client: &mut Client<'_>, slot: Slot, drive: &Reply, url: &Url) -> Pass {
        // A login, a query or a folder can hold a secret.
        let file = url.path().rsplit('/').next().unwrap_or_default();
        let image = format!("{file} from {}", url.host_str().unwrap_or_default());
        if self.insert_accepted {
            let detail = format!("The BMC accepted {image}, and its {slot} is still empty.");
            return Ok(Progress::Waiting(Evidence::new(Cause::MediaRefused, detail)));
        }
        let (address, login) = split_login(url);
        let mut body = Value::Object(self.demanded.clone());
        body["Image"] = address.as_str().into();
        if let Some((username, password)) = login {
            body["UserName"] = username.into();
            body["Password"] = password.into();
        }
        let mut call = match drive.link(INSERT_ACTION)? {
            Some(target) => client.post(target, body),
            None => {
                body["Inserted"] = true.into();
                client.patch(drive, body)
            }
        };
        // Some BMCs download the whole image before they answer.
        call.timeout = call.timeout.max(client.terms.settle_for);

        let reply = match client.command(call).await {
            // It has just answered a read, so the BMC is alive and the image is what it waits for.
            Err(PassError::Transient(evidence)) if evidence.cause == Cause::BmcTimeout => {
                return Err(PassError::transient(
                    Cause::MediaRefused,
                    format!("The BMC did not attach {image} in time."),
                ));
            }
            other => other?,
        };
        if reply.status.is_success() {
            self.insert_accepted = true;
            return Ok(Progress::Commanded);
        }
        let is_clear = !reply.is_passing_failure() && reply.status != StatusCode::CONFLICT;
        if is_clear && self.learn_demands(&reply, address.scheme()) {
            return Err(PassError::Rephrase);
        }
        self.clear_refusals += u32::from(is_clear);
        let detail = format!("The BMC answered {} when asked to attach {image}.", client.describe(&reply));
        if self.clear_refusals >= MAX_CLEAR_REFUSALS {
            return Err(PassError::fatal(Cause::MediaRefused, detail));
        }
        Err(PassError::transient(Cause::MediaRefused, detail))
    }

    /// Returns whether the refusal names a field that was not sent.
    fn learn_demands(&mut self, refusal: &Reply, scheme: &str) -> bool {
        let known = self.demanded.len();
        let optional = [
            ("TransferProtocolType", json!(scheme.to_ascii_uppercase())),
            ("TransferMethod", json!("Stream")),
            ("Inserted", json!(true)),
            ("WriteProtected", json!(true)),
        ];
        let named = optional.into_iter().filter(|(field, _)| refusal.mentions(field));
        self.demanded.extend(named.map(|(field, value)| (field.to_owned(), value)));
        self.demanded.len() > known
    }
}

fn missing(slot: Slot) -> PassError {
    let cause = match slot {
        Slot::Cd => Cause::VirtualMediaMissing,
        Slot::ConfigDrive => Cause::UserDataUnsupported,
        Slot::Usb | Slot::Floppy => Cause::Unsupported,
    };
    PassError::fatal(cause, format!("Neither the system nor its managers list a {slot}."))
}
