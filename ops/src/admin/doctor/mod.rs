//! `ironlease doctor`: looks at what a conductor depends on, whether or not one runs.

mod conductors;
mod etcd;
mod host;
mod openstack;

use anyhow::Result;
use ironlease_cluster::backup::Backup;
use ironlease_model::{Fleet, Key, Kind, Row, Tag};

use super::contents;
use crate::config::Config;
use crate::findings::{Finding, Findings};

/// The records that commands look at. What cannot be decrypted is left out, and has a finding of its own.
pub(super) fn fleet_in(config: &Config, contents: &Backup) -> Fleet {
    let (keyring, mut fleet) =
        (config.security.keys.load().ok().flatten().unwrap_or_default(), Fleet::default());
    let kinds = [Kind::Identity, Kind::Member, Kind::Node, Kind::StoreMark, Kind::Upload];
    let rows = kinds.into_iter().flat_map(|kind| contents.of_kind(kind)).filter_map(|entry| {
        let value = keyring.decrypt(&entry.key, entry.value.clone()).ok()?;
        Row::decode(Key::parse(&entry.key)?, &value, entry.created, entry.modified).ok()
    });
    rows.for_each(|row| drop(fleet.apply(row)));
    fleet
}

fn cutover(fleet: &Fleet) -> Option<Finding> {
    let restored = fleet.count(&Tag::Restored);
    let finding = Finding::new("cutover", format!("{restored} restored nodes are only observed"));
    (restored > 0)
        .then(|| finding.warn_if(true, "Stop the old conductors, and run `ironlease cutover --restored`."))
}

pub async fn run(config: &Config, caller: Option<&str>, as_json: bool) -> Result<()> {
    let mut findings = host::security(config);
    findings.extend(etcd::check(config).await);
    findings.extend(openstack::check(config, caller).await);
    match contents(config).await {
        Ok(contents) => {
            findings.push(host::encryption(config, &contents));
            findings.extend(host::disk(config));
            let fleet = fleet_in(config, &contents);
            findings.push(host::image_store(config, &fleet).await);
            findings.extend(conductors::check(&fleet).await?);
            findings.extend(cutover(&fleet));
        }
        Err(error) => findings.push(
            Finding::new("store", error)
                .fail("Mend what the message names; no conductor can work until then."),
        ),
    }
    let mut report = Findings::new(as_json);
    findings.into_iter().try_for_each(|finding| report.add(finding))?;
    report.finish()
}
