//! Reads `clean.priorities`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use ironlease_types::names::quoted;

use super::parse;

/// The clean steps that Ironlease's agent and ironic-python-agent come with.
#[rustfmt::skip]
const CLEAN_STEPS: &[&str] = &[
    "erase_devices", "erase_devices_metadata", "erase_devices_express", "erase_pstore", "clean_uefi_nvram",
    "delete_configuration", "create_configuration", "burnin_cpu", "burnin_gpu", "burnin_disk", "burnin_memory",
    "burnin_network",
];

pub fn priorities(entries: &[String]) -> Result<BTreeMap<String, u32>> {
    let text = entries.join(",").split(['=', ':']).map(str::trim).collect::<Vec<_>>().join("=");
    let mut priorities = BTreeMap::new();
    for entry in parse::list(&text) {
        let pair = entry.split_once('=').and_then(|(step, priority)| Some((step, priority.parse().ok()?)));
        let (step, priority) = pair.context("write each as step=priority, such as erase_devices=0")?;
        let step = clean_step(step)?;
        let is_new = priorities.insert(step.to_owned(), priority).is_none();
        ensure!(is_new, "it names the step {} twice; keep one of them", quoted(step));
    }
    Ok(priorities)
}

/// A step's name without its interface. Only the interface tells a custom step from a misspelt one.
fn clean_step(written: &str) -> Result<&str> {
    let in_interface = written.strip_prefix("deploy.").or(written.strip_prefix("raid."));
    let step = in_interface.unwrap_or(written);
    let nearest = CLEAN_STEPS.iter().map(|known| (strsim::osa_distance(step, known), known)).min();
    match nearest {
        Some((0, _)) => Ok(step),
        Some((1..=2, meant)) => bail!("there is no clean step {}; did you mean {meant}?", quoted(step)),
        _ if in_interface.is_some() && !step.is_empty() => Ok(step),
        _ => bail!(
            "there is no clean step {}; use one of {}, or write a custom agent's step as deploy.NAME or raid.NAME",
            quoted(step),
            CLEAN_STEPS.join(", ")
        ),
    }
}
