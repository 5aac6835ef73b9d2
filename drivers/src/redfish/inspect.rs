//! A machine's inventory, in the form that ironic-python-agent gives it.

use ironlease_types::Cause;
use ironlease_types::names::normalize_mac;
use serde_json::{Value, json};

use super::client::Client;
use super::reply::Reply;
use super::{Pass, PassError, Progress, secure_boot, storage, system};

pub async fn read(client: &mut Client<'_>) -> Pass {
    let system = system::read(client).await?;
    secure_boot::observe(client, &system).await;
    let modules = optional(client.members(&system, "Memory").await)?;
    let modules = Vec::from_iter(modules.iter().filter_map(module));
    let memory_mib = memory_mib(&system, &modules);
    let processors = client.members(&system, "Processors").await?;
    let functions = optional(pci_functions(client, &system).await)?;
    let interfaces = client.members(&system, "EthernetInterfaces").await?;
    let inventory = json!({
        "cpu": cpu(&system, &processors),
        "memory": {"physical_mb": memory_mib, "total": memory_mib.map(|mib| mib.saturating_mul(1 << 20)), "modules": modules},
        "pci_devices": (!functions.is_empty()).then(|| Vec::from_iter(functions.iter().filter_map(pci_device))),
        "gpus": processors.iter().filter_map(gpu).collect::<Value>(),
        "disks": disks(client, &system).await?,
        "interfaces": interfaces.iter().filter_map(interface).collect::<Value>(),
        "system_vendor": {
            "manufacturer": system.label("/Manufacturer"),
            "product_name": system.label("/Model"),
            "serial_number": client.observation.serial_number,
            "system_uuid": system.label("/UUID"),
            "firmware": {"version": system.label("/BiosVersion")},
        },
        "boot": {"current_boot_mode": client.observation.boot_mode},
        "hostname": system.label("/HostName"),
    });
    client.observation.inventory = Some(inventory);
    Ok(Progress::Done)
}

/// For a list that an inspection can do without. A BMC that is in trouble as a whole fails the reads that follow.
fn optional(list: Pass<Vec<Reply>>) -> Pass<Vec<Reply>> {
    match list {
        Err(PassError::Transient(evidence))
            if matches!(evidence.cause, Cause::BmcError | Cause::BmcBadReply) =>
        {
            Ok(Vec::new())
        }
        list => list,
    }
}

fn module(resource: &Reply) -> Option<Value> {
    let size = resource.number("/CapacityMiB").filter(|size| *size > 0 && resource.is_present())?;
    Some(json!({
        "slot": resource.label("/DeviceLocator").or(resource.label("/Name")),
        "size_mb": size,
        "manufacturer": resource.label("/Manufacturer"),
        "part_number": resource.label("/PartNumber"),
        "serial": resource.label("/SerialNumber"),
    }))
}

/// A BMC shows 0 for memory that it has not seen yet.
fn memory_mib(system: &Reply, modules: &[Value]) -> Option<u64> {
    let gib = system.body["MemorySummary"]["TotalSystemMemoryGiB"].as_f64().unwrap_or_default();
    let of_modules =
        modules.iter().filter_map(|module| module["size_mb"].as_u64()).fold(0, u64::saturating_add);
    [(gib * 1024.0) as u64, of_modules].into_iter().find(|mib| *mib > 0)
}

async fn pci_functions(client: &mut Client<'_>, system: &Reply) -> Pass<Vec<Reply>> {
    client.get_all(system.links("/PCIeFunctions")?).await
}

fn pci_device(function: &Reply) -> Option<Value> {
    let digits = |field| Some(function.label(field)?.to_lowercase().trim_start_matches("0x").to_owned());
    (function.text("/FunctionType") != Some("Virtual")).then_some(json!({
        "bus": function.id(),
        "vendor_id": digits("/VendorId")?,
        "product_id": digits("/DeviceId")?,
        "class": digits("/ClassCode"),
        "revision": digits("/RevisionId"),
    }))
}

fn gpu(processor: &Reply) -> Option<Value> {
    (processor.is_present() && processor.text("/ProcessorType") == Some("GPU"))
        .then(|| json!({"vendor": processor.label("/Manufacturer"), "model": processor.label("/Model")}))
}

fn cpu(system: &Reply, processors: &[Reply]) -> Value {
    let is_cpu = |it: &&Reply| it.is_present() && it.text("/ProcessorType").is_none_or(|kind| kind == "CPU");
    let cpus: Vec<_> = processors.iter().filter(is_cpu).collect();
    let threads = cpus.iter().filter_map(|cpu| cpu.number("/TotalThreads").or(cpu.number("/TotalCores")));
    let count = threads.reduce(u64::saturating_add).filter(|count| *count > 0);
    let count = count.or(system.number("/ProcessorSummary/LogicalProcessorCount")).filter(|count| *count > 0);
    let architecture =
        cpus.iter().find_map(|cpu| match (cpu.text("/InstructionSet"), cpu.text("/ProcessorArchitecture")) {
            (Some("x86-64"), _) | (_, Some("x86")) => Some("x86_64"),
            (Some("ARM-A64"), _) | (_, Some("ARM")) => Some("aarch64"),
            (Some("PowerISA"), _) | (_, Some("Power")) => Some("ppc64le"),
            (Some("RV64"), _) | (_, Some("RISC-V")) => Some("riscv64"),
            _ => None,
        });
    json!({
        "count": count,
        "socket_count": cpus.len(),
        "architecture": architecture,
        "model_name": cpus.iter().find_map(|cpu| cpu.label("/Model")).or(system.label("/ProcessorSummary/Model")),
        "frequency": cpus.iter().find_map(|cpu| cpu.number("/MaxSpeedMHz")).map(|mhz| mhz.to_string()),
    })
}

/// What an operating system would see: the volumes, and the drives that are in none.
async fn disks(client: &mut Client<'_>, system: &Reply) -> Pass<Vec<Value>> {
    let mut disks = Vec::new();
    for controller in storage::known_controllers(client, system).await? {
        let volumes = storage::volumes(client, &controller).await?;
        let drives = storage::drives(client, &controller).await?;
        let unused = drives.iter().filter(|drive| !storage::is_used(drive, &volumes));
        disks.extend(volumes.iter().chain(unused).filter_map(|resource| disk(&resource.body)));
    }
    if disks.is_empty() {
        for controller in client.members(system, "SimpleStorage").await? {
            disks.extend(controller.body["Devices"].as_array().into_iter().flatten().filter_map(disk));
        }
    }
    Ok(disks)
}

fn disk(resource: &Value) -> Option<Value> {
    let size = resource["CapacityBytes"].as_u64().filter(|size| *size > 0)?;
    let label = |key| resource[key].as_str().map(super::reply::label);
    Some(json!({
        "name": label("Name").or(label("Id")),
        "size": size,
        "model": label("Model"),
        "vendor": label("Manufacturer"),
        "serial": label("SerialNumber"),
        "rotational": resource["MediaType"].as_str().map(|medium| medium != "SSD"),
    }))
}

fn interface(resource: &Reply) -> Option<Value> {
    let address = |field| normalize_mac(resource.text(field)?).ok().filter(|mac| mac != "00:00:00:00:00:00");
    let mac = address("/MACAddress").or(address("/PermanentMACAddress"))?;
    // The link to the BMC is no way to the network, and every machine of a make may have the same address on it.
    let is_usable = resource.is_present() && !resource.body["Links"]["HostInterface"].is_object();
    is_usable.then(|| {
        json!({
            "name": resource.id(),
            "mac_address": mac,
            "has_carrier": resource.text("/LinkStatus").map(|status| status == "LinkUp"),
            "speed_mbps": resource.number("/SpeedMbps"),
        })
    })
}
