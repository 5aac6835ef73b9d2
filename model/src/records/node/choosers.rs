//! Who chose the addresses in a node's `instance_info`, and which ones a project's member may not choose.

use ironlease_types::{BootCheck, Chooser, ImageUrl};
use serde_json::{Map, Value};

use crate::records::{Location, NodeSettings};

const IMAGE_KEYS: [&str; 4] = ["image_source", "boot_iso", "kernel", "ramdisk"];
const CHECKSUM_KEYS: [&str; 3] = ["image_checksum", "image_os_hash_value", "boot_iso_checksum"];

fn url(info: &Map<String, Value>, key: &str) -> Option<ImageUrl> {
    ImageUrl::of_image(info.get(key)?.as_str()?.trim()).ok()
}

impl NodeSettings {
    pub(crate) fn chooser_of(&self, key: &str) -> Chooser {
        if self.member_urls.contains(key) { Chooser::Member } else { Chooser::Admin }
    }

    /// For an edit. A URL that it leaves as it was keeps its chooser.
    pub(crate) fn note_chooser(&mut self, old: &Self, editor: Chooser) {
        let (before, after) = (old.instance_info.expose(), self.instance_info.expose());
        self.mark(|key| if before.get(key) == after.get(key) { old.chooser_of(key) } else { editor });
    }

    /// For an `instance_info` that was made of an instance's image.
    pub(crate) fn copy_choosers(&mut self, image: &Location) {
        self.mark(|key| if IMAGE_KEYS.contains(&key) { image.url_chooser } else { image.checksum_chooser });
    }

    fn mark(&mut self, chooser: impl Fn(&str) -> Chooser) {
        let info = self.instance_info.expose();
        let keys = IMAGE_KEYS.into_iter().chain(CHECKSUM_KEYS);
        let chosen = keys.filter(|key| url(&info, key).is_some() && chooser(key) == Chooser::Member);
        self.member_urls = chosen.map(Into::into).collect();
    }

    /// A key that was changed since `old` to name an address that only an admin may choose.
    pub(crate) fn key_beyond_members(&self, old: &Self) -> Option<&'static str> {
        let (before, after) = (old.instance_info.expose(), self.instance_info.expose());
        let is_changed = |key: &str| before.get(key) != after.get(key);
        let is_barred =
            |key: &str| url(&after, key).is_some_and(|url| url.chosen_by(Chooser::Member).is_err());
        let mut keys = IMAGE_KEYS.into_iter().chain(CHECKSUM_KEYS).chain(["configdrive"]);
        keys.find(|key| is_changed(key) && is_barred(key)).or_else(|| {
            // A boot check takes its address from either.
            let key = ["boot_check", "configdrive"].into_iter().find(|key| is_changed(key))?;
            BootCheck::address_in(&after).filter(|address| !Chooser::Member.may_reach(*address)).map(|_| key)
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::records::BootFiles;
    use crate::records::ParsedSettings;
    use ironlease_types::Guarded;

    use ironlease_types::hardware::Interface;

    #[test]
    fn each_url_is_fetched_as_the_choice_of_whoever_last_changed_it() {
        use Chooser::{Admin, Member};
        let mut settings = NodeSettings::new(ironlease_drivers::REDFISH);
        settings.interfaces.insert(Interface::Deploy, "ramdisk".into());
        for (editor, [kernel, ramdisk], expected) in [
            (Admin, ["a", "b"], [Admin, Admin]),
            (Member, ["a", "a"], [Admin, Member]),
            (Admin, ["c", "a"], [Admin, Member]),
            (Member, ["a", "a"], [Member, Member]),
            (Admin, ["a", "b"], [Member, Admin]),
        ] {
            let info = json!({"kernel": format!("http://{kernel}.test"), "ramdisk": format!("http://{ramdisk}.test")});
            let old = settings.clone();
            settings.instance_info =
                Guarded::new("instance_info", info.as_object().unwrap().clone()).unwrap();
            settings.note_chooser(&old, editor);
            let files = ParsedSettings::from(settings.clone()).request().unwrap().ramdisk_files();
            let Some(BootFiles::Kernel { kernel, ramdisk }) = files else { panic!("{files:?}") };
            assert_eq!([kernel.chooser(), ramdisk.chooser()], expected, "{info}");
        }
    }
}
