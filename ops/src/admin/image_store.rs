//! `ironlease adopt-image-store`: makes the configured image store the cluster's.

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use ironlease_model::upload::mark::{Standing, Survey};
use ironlease_model::{Fleet, Identity, StoreMark};
use ironlease_types::Id;

use super::contents;
use super::doctor::fleet_in;
use crate::client::say;
use crate::config::Config;
use crate::storage::Images;

pub(super) async fn survey(images: &Images, fleet: &Fleet) -> Result<Survey> {
    let objects = images.store.list().await?;
    Ok(Survey::of(fleet, &images.location, &objects.into_iter().map(|object| object.name).collect()))
}

/// Leaves a mark that outranks the recorded one. The next conductor to use the store records it.
pub async fn adopt(config: &Config) -> Result<()> {
    let fleet = fleet_in(config, &contents(config).await?);
    fleet.get(Identity::ID).context("no conductor has used this cluster; the first one marks its store")?;
    let images = config.open_images()?.context("no image store is set; pass --image-store")?;
    let Survey { standing, next_generation, images_held, images_recorded } = survey(&images, &fleet).await?;
    if standing != Standing::Marked {
        let mark = StoreMark::new(&fleet, next_generation, Id::random(&mut rand::rng()), &images.location);
        images.store.put(&mark.name, stream::empty().boxed()).await?;
    }
    say(format!(
        "{} is the cluster's image store. It has {images_held} of {images_recorded} images, and \
         `ironlease audit` lists any that are missing. Give it to every conductor.",
        images.location
    ))
}
