//! Finds a machine's virtual drives, and tells what each is for.

use ironlease_types::hardware::MediaDevice;
use url::Url;

use super::client::Client;
use super::reply::Reply;
use super::{Pass, system};

pub const INSERT_ACTION: &str = "VirtualMedia.InsertMedia";

#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum Slot {
    #[strum(serialize = "virtual CD drive")]
    Cd,
    #[strum(serialize = "virtual USB or floppy drive")]
    ConfigDrive,
    #[strum(serialize = "virtual USB drive")]
    Usb,
    #[strum(serialize = "virtual floppy drive")]
    Floppy,
}

impl From<MediaDevice> for Slot {
    fn from(device: MediaDevice) -> Self {
        match device {
            MediaDevice::Cdrom => Self::Cd,
            MediaDevice::Disk => Self::Usb,
            MediaDevice::Floppy => Self::Floppy,
        }
    }
}

/// The drives of the system and then of its managers, up to the first of these that has a CD drive.
pub struct Survey {
    pub drives: Vec<Reply>,
    only_cd_drive: Option<&'static str>,
}

impl Survey {
    pub async fn make(client: &mut Client<'_>) -> Pass<Self> {
        let system = system::read(client).await?;
        let mut drives = client.members(&system, "VirtualMedia").await?;
        if !drives.iter().any(takes_cds) {
            for url in system::managers(client, &system).await? {
                if !drives.iter().any(takes_cds)
                    && let Some(manager) = client.get(&url).await?
                {
                    drives.extend(client.members(&manager, "VirtualMedia").await?);
                }
            }
        }
        let is_listed = |id: &&str| drives.iter().any(|drive| drive.id() == *id && takes_cds(drive));
        Ok(Self { only_cd_drive: system::vendor(&system).only_cd_drive().filter(is_listed), drives })
    }

    /// Reads one drive again. One that is gone leaves the survey.
    pub async fn refresh(&mut self, client: &mut Client<'_>, url: &Url) -> Pass<()> {
        let Some(at) = self.drives.iter().position(|drive| drive.url == *url) else { return Ok(()) };
        match client.get(url).await? {
            Some(drive) => self.drives[at] = drive,
            None => drop(self.drives.remove(at)),
        }
        Ok(())
    }

    /// The drives that could serve, the likeliest first. Some BMCs have several that each take every kind of medium,
    /// and the first of those is kept for the CD.
    pub fn candidates(&self, slot: Slot) -> Vec<&Reply> {
        let mut drives: Vec<_> = self.drives.iter().filter(|drive| self.suits(drive, slot)).collect();
        drives.retain(|drive| slot != Slot::Cd || self.only_cd_drive.is_none_or(|id| drive.id() == id));
        drives
            .sort_by_key(|drive| (slot == Slot::ConfigDrive && !takes_usb_sticks(drive), !has_action(drive)));
        drives
    }

    /// The drives that hold a medium of the slot's kind. A session of the BMC's own console is left alone, unless it is
    /// in the way.
    pub fn loaded(&self, slot: Slot) -> Vec<&Reply> {
        let first = self.candidates(slot).first().map(|drive| &drive.url);
        let is_ours = |drive: &Reply| {
            Some(&drive.url) == first || !matches!(drive.text("/ConnectedVia"), Some("Applet" | "Oem"))
        };
        let drives = self.drives.iter().filter(|drive| self.suits(drive, slot) && is_ours(drive));
        drives.filter(|drive| is_loaded(drive) && self.holds_cd(drive) == (slot == Slot::Cd)).collect()
    }

    fn first_cd(&self) -> Option<&Reply> {
        self.candidates(Slot::Cd).first().copied()
    }

    fn suits(&self, drive: &Reply, slot: Slot) -> bool {
        let is_spare = || self.first_cd().is_none_or(|cd| cd.url != drive.url);
        match slot {
            Slot::Cd => takes_cds(drive),
            Slot::ConfigDrive => (takes_usb_sticks(drive) || takes_floppies(drive)) && is_spare(),
            Slot::Usb => takes_usb_sticks(drive) && is_spare(),
            Slot::Floppy => takes_floppies(drive) && is_spare(),
        }
    }

    /// A drive of several kinds does not say as which it serves. Its image's name may, or else whether the CD is
    /// elsewhere.
    fn holds_cd(&self, drive: &Reply) -> bool {
        if !self.suits(drive, Slot::Cd) || !self.suits(drive, Slot::ConfigDrive) {
            return self.suits(drive, Slot::Cd);
        }
        let image = drive.text("/Image").and_then(|image| image.split('?').next()).unwrap_or_default();
        match image.rsplit('.').next().map(str::to_ascii_lowercase).as_deref() {
            Some("iso") => true,
            Some("img") => false,
            _ => !self.first_cd().is_some_and(is_loaded),
        }
    }
}

pub fn is_loaded(drive: &Reply) -> bool {
    drive.body["Inserted"].as_bool().unwrap_or(drive.text("/Image").is_some())
}

fn has_action(drive: &Reply) -> bool {
    drive.text(&format!("/Actions/#{INSERT_ACTION}/target")).is_some()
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

fn takes_floppies(drive: &Reply) -> bool {
    takes(drive, "floppy", &["floppy"])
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
