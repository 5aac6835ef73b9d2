//! Each member of etcd: its version, quota, compaction and latency.

use std::time::Duration;

use bytesize::ByteSize;
use futures_util::future::join_all;
use ironlease_cluster::store::{EtcdConfig, EtcdStore, Survey};
use ironlease_types::secret::mask_url;

use super::Finding;
use crate::config::Config;

const OLDEST_VERSION: [u32; 2] = [3, 4];
const DEFAULT_QUOTA_BYTES: u64 = 2 << 30;
/// Conductors compact every minute or so, and keep the minute before.
const LONG_HISTORY: i64 = 200_000;
/// A step takes a commit and a permit, and a permit lasts 2 s.
const SLOW: Duration = Duration::from_millis(50);
const TOO_SLOW: Duration = Duration::from_millis(750);

pub async fn check(config: &Config) -> Vec<Finding> {
    let Some(etcd) = &config.etcd else { return Vec::new() };
    // Settings that make no store are reported when the store is read.
    let Ok(store) = EtcdStore::new(etcd.clone()) else { return Vec::new() };
    let members =
        etcd.endpoints.iter().enumerate().map(async |(index, url)| match store.survey(index).await {
            Ok(mut survey) => {
                let page = metrics(etcd, url).await.unwrap_or_default();
                survey.version = survey.version.or_else(|| version_in(&page));
                survey.size_bytes =
                    survey.size_bytes.or_else(|| gauge(&page, "etcd_mvcc_db_total_size_in_bytes"));
                judge(&mask_url(url), &survey, gauge(&page, "etcd_server_quota_backend_bytes"))
            }
            Err(error) => vec![
                Finding::new("etcd", error)
                    .fail("Start this member, or correct its URL, certificates or login."),
            ],
        });
    join_all(members).await.into_iter().flatten().collect()
}

/// A member's metrics page. It needs no login, and before 3.6 nothing else shows the quota.
async fn metrics(etcd: &EtcdConfig, url: &str) -> Option<String> {
    let mut client = super::conductors::http_client();
    if let Some(path) = &etcd.ca_file {
        client =
            client.tls_certs_only(reqwest::Certificate::from_pem_bundle(&std::fs::read(path).ok()?).ok()?);
    }
    if let (Some(chain), Some(key)) = (&etcd.cert_file, &etcd.key_file) {
        let pem = [std::fs::read(chain).ok()?, std::fs::read(key).ok()?].join(&b'\n');
        client = client.identity(reqwest::Identity::from_pem(&pem).ok()?);
    }
    let asking = client.build().ok()?.get(format!("{}/metrics", url.trim_end_matches('/'))).send();
    asking.await.ok()?.text().await.ok()
}

fn gauge(page: &str, name: &str) -> Option<u64> {
    let value = page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))?;
    Some(value.trim().parse::<f64>().ok()? as u64).filter(|value| *value > 0)
}

fn version_in(page: &str) -> Option<String> {
    let rest = page.lines().find_map(|line| line.strip_prefix("etcd_server_version{server_version=\""))?;
    rest.split('"').next().map(Into::into)
}

fn judge(url: &str, survey: &Survey, quota: Option<u64>) -> Vec<Finding> {
    const UNKNOWN: &str = "unknown to this login";
    let Survey { version, size_bytes, has_alarm, latency, history, may_be_shared } = survey;
    let numbers = version
        .as_ref()
        .map(|it| it.split('.').map_while(|number| number.parse().ok()).collect::<Vec<u32>>());
    let assumed = if quota.is_none() { " (etcd's default; its metrics cannot be read)" } else { "" };
    let (quota, has_alarm) = (quota.unwrap_or(DEFAULT_QUOTA_BYTES), *has_alarm == Some(true));
    let alarm = if has_alarm { ", and an alarm is raised" } else { "" };
    let size = size_bytes.map_or_else(|| format!("a size {UNKNOWN}"), |bytes| ByteSize(bytes).to_string());
    let (shared, compaction) = if *may_be_shared {
        (
            "; conductors do not compact it, since others may use it",
            "Start etcd with --auto-compaction-retention=10m.",
        )
    } else {
        (
            "",
            "Start etcd with --auto-compaction-retention=10m, or turn etcd_compaction on with a login that may compact.",
        )
    };
    vec![
        Finding::new("etcd version", format!("{url} is {}", version.as_deref().unwrap_or(UNKNOWN))).fail_if(
            numbers.is_some_and(|numbers| numbers[..] < OLDEST_VERSION[..]),
            "Upgrade etcd to 3.4 or later.",
        ),
        Finding::new("etcd quota", format!("{url} has {size} of {}{assumed}{alarm}", ByteSize(quota)))
            .warn_if(
                *size_bytes > Some(quota / 10 * 7),
                "Run `etcdctl defrag`, lower events.keep, or raise --quota-backend-bytes.",
            )
            .fail_if(
                has_alarm,
                "See `etcdctl alarm list`. For NOSPACE run `etcdctl defrag`, then `etcdctl alarm disarm`.",
            ),
        Finding::new("etcd compaction", format!("{url} keeps {history} revisions{shared}"))
            .warn_if(*history > LONG_HISTORY, compaction),
        Finding::new("etcd latency", format!("{url} answers a quorum read in {latency:.1?}"))
            .warn_if(*latency > SLOW, "Give etcd a fast disk of its own, and keep it near the conductors.")
            .fail_if(
                *latency > TOO_SLOW,
                "Leases will lapse. Give etcd a fast disk of its own, near the conductors.",
            ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::Level;

    #[test]
    fn each_ailment_is_one_finding_with_a_remedy() {
        let sound = || Survey {
            version: Some("3.10.0".into()),
            size_bytes: Some(60),
            may_be_shared: false,
            has_alarm: None,
            latency: SLOW,
            history: 9,
        };
        for (survey, expected) in [
            (sound(), None),
            (Survey { version: None, size_bytes: None, ..sound() }, None),
            (Survey { version: Some("3.3.27".into()), ..sound() }, Some(("etcd version", Level::Fail))),
            (Survey { size_bytes: Some(80), ..sound() }, Some(("etcd quota", Level::Warn))),
            (
                Survey { size_bytes: Some(101), has_alarm: Some(true), ..sound() },
                Some(("etcd quota", Level::Fail)),
            ),
            (Survey { history: 1_000_000, ..sound() }, Some(("etcd compaction", Level::Warn))),
            (Survey { latency: SLOW * 2, ..sound() }, Some(("etcd latency", Level::Warn))),
        ] {
            let findings = judge("etcd-1", &survey, Some(100));
            let ailing = findings.iter().filter(|found| found.remedy.is_some());
            let ailing: Vec<_> = ailing.map(|found| (found.check, found.level)).collect();
            assert_eq!(ailing, Vec::from_iter(expected), "{survey:?}");
        }
    }
}
