//! What the API shows of a machine, read when it is asked for.

use ironlease_types::Sealed;
use ironlease_types::hardware::{Listed, Listing};
use ironlease_types::secret::mask_url;
use serde_json::{Value, json};

use super::client::Client;
use super::jobs::bios;
use super::reply::Reply;
use super::slots::Survey;
use super::{Pass, Progress, indicators, support, system};

pub async fn read(client: &mut Client<'_>, listing: Listing) -> Pass {
    client.observation.listed = Some(match listing {
        Listing::Indicators => {
            Listed::Indicators(indicators::list(client).await?.into_iter().map(|(it, _)| it).collect())
        }
        Listing::VirtualMedia => {
            let drives = Survey::make(client).await?.drives;
            let filled = drives.iter().filter(|drive| drive.body["Inserted"] != false);
            let images = filled.filter_map(|drive| drive.text("/Image")).filter(|image| !image.is_empty());
            client.observation.media = images.map(Sealed::new).collect();
            Listed::Rows(drives.iter().map(medium).collect())
        }
        Listing::BiosSettings { in_detail } => Listed::Rows(bios_settings(client, in_detail).await?),
        Listing::Firmware => Listed::Rows(firmware(client).await?),
        Listing::Support(ability) => support::read(client, ability).await?,
    });
    Ok(Progress::Done)
}

/// A URL that a conductor serves holds a node's secret in its path, so those folders are not shown.
fn medium(drive: &Reply) -> Value {
    let image =
        drive.text("/Image").map(|image| match (image.split_once("/boot/nodes/"), image.rsplit_once('/')) {
            (Some((server, _)), Some((_, file))) => mask_url(&format!("{server}/boot/nodes/******/{file}")),
            _ => mask_url(image),
        });
    json!({"media_types": drive.texts("/MediaTypes"), "inserted": drive.body["Inserted"], "image": image})
}

async fn bios_settings(client: &mut Client<'_>, in_detail: bool) -> Pass<Vec<Value>> {
    let system = system::read(client).await?;
    let Some(bios) = client.follow(&system, "Bios").await? else { return Ok(Vec::new()) };
    // The values are worth having without their descriptions.
    let registry = if in_detail { registry(client, &bios).await.ok().flatten() } else { None };
    let entries = registry.as_ref().and_then(|it| it.body["RegistryEntries"]["Attributes"].as_array());
    let row = |(name, value): (&String, &Value)| {
        let entry =
            entries.into_iter().flatten().find(|it| it["AttributeName"] == *name).unwrap_or(&Value::Null);
        let choices = entry["Value"].as_array().map(|all| {
            all.iter()
                .map(|it| it.get("ValueName").unwrap_or(&it["ValueDisplayName"]).clone())
                .collect::<Value>()
        });
        let is_secret = entry["Type"] == "Password" || name.to_ascii_lowercase().ends_with("password");
        json!({
            "name": name,
            "value": bios::as_text(value).filter(|_| !is_secret),
            "attribute_type": entry["Type"],
            "allowable_values": choices,
            "lower_bound": entry["LowerBound"],
            "upper_bound": entry["UpperBound"],
            "min_length": entry["MinLength"],
            "max_length": entry["MaxLength"],
            "read_only": entry["ReadOnly"],
            "reset_required": entry["ResetRequired"],
            "unique": entry["IsSystemUniqueProperty"],
        })
    };
    Ok(bios.body["Attributes"].as_object().into_iter().flatten().map(row).collect())
}

/// The registry that describes the BIOS's attributes.
async fn registry(client: &mut Client<'_>, bios: &Reply) -> Pass<Option<Reply>> {
    let Some(name) = bios.text("/AttributeRegistry") else { return Ok(None) };
    let Some(all) = client.get(&client.in_root("Registries")).await? else { return Ok(None) };
    let stem = name.split('.').next().unwrap_or(name);
    let Some(url) = all.links("/Members")?.into_iter().find(|url| url.path().contains(stem)) else {
        return Ok(None);
    };
    let Some(file) = client.get(&url).await? else { return Ok(None) };
    match file.link("/Location/0/Uri")? {
        Some(url) => client.get_large(&url).await,
        None => Ok(None),
    }
}

/// By the names that Ironic's firmware step takes.
pub async fn firmware(client: &mut Client<'_>) -> Pass<Vec<Value>> {
    let system = system::read(client).await?;
    let row = |component: String, version: Option<String>, part: &Reply| {
        version.map(|version| {
            json!({
                "component": component,
                "current_version": version,
                "vendor": part.label("/Manufacturer"),
                "model": part.label("/Model"),
                "serial_number": part.label("/SerialNumber"),
            })
        })
    };
    let mut rows = Vec::from_iter(row("bios".into(), system.label("/BiosVersion"), &system));
    let managers = system::managers(client, &system).await?;
    let managers = client.get_all(managers).await?;
    rows.extend(managers.iter().find_map(|it| row("bmc".into(), it.label("/FirmwareVersion"), it)));
    for chassis in client.get_all(system.links("/Links/Chassis")?).await? {
        for nic in client.members(&chassis, "NetworkAdapters").await? {
            rows.extend(row(
                format!("nic:{}", nic.id()),
                nic.label("/Controllers/0/FirmwarePackageVersion"),
                &nic,
            ));
        }
    }
    Ok(rows)
}
