//! Compares what exists with what is recorded.

use std::collections::{BTreeMap, BTreeSet};

use ironlease_types::Id;
use ironlease_types::fabric::MadePort;
use ironlease_types::fleet::{AuditReport, Finding};
use uuid::Uuid;

use crate::cache::Fleet;
use crate::records::{
    Claim, Image, Instance, InstanceState, KeyPair, Network, Node, Part, Record, Resource, Revision, Rollout,
    Snapshot, Stack, Stage, Subnet, Tag, Template, Turn, Upload, UploadState, Vif,
};

/// The kind of a finding about a port in the network service.
pub const NETWORK_PORT: &str = "network_port";

/// What was seen outside the replica, before the replica was read.
pub struct Listing {
    /// A revision from before the listing began.
    pub since: Revision,
    /// Sizes by name. `None` if this conductor has no image store.
    pub objects: Option<BTreeMap<String, u64>>,
    pub template_keys: BTreeSet<String>,
    /// `None` if this conductor has no network service.
    pub ports: Option<Vec<MadePort>>,
}

fn finding(kind: &str, name: impl ToString, detail: impl Into<String>) -> Finding {
    Finding { kind: kind.into(), name: name.to_string(), detail: detail.into(), repairable: false }
}

/// Whatever is created is recorded first, so nothing new can pass for a leak. Something that is being
/// deleted can, which is why a caller that finds anything looks twice.
pub fn audit(fleet: &Fleet, listing: &Listing) -> AuditReport {
    let mut report = AuditReport::default();
    match &listing.objects {
        Some(objects) => audit_objects(fleet, objects, listing.since, &mut report),
        None if fleet.table::<Upload>().iter().next().is_some() => report.missing.push(finding(
            "setting",
            "--image-store",
            "There are images, and this conductor cannot check them. Give it the others' image store.",
        )),
        None => {}
    }
    audit_templates(fleet, listing, &mut report);
    listing.ports.iter().for_each(|ports| audit_ports(fleet, ports, listing.since, &mut report));
    audit_records(fleet, &mut report);
    let remedy = "Mend it, or discard it with `ironlease audit --discard`.";
    report.unreadable.extend(fleet.unreadable().map(|key| finding(key.kind.word(), key, remedy)));
    if !report.unreadable.is_empty() {
        // What seems to have no owner may be such a record's.
        report.leaks.clear();
    }
    report
}

fn audit_objects(fleet: &Fleet, objects: &BTreeMap<String, u64>, since: Revision, report: &mut AuditReport) {
    let folder = fleet.object_folder();
    let disks = fleet.table::<Image>().iter().filter_map(|image| image.disk.as_ref());
    let of_images: BTreeSet<_> = disks.map(|disk| disk.upload).collect();
    for name in objects.keys() {
        let Some(file) = name.strip_prefix(&folder) else {
            report.foreign_objects += 1;
            continue;
        };
        let id = file.strip_suffix(".img").and_then(|stem| Uuid::try_parse(stem).ok()).map(Id::<Upload>::new);
        let id = id.filter(|&id| fleet.object_name(id) == *name);
        let detail = match (id, id.and_then(|id| fleet.get(id)).map(|upload| upload.state)) {
            (None, _) => {
                "It is in this cluster's folder, and this cluster did not make it. Move it away by hand."
            }
            (Some(id), None) if of_images.contains(&id) => continue,
            (_, None) => "No snapshot owns it.",
            (_, Some(UploadState::Tombstone { .. })) => {
                "An upload finished after it had been given up. The next sweep removes it."
            }
            _ => continue,
        };
        // The conductors that a restored fleet came from may still be making snapshots here.
        let repairable = id.is_some() && fleet.count(&Tag::Restored) == 0;
        report.leaks.push(Finding { repairable, ..finding("object", name, detail) });
    }
    let images = fleet.table::<Image>();
    for image in images.iter().filter(|image| images.revision(image.id) <= since) {
        let Some((disk, content)) = image.disk.as_ref().and_then(|disk| Some((disk, disk.content.as_ref()?)))
        else {
            continue;
        };
        let name = fleet.object_name(disk.upload);
        let problem = match objects.get(&name) {
            None => "is gone".to_owned(),
            Some(&size) if size != content.size_bytes => {
                format!("has {size} bytes in place of {}", content.size_bytes)
            }
            Some(_) => continue,
        };
        let detail = format!("The object of the image {} {problem}.", image.name);
        report.missing.push(finding("object", name, detail));
    }
}

fn audit_ports(fleet: &Fleet, ports: &[MadePort], since: Revision, report: &mut AuditReport) {
    let recorded = BTreeSet::from_iter(fleet.table::<Vif>().iter().filter_map(Vif::fabric_port));
    let is_owned = |port: &&MadePort| {
        let is_its = |vif: &Vif| vif.fabric_port().is_none();
        recorded.contains(port.id.as_str())
            || port.owner.is_some_and(|id| {
                fleet.get(Id::new(id)).is_some_and(Node::may_have_made_ports)
                    || fleet.get(Id::new(id)).is_some_and(is_its)
            })
    };
    let repairable = fleet.count(&Tag::Restored) == 0;
    let leak = |port: &MadePort| Finding {
        repairable,
        ..finding(NETWORK_PORT, &port.id, "No agent, instance or stack needs it.")
    };
    report.leaks.extend(ports.iter().filter(|port| !is_owned(port)).map(leak));
    let (listed, vifs) =
        (BTreeMap::from_iter(ports.iter().map(|port| (&port.id, port))), fleet.table::<Vif>());
    for vif in vifs.iter().filter(|vif| vifs.revision(vif.id) <= since) {
        let Some(port) = vif.recorded_port() else { continue };
        let drift = port.drift(listed.get(&port.id).copied());
        report.missing.extend(
            drift.map(|drift| {
                finding(NETWORK_PORT, &port.id, format!("The port of the VIF {} {drift}", vif.id))
            }),
        );
    }
}

fn audit_templates(fleet: &Fleet, listing: &Listing, report: &mut AuditReport) {
    let (stacks, snapshots) = (fleet.table::<Stack>(), fleet.table::<Snapshot>());
    let of_stacks =
        stacks.iter().flat_map(|stack| stack.templates().map(|id| (id, stacks.revision(stack.id))));
    let of_snapshots = snapshots.iter().map(|snapshot| (snapshot.template, snapshots.revision(snapshot.id)));
    let owned: BTreeMap<_, _> =
        of_stacks.chain(of_snapshots).map(|(id, revision)| (Template::key(id), revision)).collect();
    let unowned = listing.template_keys.iter().filter(|key| !owned.contains_key(*key));
    report.leaks.extend(unowned.map(|key| finding("template", key, "No stack or snapshot owns it.")));
    let gone = owned
        .iter()
        .filter(|(key, revision)| **revision <= listing.since && !listing.template_keys.contains(*key));
    report.missing.extend(gone.map(|(key, _)| finding("template", key, "A stack or snapshot needs it.")));
}

fn audit_records(fleet: &Fleet, report: &mut AuditReport) {
    fn orphans<T: Record>(fleet: &Fleet, is_orphan: impl Fn(&T) -> bool) -> Vec<Finding> {
        let orphans = fleet.table::<T>().iter().filter(|record| is_orphan(record));
        orphans.map(|record| finding(T::KIND.word(), record.id(), "Its owner no longer knows it.")).collect()
    }
    let resources = fleet.table::<Resource>();
    let made: BTreeSet<_> = resources
        .iter()
        .flat_map(|resource| resource.physicals().map(|physical| (resource.stack, physical.id)))
        .collect();
    let is_forgotten =
        |stack: Option<Id<Stack>>, id: Uuid| stack.is_some_and(|stack| !made.contains(&(stack, id)));
    let has_no_instance = |instance: Option<Id<Instance>>| instance.and_then(|id| fleet.get(id)).is_none();

    let leaks = [
        orphans(fleet, |it: &Instance| {
            is_forgotten(it.stack, it.id.uuid()) || it.group.is_some_and(|id| fleet.get(id).is_none())
        }),
        orphans(fleet, |it: &Rollout| it.stack().is_some_and(|stack| fleet.get(stack).is_none())),
        orphans(fleet, |it: &Turn| fleet.get(it.rollout).is_none()),
        orphans(fleet, |it: &Vif| {
            let lingers = it.lingering.iter().any(|entry| fleet.get(entry.node).is_some());
            is_forgotten(it.stack, it.id.uuid())
                || (it.is_implicit && has_no_instance(it.instance) && !lingers && !it.is_leaving())
        }),
        orphans(fleet, |it: &Subnet| is_forgotten(it.stack, it.id.uuid())),
        orphans(fleet, |it: &Network| is_forgotten(it.stack, it.id.uuid())),
        orphans(fleet, |it: &KeyPair| is_forgotten(it.stack, it.id.uuid())),
        orphans(fleet, |it: &Resource| fleet.get(it.stack).is_none()),
        orphans(fleet, |it: &Snapshot| fleet.get(it.stack).is_none()),
        orphans(fleet, |it: &Part| fleet.get(it.snapshot).is_none()),
        orphans(fleet, |it: &Image| it.disk.as_ref().is_some_and(|disk| fleet.get(disk.upload).is_none())),
        orphans(fleet, |it: &Upload| {
            matches!(it.state, UploadState::Open | UploadState::Stored) && fleet.get(it.snapshot).is_none()
        }),
        orphans(fleet, |it: &Node| matches!(it.claim, Some(Claim::Instance(id)) if fleet.get(id).is_none())),
    ];
    report.leaks.extend(leaks.into_iter().flatten());
    for resource in resources.iter() {
        let is_known = |id| fleet.unreadable().all(|key| key.uuid != id);
        let has_lost_its_node = |id| {
            let is_lost = |it: &Instance| it.state == InstanceState::Error && it.node.is_none();
            resource.status.stage == Stage::Complete && fleet.get(Id::new(id)).is_some_and(is_lost)
        };
        let gone = resource
            .current
            .as_ref()
            .filter(|current| current.attributes(fleet).is_none() || has_lost_its_node(current.id));
        if let Some(gone) = gone.filter(|gone| is_known(gone.id)) {
            let stack = fleet.get(resource.stack).map_or("", |stack| &stack.name);
            let detail =
                format!("It was the resource {} of the stack {stack}. Update that stack.", resource.path);
            report.missing.push(finding("resource", gone.id, detail));
        }
    }
}
