//! Adds images to the catalogue, and deletes them.

use ironlease_types::names::check_name;
use ironlease_types::{BootCheck, Chooser, Evidence, Hint, Id, Refusal, Sealed};

use crate::records::{Declared, Image, Location, Snapshot, SnapshotDisk, Upload};
use crate::transaction::Draft;

impl Location {
    /// For a location that this draft's own request names.
    pub(crate) fn requested_in(self, draft: &Draft, field: &str) -> Result<Self, Evidence> {
        let chooser = Chooser::of(draft.project());
        self.chosen_by(field, chooser, chooser)
    }
}

impl Image {
    fn new(draft: &mut Draft, name: String, location: Location) -> Self {
        Self { id: draft.new_id(), name, location, created_at: draft.now, ..Self::default() }
    }

    /// Its location for an instance, whose request may replace the checksum.
    pub(crate) fn location_for(&self, draft: &Draft, checksum: Option<&str>) -> Result<Location, Evidence> {
        let stored = &self.location;
        // An entry from before choosers were recorded is its creator's choice. A snapshot's only copies one.
        let creator = Chooser::of(draft.fleet.creator(self.id).filter(|_| self.disk.is_none()));
        let (checksum, checksum_chooser) = match checksum {
            Some(own) => (Some(own), Chooser::of(draft.project())),
            None => (stored.checksum.as_ref().map(Sealed::expose), stored.checksum_chooser.max(creator)),
        };
        Location::new("image", stored.url.expose(), checksum)?.chosen_by(
            "image",
            stored.url_chooser.max(creator),
            checksum_chooser,
        )
    }

    /// Records the image and its first upload, before any byte exists.
    pub(crate) fn for_snapshot(
        draft: &mut Draft,
        name: String,
        booted: Location,
        snapshot: Id<Snapshot>,
    ) -> (Id<Self>, Id<Upload>) {
        let image = Self::new(draft, name, booted);
        let (id, upload) = (image.id, Upload::open(draft, image.id, snapshot));
        draft.put(Self { disk: Some(SnapshotDisk { snapshot, upload, content: None }), ..image });
        (id, upload)
    }
}

/// Fetches nothing: an image is checked when it is about to be used, since it can change until then.
pub fn register(
    draft: &mut Draft,
    name: &str,
    location: Location,
    declared: Declared,
) -> Result<Id<Image>, Refusal> {
    check_name("image name", name)?;
    match declared.boot_check.as_deref().map(str::parse::<BootCheck>) {
        Some(Err(why)) => return Err(Refusal::invalid(format!("boot_check {why}."))),
        Some(Ok(BootCheck::Tcp(Some(_), _))) => {
            return Err(Refusal::invalid(
                "An image's boot_check has no address, since each instance has its own. Use tcp:PORT.",
            ));
        }
        _ => {}
    }
    let location =
        location.requested_in(draft, "url").map_err(|evidence| Hint::new(&evidence, None, draft.now))?;
    let image = Image { declared, ..Image::new(draft, name.into(), location) };
    Ok(draft.create(image)?.id)
}

pub fn delete(draft: &mut Draft, ident: &str) -> Result<(), Refusal> {
    let image = draft.require::<Image>(ident)?;
    if let Some(disk) = image.disk {
        return Err(Refusal::conflict(format!(
            "This image is the snapshot {}'s. It goes when that has been deleted and no instance runs it.",
            disk.snapshot
        )));
    }
    draft.delete(image.id);
    Ok(())
}
