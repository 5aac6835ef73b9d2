//! Finds a machine's virtual drives.

use ironlease_types::hardware::MediaDevice;

use super::client::Client;
use super::reply::Reply;
use super::{Pass, system};

pub const INSERT_ACTION: &str = "/Actions/#VirtualMedia.InsertMedia/target";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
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
    /// The slots that are looked for.
    slots: Vec<Slot>,
}

impl Survey {
    /// With no slots it reads every drive.
    pub async fn make(client: &mut Client<'_>, slots: Vec<Slot>) -> Pass<Self> {
        let mut survey = Self { drives: Vec::new(), slots };
        let system = system::read(client).await?;
        survey.add_drives_of(client, &system).await?;
        if survey.cd().is_some() {
            return Ok(survey);
        }
        for url in system::managers(client, &system).await? {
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
            Slot::Usb => self.config_drive().filter(|drive| takes_usb_sticks(drive)),
            Slot::Floppy => self.others().find(|drive| takes_floppies(drive)),
        }
    }

    /// The first CD drive with an insert action, else the first CD drive.
    fn cd(&self) -> Option<&Reply> {
        self.drives.iter().filter(|drive| takes_cds(drive)).min_by_key(|drive| !has_action(drive))
    }

    /// Some BMCs have several drives that each take every kind of medium.
    fn others(&self) -> impl Iterator<Item = &Reply> {
        let cd = self.cd().map(|cd| &cd.url);
        self.drives.iter().filter(move |drive| Some(&drive.url) != cd)
    }

    fn config_drive(&self) -> Option<&Reply> {
        let usable = self.others().filter(|drive| takes_usb_sticks(drive) || takes_floppies(drive));
        usable.min_by_key(|drive| (!takes_usb_sticks(drive), !has_action(drive)))
    }

    async fn add_drives_of(&mut self, client: &mut Client<'_>, owner: &Reply) -> Pass<()> {
        let Some(drives) = client.follow(owner, "VirtualMedia").await? else { return Ok(()) };
        for url in drives.links("/Members")? {
            self.drives.extend(client.get(&url).await?);
            if self.cannot_improve() {
                break;
            }
        }
        Ok(())
    }

    fn cannot_improve(&self) -> bool {
        let is_settled = |slot: &Slot| match slot {
            Slot::Cd => true,
            Slot::ConfigDrive | Slot::Usb => self.drive(Slot::Usb).is_some_and(has_action),
            Slot::Floppy => self.drive(Slot::Floppy).is_some(),
        };
        self.cd().is_some_and(has_action) && !self.slots.is_empty() && self.slots.iter().all(is_settled)
    }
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
