//! Loads and empties virtual drives.

use http::StatusCode;
use ironlease_types::{Cause, Evidence};
use serde_json::{Map, Value, json};
use url::Url;

use super::client::Client;
use super::reply::Reply;
use super::slots::{INSERT_ACTION, Slot, Survey};
use super::{PassError, Progress};
use crate::transport::split_login;

const EJECT_ACTION: &str = "/Actions/#VirtualMedia.EjectMedia/target";
/// A BMC that has judged the request this often will not change its mind.
const MAX_CLEAR_REFUSALS: u32 = 3;

/// The slots that are not yet as wanted, in the order in which they are changed.
pub struct MediaChange(Vec<SlotChange>);

impl MediaChange {
    pub fn insert(slot: Slot, image: &Url) -> Self {
        Self(vec![SlotChange::new(slot, Some(image.clone()))])
    }

    /// Only looks for the drive.
    pub fn find(slot: Slot) -> Self {
        Self(vec![SlotChange { only_looks: true, ..SlotChange::new(slot, None) }])
    }

    pub fn eject(slots: &[Slot]) -> Self {
        Self(slots.iter().map(|slot| SlotChange::new(*slot, None)).collect())
    }

    pub async fn pass(&mut self, client: &mut Client<'_>) -> Result<Progress, PassError> {
        // One survey serves every slot, until a command ends the pass.
        let mut survey = None;
        while let Some(change) = self.0.first() {
            let slot = change.slot;
            let mut drive = None;
            if let (None, Some(url)) = (&survey, &change.drive) {
                drive = client.get(url).await?;
            }
            if drive.is_none() && survey.is_none() {
                survey = Some(self.locate(client).await?);
            }
            let drive = drive.as_ref().or_else(|| survey.as_ref()?.drive(slot));
            match self.0[0].pass(client, drive).await? {
                Progress::Done => self.0.remove(0),
                unfinished => return Ok(unfinished),
            };
        }
        Ok(Progress::Done)
    }

    async fn locate(&mut self, client: &mut Client<'_>) -> Result<Survey, PassError> {
        let survey = Survey::make(client, self.0.iter().map(|change| change.slot).collect()).await?;
        for change in &mut self.0 {
            change.drive = survey.drive(change.slot).map(|drive| drive.url.clone());
        }
        Ok(survey)
    }
}

struct SlotChange {
    slot: Slot,
    /// `None` leaves the drive empty.
    wanted: Option<Url>,
    only_looks: bool,
    drive: Option<Url>,
    /// Optional fields that this BMC has asked for. Others refuse the same fields.
    demanded: Map<String, Value>,
    clear_refusals: u32,
    eject_accepted: bool,
    insert_accepted: bool,
}

impl SlotChange {
    fn new(slot: Slot, wanted: Option<Url>) -> Self {
        Self {
            slot,
            wanted,
            only_looks: false,
            drive: None,
            demanded: Map::new(),
            clear_refusals: 0,
            eject_accepted: false,
            insert_accepted: false,
        }
    }

    async fn pass(&mut self, client: &mut Client<'_>, drive: Option<&Reply>) -> Result<Progress, PassError> {
        let Some(drive) = drive else {
            let cause = match self.slot {
                _ if self.wanted.is_none() && !self.only_looks => return Ok(Progress::Done),
                Slot::Cd => Cause::VirtualMediaMissing,
                Slot::ConfigDrive => Cause::UserDataUnsupported,
                Slot::Usb | Slot::Floppy => Cause::Unsupported,
            };
            return Err(PassError::fatal(
                cause,
                format!("Neither the system nor its managers list a {}.", self.slot),
            ));
        };
        let image = drive.text("/Image");
        let is_loaded = drive.body["Inserted"].as_bool().unwrap_or(image.is_some());
        match self.wanted.clone() {
            None if !is_loaded || self.only_looks => Ok(Progress::Done),
            // BMCs shorten or mask the URL that they show, so what follows our own command is ours.
            Some(_) if is_loaded && self.insert_accepted => Ok(Progress::Done),
            Some(wanted) if is_loaded && image == Some(split_login(&wanted).0.as_str()) => Ok(Progress::Done),
            Some(wanted) if !is_loaded => self.insert(client, drive, &wanted).await,
            _ => self.eject(client, drive).await,
        }
    }

    async fn eject(&mut self, client: &mut Client<'_>, drive: &Reply) -> Result<Progress, PassError> {
        if self.eject_accepted {
            let detail = format!("The BMC accepted an eject, and its {} is still loaded.", self.slot);
            return Ok(Progress::Waiting(Evidence::new(Cause::BmcCommandRefused, detail)));
        }
        let call = match drive.link(EJECT_ACTION)? {
            Some(target) => client.post(target, json!({})),
            None => client.patch(drive, json!({"Image": null, "Inserted": false})),
        };
        client.accepted(call, "an eject").await?;
        self.eject_accepted = true;
        Ok(Progress::Commanded)
    }

    async fn insert(
        &mut self,
        client: &mut Client<'_>,
        drive: &Reply,
        url: &Url,
    ) -> Result<Progress, PassError> {
        // A login, a query or a folder can hold a secret.
        let image = format!(
            "{} from {}",
            url.path().rsplit('/').next().unwrap_or_default(),
            url.host_str().unwrap_or_default()
        );
        if self.insert_accepted {
            let detail = format!("The BMC accepted {image}, and its {} is still empty.", self.slot);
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
