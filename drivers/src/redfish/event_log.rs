//! The BMC's event log.

use ironlease_types::hardware::MAX_EVENT_LOG_ENTRIES;
use serde_json::Value;

use super::client::Client;
use super::reply::{Reply, label};
use super::{Pass, PassError, Progress, system};

pub async fn read(client: &mut Client<'_>) -> Pass {
    let system = system::read(client).await?;
    let mut logs = client.members(&system, "LogServices").await?;
    if !logs.iter().any(is_hardware_log) {
        for manager in system::managers(client, &system).await? {
            if let Some(manager) = client.get(&manager).await? {
                logs.extend(client.members(&manager, "LogServices").await?);
            }
        }
    }
    let log = logs.iter().filter(|log| log.text("/Entries/@odata.id").is_some());
    let log = log.min_by_key(|log| !is_hardware_log(log));
    let none = || PassError::unsupported("The BMC has no event log.");
    let first = client.follow(log.ok_or_else(none)?, "Entries").await?.ok_or_else(none)?;

    // The newest entries come first on some BMCs and last on others, so both ends are read.
    let page = |page: &Reply| page.body["Members"].as_array().cloned().unwrap_or_default();
    let mut entries = page(&first);
    let total = first.number("/Members@odata.count").unwrap_or_default() as usize;
    if total > entries.len() {
        let mut url = first.url.clone();
        let skip = entries.len().max(total.saturating_sub(MAX_EVENT_LOG_ENTRIES));
        url.set_query(Some(&format!("$skip={skip}")));
        let last = client.get(&url).await.ok().flatten().map(|last| page(&last)).unwrap_or_default();
        if last.first() != entries.first() {
            entries.extend(last);
        }
    }
    entries.sort_by(|a, b| a["Created"].as_str().cmp(&b["Created"].as_str()));
    let latest = &entries[entries.len().saturating_sub(MAX_EVENT_LOG_ENTRIES)..];
    let mut lines = Vec::new();
    for entry in latest {
        let mut whole = None;
        if let (None, Some(link)) = (entry.get("Message"), entry["@odata.id"].as_str()) {
            whole = client.get(&first.follow(link)?).await?;
        }
        lines.push(describe(client, whole.as_ref().map_or(entry, |whole| &whole.body)));
    }
    client.observation.event_log = Some(lines.join("\n"));
    Ok(Progress::Done)
}

/// By the names of the standard, of HPE and of OpenBMC.
fn is_hardware_log(log: &Reply) -> bool {
    log.text("/LogEntryType") == Some("SEL")
        || ["sel", "iml", "eventlog"].contains(&&*log.id().to_lowercase())
}

fn describe(client: &Client<'_>, entry: &Value) -> String {
    let head = ["Created", "Severity"].into_iter().filter_map(|key| entry[key].as_str()).map(label);
    head.chain(entry["Message"].as_str().map(|message| client.quote(message))).collect::<Vec<_>>().join(" ")
}
