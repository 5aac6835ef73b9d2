//! RAID volumes.

use ironlease_types::Cause;
use ironlease_types::hardware::LogicalDisk;
use serde_json::{Value, json};

use super::volume_plan::{self, GIB};
use super::{Look, Request, Trace};
use crate::action_loop::{Pass, PassError};
use crate::redfish::client::Client;
use crate::redfish::reply::Reply;
use crate::redfish::storage;

const APPLY_TIMES: &str = "/@Redfish.OperationApplyTimeSupport/SupportedValues";
const CAPABILITIES: &str = "@Redfish.CollectionCapabilities/Capabilities/0/CapabilitiesObject";

pub struct Controller {
    pub resource: Reply,
    /// Where its volumes are listed and made.
    collection: Reply,
    volumes: Vec<Reply>,
    /// Redfish's names for the levels that it makes. `None` if it does not say.
    pub raid_types: Option<Vec<String>>,
    /// The property by which a new volume is named, if it can be.
    name_field: Option<&'static str>,
}

impl Controller {
    async fn read(client: &mut Client<'_>, resource: Reply, collection: Reply) -> Pass<Self> {
        let volumes = storage::volumes(client, &resource).await?;
        let capabilities = client.follow(&collection, CAPABILITIES).await?;
        let takes = |field: &str| {
            let annotations = ["Optional", "Required"].map(|need| format!("{field}@Redfish.{need}OnCreate"));
            capabilities.as_ref().is_none_or(|it| annotations.iter().any(|name| it.body.get(name).is_some()))
        };
        let name_field = ["Name", "DisplayName"].into_iter().find(|field| takes(field) || !takes("RAIDType"));
        let listed = |part: &Value| serde_json::from_value(part["SupportedRAIDTypes"].clone()).ok();
        let raid_types = match listed(&resource.body["StorageControllers"][0]) {
            None => {
                client.members(&resource, "Controllers").await?.iter().find_map(|part| listed(&part.body))
            }
            known => known,
        };
        Ok(Self { resource, collection, volumes, raid_types, name_field })
    }

    fn works_only_at_reset(&self) -> bool {
        let times = self.collection.texts(APPLY_TIMES);
        times.contains(&"OnReset") && !times.contains(&"Immediate")
    }

    fn volume_named(&self, name: &str) -> Option<&Reply> {
        self.volumes.iter().find(|volume| self.name_of(volume).as_deref() == Some(name))
    }

    fn name_of(&self, volume: &Reply) -> Option<String> {
        volume.label(&format!("/{}", self.name_field.unwrap_or("Name")))
    }
}

pub async fn controllers(client: &mut Client<'_>, system: &Reply) -> Pass<Vec<Controller>> {
    let mut controllers = Vec::new();
    for resource in client.members(system, "Storage").await? {
        if let Some(collection) = client.follow(&resource, "Volumes").await? {
            controllers.push(Controller::read(client, resource, collection).await?);
        }
    }
    if controllers.is_empty() {
        return Err(PassError::unsupported("The BMC shows no storage controller that has volumes."));
    }
    Ok(controllers)
}

/// `is_under_way` if a task that may be this job's is open, whose drives may no longer look free.
pub(super) async fn create(
    client: &mut Client<'_>,
    system: &Reply,
    disk: &LogicalDisk,
    is_under_way: bool,
) -> Pass<Look> {
    let controllers = controllers(client, system).await?;
    if let Some(volume) = controllers.iter().find_map(|controller| controller.volume_named(&disk.name)) {
        let has_size =
            |gib: u64| volume.number("/CapacityBytes").is_none_or(|bytes| (bytes / GIB).abs_diff(gib) <= 1);
        if volume.text("/RAIDType").is_none_or(|kind| kind == volume_plan::raid_type(disk))
            && disk.size_gib.is_none_or(has_size)
        {
            return Ok(Look::Needless);
        }
        let detail =
            format!("There is another volume named '{}'. Delete it, or choose another name.", disk.name);
        return Err(PassError::fatal(Cause::StepInvalid, detail));
    }
    for controller in &controllers {
        if disk.controller.as_ref().is_some_and(|named| *named != controller.resource.id()) {
            continue;
        }
        let drives = storage::drives(client, &controller.resource).await?;
        let Some(mut body) =
            volume_plan::plan(disk, controller.raid_types.as_deref(), drives, &controller.volumes)
        else {
            continue;
        };
        controller.name_field.into_iter().for_each(|field| body[field] = disk.name.clone().into());
        let needs_reboot = controller.works_only_at_reset();
        if !controller.collection.texts(APPLY_TIMES).is_empty() {
            body["@Redfish.OperationApplyTime"] = if needs_reboot { "OnReset" } else { "Immediate" }.into();
        }
        let call = client.post(controller.collection.url.clone(), body);
        return Ok(Look::Wanted(Box::new(Request { call, needs_reboot, trace: Trace::Task })));
    }
    if is_under_way {
        return Ok(Look::Needless);
    }
    let detail =
        format!("No controller has the RAID level and the free drives for the volume '{}'.", disk.name);
    Err(PassError::fatal(Cause::StepInvalid, detail))
}

pub(super) async fn delete_all(client: &mut Client<'_>, system: &Reply) -> Pass<Vec<Request>> {
    let mut requests = Vec::new();
    for controller in controllers(client, system).await? {
        requests.extend(controller.volumes.iter().map(|volume| {
            Request {
                // Without a body, a transport could not hold the request back when its permit lapses.
                call: client.call(http::Method::DELETE, volume.url.clone()).with_body(json!({})),
                needs_reboot: controller.works_only_at_reset(),
                trace: Trace::Task,
            }
        }));
    }
    Ok(requests)
}

/// Returns the volumes as Ironic's logical disks, and records them as the action's observation.
pub async fn observe(client: &mut Client<'_>, system: &Reply) -> Pass<Vec<Value>> {
    let mut disks = Vec::new();
    for controller in controllers(client, system).await? {
        disks.extend(controller.volumes.iter().map(|volume| {
            let mut disk = json!({
                "id": volume.id(),
                "name": controller.name_of(volume),
                "controller": controller.resource.id(),
                "raid_level": volume.label("/RAIDType").map(|kind| volume_plan::raid_level(&kind)),
                "size_gb": volume.number("/CapacityBytes").map(|bytes| bytes / GIB),
            });
            if let Some(wwn) = wwn(volume) {
                disk["root_device_hint"] = json!({"wwn_with_extension": wwn});
            }
            disk
        }));
    }
    client.observation.raid_config = Some(json!({"logical_disks": disks}));
    Ok(disks)
}

/// As udev writes it. Of Redfish's kinds of identifier, only NAA is surely the one that a disk reports.
fn wwn(volume: &Reply) -> Option<String> {
    let naa = volume.body["Identifiers"].as_array()?.iter().find(|it| it["DurableNameFormat"] == "NAA")?;
    let name = naa["DurableName"].as_str()?.to_ascii_lowercase().replace([':', '-', ' '], "");
    let digits = name.trim_start_matches("naa.").trim_start_matches("0x");
    // The first digit only names the format, and a volume that is not ready may show zeros.
    let is_real = matches!(digits.len(), 16 | 32)
        && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
        && digits.bytes().skip(1).any(|digit| digit != b'0');
    is_real.then(|| format!("0x{digits}"))
}
