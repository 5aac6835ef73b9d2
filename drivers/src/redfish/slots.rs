//! Finds a machine's virtual drives.

use url::Url;

use super::client::Client;
use super::reply::{Reply, below};
use super::{Setback, system};

pub const INSERT_ACTION: &str = "/Actions/#VirtualMedia.InsertMedia/target";
const MEDIA_LINK: &str = "/VirtualMedia/@odata.id";

#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum Slot {
    #[strum(serialize = "virtual CD drive")]
    Cd,
    #[strum(serialize = "virtual USB or floppy drive")]
    ConfigDrive,
}

/// The drives of the system and then of its managers, up to the first of these that has a CD drive.
pub struct Survey {
    drives: Vec<Reply>,
    needs_config_drive: bool,
}

impl Survey {
    pub async fn make(client: &mut Client<'_>, needs_config_drive: bool) -> Result<Self, Setback> {
        let mut survey = Self { drives: Vec::new(), needs_config_drive };
        let system = system::read(client).await?;
        survey.add_drives_of(client, &system).await?;
        if survey.cd().is_some() {
            return Ok(survey);
        }
        for url in managers(client, &system).await? {
            if survey.cd().is_none()
                && let Some(manager) = client.get(&url).await?
            {
                survey.add_drives_of(client, &manager).await?;
            }
        }
        Ok(survey)
    }

    pub fn drive(&self, slot: Slot) -> Option<&Reply> {
        match slot {
            Slot::Cd => self.cd(),
            Slot::ConfigDrive => self.config_drive(),
        }
    }

    /// The first CD drive with an insert action, else the first CD drive.
    fn cd(&self) -> Option<&Reply> {
        self.drives.iter().filter(|drive| takes_cds(drive)).min_by_key(|drive| !has_action(drive))
    }

    /// Some BMCs have several drives that each take every kind of medium.
    fn config_drive(&self) -> Option<&Reply> {
        let cd = self.cd().map(|cd| &cd.url);
        let others = self.drives.iter().filter(|drive| Some(&drive.url) != cd);
        let usable = others.filter(|drive| takes_usb_sticks(drive) || takes(drive, "floppy", &["floppy"]));
        usable.min_by_key(|drive| (!takes_usb_sticks(drive), !has_action(drive)))
    }

    async fn add_drives_of(&mut self, client: &mut Client<'_>, owner: &Reply) -> Result<(), Setback> {
        let Some(url) = owner.link(MEDIA_LINK)? else { return Ok(()) };
        let Some(drives) = client.get(&url).await? else { return Ok(()) };
        for url in drives.links("/Members")? {
            self.drives.extend(client.get(&url).await?);
            if self.cannot_improve() {
                break;
            }
        }
        Ok(())
    }

    fn cannot_improve(&self) -> bool {
        let is_best = |drive| takes_usb_sticks(drive) && has_action(drive);
        self.cd().is_some_and(has_action)
            && (!self.needs_config_drive || self.config_drive().is_some_and(is_best))
    }
}

async fn managers(client: &mut Client<'_>, system: &Reply) -> Result<Vec<Url>, Setback> {
    let managers = system.links("/Links/ManagedBy")?;
    if managers.is_empty()
        && let Some(all) = client.get(&below(&client.account.login.root, "Managers")).await?
    {
        // Of several managers, any could be another machine's.
        return Ok(Some(all.links("/Members")?).filter(|all| all.len() == 1).unwrap_or_default());
    }
    Ok(managers)
}

fn has_action(drive: &Reply) -> bool {
    drive.text(INSERT_ACTION).is_some()
}

fn takes_cds(drive: &Reply) -> bool {
    if drive.texts("/MediaTypes").is_empty() {
        return !is_named(drive, &["floppy", "usb", "removable"]);
    }
    takes(drive, "cd", &[]) || takes(drive, "dvd", &[])
}

fn takes_usb_sticks(drive: &Reply) -> bool {
    takes(drive, "usbstick", &["usb", "removable"])
}

/// A drive that lists no media types is judged by its name.
fn takes(drive: &Reply, media_type: &str, names: &[&str]) -> bool {
    match drive.texts("/MediaTypes").as_slice() {
        [] => is_named(drive, names),
        types => types.iter().any(|listed| listed.eq_ignore_ascii_case(media_type)),
    }
}

fn is_named(drive: &Reply, words: &[&str]) -> bool {
    let name = drive.url.path().trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_lowercase();
    words.iter().any(|word| name.contains(word))
}
