//! The virtual CD drive.

use http::StatusCode;
use ironlease_model::image_url::ImageUrl;
use ironlease_model::verdict::{Cause, Evidence};
use serde_json::{Map, Value, json};
use url::Url;

use super::client::Client;
use super::reply::{Reply, below};
use super::{Progress, Setback, system};
use crate::transport::split_login;

const INSERT_ACTION: &str = "/Actions/#VirtualMedia.InsertMedia/target";
const EJECT_ACTION: &str = "/Actions/#VirtualMedia.EjectMedia/target";
const MEDIA_LINK: &str = "/VirtualMedia/@odata.id";
/// A BMC that has judged the request this often will not change its mind.
const MAX_CLEAR_REFUSALS: u32 = 3;

pub struct MediaChange<'a> {
    /// `None` leaves the drive empty.
    wanted: Option<&'a ImageUrl>,
    drive: Option<Url>,
    /// Optional fields that this BMC has asked for. Others refuse the same fields.
    demanded: Map<String, Value>,
    clear_refusals: u32,
    eject_accepted: bool,
    insert_accepted: bool,
}

impl<'a> MediaChange<'a> {
    pub fn to(wanted: Option<&'a ImageUrl>) -> Self {
        Self {
            wanted,
            drive: None,
            demanded: Map::new(),
            clear_refusals: 0,
            eject_accepted: false,
            insert_accepted: false,
        }
    }

    pub async fn pass(&mut self, client: &mut Client<'_>) -> Result<Progress, Setback> {
        let Some(drive) = self.read_drive(client).await? else {
            return match self.wanted {
                None => Ok(Progress::Done),
                Some(_) => Err(Setback::last(
                    Cause::VirtualMediaMissing,
                    "Neither the system nor its managers list a virtual CD or DVD drive.",
                )),
            };
        };
        let image = drive.text("/Image");
        let is_loaded = drive.body["Inserted"].as_bool().unwrap_or(image.is_some());
        match self.wanted {
            None if !is_loaded => Ok(Progress::Done),
            // BMCs shorten or mask the URL that they show, so what follows our own command is ours.
            Some(_) if is_loaded && self.insert_accepted => Ok(Progress::Done),
            Some(wanted) if is_loaded && image == Some(split_login(wanted.expose()).0.as_str()) => {
                Ok(Progress::Done)
            }
            Some(wanted) if !is_loaded => self.insert(client, &drive, wanted).await,
            _ => self.eject(client, &drive).await,
        }
    }

    async fn read_drive(&mut self, client: &mut Client<'_>) -> Result<Option<Reply>, Setback> {
        if let Some(url) = &self.drive
            && let Some(drive) = client.get(url).await?
        {
            return Ok(Some(drive));
        }
        let drive = find_drive(client).await?;
        self.drive = drive.as_ref().map(|drive| drive.url.clone());
        Ok(drive)
    }

    async fn eject(&mut self, client: &mut Client<'_>, drive: &Reply) -> Result<Progress, Setback> {
        if self.eject_accepted {
            let detail = "The BMC accepted an eject, and its virtual CD drive is still loaded.";
            return Ok(Progress::Waiting(Evidence::new(Cause::BmcCommandRefused, detail)));
        }
        let call = match drive.link(EJECT_ACTION)? {
            Some(target) => client.post(target, json!({})),
            None => client.patch(drive, json!({"Image": null, "Inserted": false})),
        };
        let reply = client.command(call).await?;
        if !reply.status.is_success() {
            return Err(client.rejected("an eject", &reply));
        }
        self.eject_accepted = true;
        Ok(Progress::Commanded)
    }

    async fn insert(
        &mut self,
        client: &mut Client<'_>,
        drive: &Reply,
        image: &ImageUrl,
    ) -> Result<Progress, Setback> {
        if self.insert_accepted {
            let detail = format!("The BMC accepted {image}, and its virtual CD drive is still empty.");
            return Ok(Progress::Waiting(Evidence::new(Cause::MediaRefused, detail)));
        }
        let (address, login) = split_login(image.expose());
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
            Err(Setback::Passing(evidence)) if evidence.cause == Cause::BmcTimeout => {
                return Err(Setback::passing(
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
            return Err(Setback::Rephrase);
        }
        self.clear_refusals += u32::from(is_clear);
        let detail = format!("The BMC answered {} when asked to attach {image}.", client.describe(&reply));
        if self.clear_refusals >= MAX_CLEAR_REFUSALS {
            return Err(Setback::last(Cause::MediaRefused, detail));
        }
        Err(Setback::passing(Cause::MediaRefused, detail))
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

async fn find_drive(client: &mut Client<'_>) -> Result<Option<Reply>, Setback> {
    let system = system::read(client).await?;
    if let Some(drive) = drive_of(client, &system).await? {
        return Ok(Some(drive));
    }
    let mut managers = system.links("/Links/ManagedBy")?;
    if managers.is_empty()
        && let Some(all) = client.get(&below(&client.account.login.root, "Managers")).await?
    {
        // Of several managers, any could be another machine's.
        managers = Some(all.links("/Members")?).filter(|all| all.len() == 1).unwrap_or_default();
    }
    for url in managers {
        if let Some(manager) = client.get(&url).await?
            && let Some(drive) = drive_of(client, &manager).await?
        {
            return Ok(Some(drive));
        }
    }
    Ok(None)
}

/// The first CD drive with an insert action, else the first CD drive.
async fn drive_of(client: &mut Client<'_>, owner: &Reply) -> Result<Option<Reply>, Setback> {
    let Some(url) = owner.link(MEDIA_LINK)? else { return Ok(None) };
    let Some(slots) = client.get(&url).await? else { return Ok(None) };
    let mut without_action = None;
    for url in slots.links("/Members")? {
        match client.get(&url).await?.filter(takes_cds) {
            Some(drive) if drive.text(INSERT_ACTION).is_some() => return Ok(Some(drive)),
            drive => without_action = without_action.or(drive),
        }
    }
    Ok(without_action)
}

fn takes_cds(slot: &Reply) -> bool {
    let types = slot.texts("/MediaTypes");
    if types.is_empty() {
        let name =
            slot.url.path().trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_lowercase();
        return !["floppy", "usb", "removable"].iter().any(|other| name.contains(other));
    }
    types.iter().any(|kind| kind.eq_ignore_ascii_case("cd") || kind.eq_ignore_ascii_case("dvd"))
}
