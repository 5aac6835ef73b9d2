//! The settings for agents, cleaning and the boot check.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use ironlease_model::Provisioning;
use ironlease_model::image_url::ImageUrl;
use ironlease_model::node::kernel_parameters;

use super::parse;
use super::sources::Texts;

pub fn provisioning(texts: &Texts) -> Result<Provisioning> {
    let url = |text: &str| text.parse::<ImageUrl>().map_err(|why| anyhow!("it {why}"));
    let (agent_kernel, agent_ramdisk) =
        (texts.optional("agent.kernel", url)?, texts.optional("agent.ramdisk", url)?);
    ensure!(
        agent_kernel.is_some() == agent_ramdisk.is_some(),
        "agent.kernel and agent.ramdisk go together; set both"
    );
    let parameters = texts.optional("agent.kernel_parameters", |text| {
        kernel_parameters(text).map_err(|why| anyhow!("it {why}"))
    })?;
    Ok(Provisioning {
        agent_iso: texts.optional("agent.iso", url)?,
        agent_kernel,
        agent_ramdisk,
        agent_parameters: parameters.unwrap_or_default(),
        automated_clean: texts.get("clean.automated", parse::switch)?,
        clean_priorities: texts.optional("clean.priorities", priorities)?.unwrap_or_default(),
        boot_check: texts.get("deploy.boot_check", |text| text.parse().map_err(|why| anyhow!("it {why}")))?,
    })
}

fn priorities(text: &str) -> Result<BTreeMap<String, u32>> {
    let pair = |entry: &String| {
        let (step, priority) = entry.split_once(['=', ':'])?;
        Some((step.trim().trim_start_matches("deploy.").to_owned(), priority.trim().parse().ok()?))
    };
    parse::list(text)?
        .iter()
        .map(pair)
        .collect::<Option<_>>()
        .context("write each as step=priority, such as erase_devices=0")
}
