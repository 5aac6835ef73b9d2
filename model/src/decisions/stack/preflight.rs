//! What a template says about things that exist, checked before anything is created.

use ironlease_hot::{Blueprint, Kind, Lookup, LookupKind};
use ironlease_types::names::quoted;
use ironlease_types::{Id, Refusal};

use super::attributes::{Attributes, find_existing};
use super::hidden::{hidden_external_id, masked};
use crate::cache::Fleet;
use crate::records::{Image, Resource, Stack};

fn has_image(fleet: &Fleet, image: &str) -> bool {
    image.contains("://") || fleet.table::<Image>().find(image).is_some()
}

/// For an update, `former` is the stack and the blueprint of its present template.
pub fn preflight(
    fleet: &Fleet,
    blueprint: &Blueprint,
    former: Option<(&Stack, &Blueprint)>,
) -> Result<(), Refusal> {
    blueprint.without_effect.clone().map_or(Ok(()), Err)?;
    // What the stack was built from may since have left the catalogue, and need not come back.
    let is_new = |lookup: &&Lookup| {
        former.is_none_or(|(_, former)| former.lookups.iter().all(|old| old.value != lookup.value))
    };
    blueprint.lookups.iter().filter(is_new).try_for_each(|lookup| check_lookup(fleet, lookup))?;
    let mut immutable = former.into_iter().flat_map(|(_, former)| &former.immutable);
    let changed = immutable.find(|&(name, old)| blueprint.immutable.get(name).is_some_and(|new| new != old));
    if let Some((name, _)) = changed {
        return Err(Refusal::invalid(format!(
            "The parameter {} is immutable. Give it its present value.",
            quoted(name)
        )));
    }
    former.map_or(Ok(()), |(_, former)| check_removals(blueprint, former))?;

    // No stack has this id, so every resource is still to be made.
    let unbuilt = Attributes { fleet, stack: Id::default() };
    for (path, definition) in &blueprint.resources {
        let at = |refusal: Refusal| Refusal::invalid(format!("resources.{}: {refusal}", quoted(path)));
        let external = definition
            .external_id
            .as_deref()
            .map(|ident| find_existing(fleet, definition.kind, ident))
            .transpose()
            .map_err(|refusal| at(masked(refusal, hidden_external_id(definition))))?;
        let current =
            former.and_then(|(stack, _)| fleet.get(Resource::id_for(stack.id, path))?.current.as_ref());
        if current.is_some_and(|current| current.is_external.then_some(current.id) != external) {
            return Err(at(Refusal::invalid(
                "An update cannot add, change or remove an external_id. Give the resource a new name.",
            )));
        }
        if definition.kind == Kind::Server
            && current.is_none()
            && let Ok(properties) = definition.properties.evaluate(&unbuilt)
            && properties["image"].as_str().is_some_and(|image| !image.is_empty() && !has_image(fleet, image))
        {
            return Err(at(Refusal::invalid(
                "Its image is not in the catalogue. Add it with `ironlease image add`, or give its URL.",
            )));
        }
    }
    Ok(())
}

/// Heat remembers a group's removed members, and here only the template does. One that came back would
/// push out the last member, which Heat keeps.
fn check_removals(blueprint: &Blueprint, former: &Blueprint) -> Result<(), Refusal> {
    let forgetful = blueprint.removals.iter().find(|(path, new)| {
        !new.replaces_earlier
            && former.removals.get(*path).is_some_and(|old| !old.indexes.is_subset(&new.indexes))
    });
    forgetful.map_or(Ok(()), |(path, _)| {
        Err(Refusal::invalid(format!(
            "resources.{}: Its removal_policies no longer list an index that they list now, so that member would \
             come back and another could be deleted. Keep the earlier indexes listed, or set \
             `removal_policies_mode: update` to have them back.",
            quoted(path)
        )))
    })
}

fn check_lookup(fleet: &Fleet, Lookup { kind, value, place, hidden }: &Lookup) -> Result<(), Refusal> {
    let exists = |kind| find_existing(fleet, kind, value).is_ok();
    let (is_found, what) = match kind {
        LookupKind::Image => (has_image(fleet, value), "image in the catalogue"),
        LookupKind::Flavor => (fleet.has_resource_class(value), "node with a resource class"),
        LookupKind::Keypair => (exists(Kind::KeyPair), "key pair"),
        LookupKind::Network => (exists(Kind::Net), "network"),
        LookupKind::Subnet => (exists(Kind::Subnet), "subnet"),
        LookupKind::Port => (exists(Kind::Port), "port"),
    };
    if is_found {
        return Ok(());
    }
    let name = if *hidden { "by that name".into() } else { format!("called '{}'", quoted(value)) };
    Err(Refusal::invalid(format!("{place}: there is no {what} {name}. Create it, or name another.")))
}
