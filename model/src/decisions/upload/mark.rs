//! The mark by which a cluster knows its image store.
//!
//! A mark is an empty object, whose name the cluster records. Each change to the store is followed by a mark
//! of the next generation, so a copy of the store is as good as the original only until either changes.

use std::collections::BTreeSet;

use ironlease_types::{Id, Unknown};

use crate::cache::Fleet;
use crate::records::{Identity, StoreMark, Upload, UploadState};
use crate::transaction::Draft;

/// How the name of every cluster's mark begins.
pub const MARK_PREFIX: &str = "ironlease-store-";

impl StoreMark {
    /// `nonce` tells apart the marks that two conductors make at once, perhaps in different stores.
    pub fn new(fleet: &Fleet, generation: u64, nonce: Id<Self>, location: &str) -> Self {
        Self {
            name: format!("{}{generation}-{nonce}", Self::prefix(fleet)),
            generation,
            location: location.to_owned(),
            epoch: fleet.get(Identity::ID).map_or(0, |identity| identity.epoch),
            unknown: Unknown::new(),
        }
    }

    fn prefix(fleet: &Fleet) -> String {
        format!("{MARK_PREFIX}{}-", fleet.object_folder().trim_end_matches('/'))
    }

    /// This cluster's marks among the names of objects, by generation.
    pub fn among<'a>(fleet: &Fleet, names: impl IntoIterator<Item = &'a String>) -> BTreeSet<(u64, String)> {
        let prefix = Self::prefix(fleet);
        let generation = |name: &str| name.strip_prefix(&prefix)?.split_once('-')?.0.parse().ok();
        names.into_iter().filter_map(|name| Some((generation(name)?, name.clone()))).collect()
    }

    /// Records this mark in place of `former`. Returns false if another has taken that place first.
    pub fn succeed(&self, draft: &mut Draft, former: Option<&Self>) -> bool {
        let recorded = draft.get(Self::ID);
        if recorded.as_ref() == former {
            draft.put(self.clone());
        }
        recorded.as_ref() == former || recorded.as_ref() == Some(self)
    }

    /// Whether a cluster without images was given another store on purpose. At the same location, and with
    /// no restore since, a store without the mark is more likely a volume that is not mounted.
    pub fn is_given_up_for(&self, fleet: &Fleet, location: &str) -> bool {
        let is_restored = fleet.get(Identity::ID).is_some_and(|identity| identity.epoch != self.epoch);
        fleet.table::<Upload>().is_empty() && (is_restored || self.location != location)
    }
}

#[derive(Debug, PartialEq)]
pub enum Standing {
    /// It has the recorded mark.
    Marked,
    /// It is the cluster's, and needs a new mark.
    Adoptable {
        /// An object that shows so. `None` if the cluster has never used a store.
        witness: Option<String>,
    },
    /// With the reason, as a sentence.
    Foreign(String),
}

/// What the objects in a store say about it.
pub struct Survey {
    pub standing: Standing,
    /// Of a mark that outranks the recorded one and those in the store.
    pub next_generation: u64,
    pub images_held: usize,
    pub images_recorded: usize,
}

impl Survey {
    pub fn of(fleet: &Fleet, location: &str, names: &BTreeSet<String>) -> Self {
        let objects = |is_wanted: fn(UploadState) -> bool| -> Vec<String> {
            let uploads = fleet.table::<Upload>().iter().filter(|upload| is_wanted(upload.state));
            uploads.map(|upload| fleet.object_name(upload.id)).collect()
        };
        let kept = objects(|state| matches!(state, UploadState::Stored | UploadState::Released));
        // Any of these may have been deleted already.
        let doomed = objects(|state| state == UploadState::Doomed { unsettled: false });
        let is_uploading = !objects(|state| state == UploadState::Open).is_empty();
        let images_held = kept.iter().filter(|name| names.contains(*name)).count();
        let image = kept.iter().chain(&doomed).find(|name| names.contains(*name));
        let image = image.filter(|_| images_held == kept.len()).cloned();

        let (recorded, newest) = (fleet.get(StoreMark::ID), StoreMark::among(fleet, names).pop_last());
        let generation = recorded.map_or(0, |mark| mark.generation);
        let foreign = |why: &str| {
            let last = recorded.map(|mark| format!(" The cluster's was last at {}.", mark.location));
            Standing::Foreign(format!(
                "The image store {location} is not this cluster's: {why}.{}",
                last.unwrap_or_default()
            ))
        };
        let standing = match (recorded, &newest) {
            (Some(mark), _) if names.contains(&mark.name) => Standing::Marked,
            // The records were restored from an earlier time, or an operator chose this store.
            (_, Some((newer, name))) if *newer > generation => {
                Standing::Adoptable { witness: Some(name.clone()) }
            }
            (_, Some(_)) => foreign("it is an older copy"),
            (None, None) if kept.is_empty() && doomed.is_empty() => Standing::Adoptable { witness: None },
            // An upload that is under way may already be in the marked store.
            _ if image.is_some() && !(recorded.is_some() && is_uploading) => {
                Standing::Adoptable { witness: image }
            }
            _ => foreign(&format!(
                "it has no mark, and {images_held} of {} images",
                kept.len().max(doomed.len())
            )),
        };
        let next_generation = newest.map_or(0, |(newest, _)| newest).max(generation).saturating_add(1);
        Self { standing, next_generation, images_held, images_recorded: kept.len() }
    }
}
