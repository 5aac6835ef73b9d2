//! Loads and empties virtual drives.

use std::collections::BTreeSet;

use http::StatusCode;
use ironlease_types::{Cause, Evidence};
use serde_json::{Map, Value, json};
use url::Url;

use super::client::Client;
use super::offer::Offer;
use super::reply::{Reply, label};
use super::slots::{INSERT_ACTION, Slot, Survey, is_loaded};
use super::wire::Call;
use super::{Pass, PassError, Progress};
use crate::transport::split_login;

const EJECT_ACTION: &str = "/Actions/#VirtualMedia.EjectMedia/target";
pub const PROTOCOL: &str = "TransferProtocolType";
/// A BMC that has judged the request this often, on each of its drives, will not change its mind.
const MAX_CLEAR_REFUSALS: u32 = 3;

/// What a slot is to be.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted<'a> {
    Image(&'a Url),
    /// Or absent.
    Empty,
    /// With whatever it holds.
    Present,
}

enum Next<'a> {
    Eject(&'a Reply),
    Insert(&'a Reply, &'a Url),
}

#[derive(Default)]
pub struct MediaChange {
    /// It is made once. A drive is read again before each command to it, and after.
    survey: Option<Survey>,
    last_commanded: Option<Url>,
    /// Optional fields that this BMC has asked for. Others refuse the same fields.
    demanded: Map<String, Value>,
    /// The drives that have refused the image in this round.
    refusers: BTreeSet<Url>,
    refused_rounds: u32,
    ejected: BTreeSet<Url>,
    inserted: Option<Url>,
}

impl MediaChange {
    /// Changes the slots in their order.
    pub async fn pass(&mut self, client: &mut Client<'_>, slots: &[Slot], wanted: Wanted<'_>) -> Pass {
        let (mut survey, mut fresh) = match self.survey.take() {
            Some(survey) => (survey, BTreeSet::new()),
            None => {
                let survey = Survey::make(client).await?;
                let all = survey.drives.iter().map(|drive| drive.url.clone()).collect();
                (survey, all)
            }
        };
        let mut needed = self.last_commanded.clone();
        loop {
            if let Some(url) = needed.take().filter(|url| fresh.insert(url.clone())) {
                survey.refresh(client, &url).await?;
            }
            let pass = match self.next_among(&survey, slots, wanted)? {
                None => Ok(Progress::Done),
                Some((_, Next::Eject(drive) | Next::Insert(drive, _))) if !fresh.contains(&drive.url) => {
                    needed = Some(drive.url.clone());
                    continue;
                }
                Some((slot, Next::Eject(drive))) => self.eject(client, slot, drive).await,
                Some((slot, Next::Insert(drive, url))) => {
                    self.insert(client, &survey, slot, drive, url).await
                }
            };
            self.survey = Some(survey);
            return pass;
        }
    }

    fn next_among<'a>(
        &self,
        survey: &'a Survey,
        slots: &[Slot],
        wanted: Wanted<'a>,
    ) -> Pass<Option<(Slot, Next<'a>)>> {
        for &slot in slots {
            if let Some(next) = self.next(survey, slot, wanted)? {
                return Ok(Some((slot, next)));
            }
        }
        Ok(None)
    }

    /// `None` if the slot is as wanted.
    fn next<'a>(&self, survey: &'a Survey, slot: Slot, wanted: Wanted<'a>) -> Pass<Option<Next<'a>>> {
        let candidates = survey.candidates(slot);
        let url = match wanted {
            Wanted::Empty => {
                return Ok(survey.loaded(slot).first().map(|drive| Next::Eject(drive)));
            }
            _ if candidates.is_empty() => return Err(missing(slot)),
            Wanted::Present => return Ok(None),
            Wanted::Image(url) => url,
        };
        // BMCs shorten or mask the URL that they show, so what follows our own command is ours.
        if let Some(drive) = candidates.iter().find(|drive| self.inserted.as_ref() == Some(&drive.url)) {
            return Ok((!is_loaded(drive)).then_some(Next::Insert(drive, url)));
        }
        let address = split_login(url).0;
        let has_it = |drive: &Reply| is_loaded(drive) && drive.text("/Image") == Some(address.as_str());
        // With a second image the machine could boot from either.
        if let Some(drive) = survey.loaded(slot).into_iter().find(|drive| !has_it(drive)) {
            return Ok(Some(Next::Eject(drive)));
        }
        if candidates.iter().any(|drive| has_it(drive)) {
            return Ok(None);
        }
        let full =
            || PassError::fatal(missing_cause(slot), format!("Each {slot} holds another kind of medium."));
        let mut empty = candidates.into_iter().filter(|drive| !is_loaded(drive));
        let first = empty.clone().next().ok_or_else(full)?;
        Ok(Some(Next::Insert(empty.find(|drive| !self.refusers.contains(&drive.url)).unwrap_or(first), url)))
    }

    async fn eject(&mut self, client: &mut Client<'_>, slot: Slot, drive: &Reply) -> Pass {
        self.last_commanded = Some(drive.url.clone());
        if self.ejected.contains(&drive.url) {
            let detail = format!("The BMC accepted an eject, and its {slot} is still loaded.");
            return Ok(Progress::Waiting(Evidence::new(Cause::BmcCommandRefused, detail)));
        }
        let call = match drive.link(EJECT_ACTION)? {
            Some(target) => client.post(target, json!({})),
            None => client.patch(drive, json!({"Image": null, "Inserted": false})),
        };
        client.accepted(call, "an eject").await.inspect(|_| _ = self.ejected.insert(drive.url.clone()))
    }

    async fn insert(
        &mut self,
        client: &mut Client<'_>,
        survey: &Survey,
        slot: Slot,
        drive: &Reply,
        url: &Url,
    ) -> Pass {
        self.last_commanded = Some(drive.url.clone());
        // The rest of the URL can hold a secret, and a hold's reason outlasts the tenant whose image it was.
        let image = format!("an image from {}", url.host_str().unwrap_or_default());
        if self.inserted.as_ref() == Some(&drive.url) {
            let detail = format!("The BMC accepted {image}, and its {slot} is still empty.");
            return Ok(Progress::Waiting(Evidence::new(Cause::MediaRefused, detail)));
        }
        let offer = Offer::read(client, drive, INSERT_ACTION).await?;
        self.learn_demands(url, |field| offer.requires(field));
        // If the answer is lost, what the drive then shows is no longer what was ejected.
        self.ejected.remove(&drive.url);
        let reply = match client.command(self.insertion(client, drive, &offer, url)).await {
            // It has just answered a read, so the BMC is alive and the image is what it waits for.
            Err(PassError::Transient(evidence)) if evidence.cause == Cause::BmcTimeout => {
                let detail = format!("The BMC did not attach {image} in time.");
                return Err(PassError::transient(Cause::MediaRefused, detail));
            }
            other => other?,
        };
        if reply.status.is_success() {
            self.inserted = Some(drive.url.clone());
            return Ok(Progress::Commanded);
        }
        let mut detail =
            format!("The BMC answered {} when asked to attach {image}.", client.describe(&reply));
        if offer.choose(PROTOCOL, &[&url.scheme().to_ascii_uppercase()]).is_none() {
            detail += &format!(" It takes images over {}.", label(&offer.allowed(PROTOCOL).join(", ")));
        }
        if !reply.is_clear_refusal() && reply.status != StatusCode::NOT_IMPLEMENTED {
            return Err(PassError::transient(Cause::MediaRefused, detail));
        }
        if self.learn_demands(url, |field| reply.mentions(field)) {
            return Err(PassError::Rephrase);
        }
        // Some drives are only for the BMC's own console or storage, and do not say so.
        self.refusers.insert(drive.url.clone());
        if survey.candidates(slot).iter().any(|it| !is_loaded(it) && !self.refusers.contains(&it.url)) {
            return Err(PassError::Rephrase);
        }
        self.refusers.clear();
        self.refused_rounds += 1;
        let fail =
            if self.refused_rounds < MAX_CLEAR_REFUSALS { PassError::transient } else { PassError::fatal };
        Err(fail(Cause::MediaRefused, detail))
    }

    fn insertion(&self, client: &Client<'_>, drive: &Reply, offer: &Offer, url: &Url) -> Call {
        let (address, login) = split_login(url);
        let mut body = Value::Object(self.demanded.clone());
        body["Image"] = address.as_str().into();
        if let Some((username, password)) = login {
            body["UserName"] = username.into();
            body["Password"] = password.into();
        }
        let mut call = match offer.target.clone() {
            Some(target) => client.post(target, body),
            None => {
                body["Inserted"] = true.into();
                if drive.body.get("WriteProtected").is_some() {
                    body["WriteProtected"] = true.into();
                }
                client.patch(drive, body)
            }
        };
        // Some BMCs download the whole image before they answer.
        call.timeout = call.timeout.max(client.terms.settle_for);
        call
    }

    /// Returns whether a field `is_demanded` that has not been sent so far.
    fn learn_demands(&mut self, url: &Url, is_demanded: impl Fn(&str) -> bool) -> bool {
        let known = self.demanded.len();
        let optional = [
            (PROTOCOL, json!(url.scheme().to_ascii_uppercase())),
            ("TransferMethod", json!("Stream")),
            ("Inserted", json!(true)),
            ("WriteProtected", json!(true)),
        ];
        let named = optional.into_iter().filter(|(field, _)| is_demanded(field));
        self.demanded.extend(named.map(|(field, value)| (field.to_owned(), value)));
        // Some want a login even for a server that needs none.
        let login = ["UserName", "Password"];
        if split_login(url).1.is_none() && login.into_iter().any(&is_demanded) {
            self.demanded.extend(login.map(|field| (field.to_owned(), json!("none"))));
        }
        self.demanded.len() > known
    }
}

fn missing_cause(slot: Slot) -> Cause {
    match slot {
        Slot::Cd => Cause::VirtualMediaMissing,
        Slot::ConfigDrive => Cause::UserDataUnsupported,
        Slot::Usb | Slot::Floppy => Cause::Unsupported,
    }
}

fn missing(slot: Slot) -> PassError {
    PassError::fatal(missing_cause(slot), format!("Neither the system nor its managers list a {slot}."))
}
