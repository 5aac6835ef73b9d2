//! The cluster's members: their releases, and their clocks against this machine's.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use futures_util::future::join_all;
use ironlease_model::{Fleet, Member};

use super::Finding;
use crate::client::direct_client;

/// How far a conductor's clock may be from this machine's. HTTP's `Date` has whole seconds.
const TOLERATED_SKEW: Duration = Duration::from_secs(2);

pub fn http_client() -> reqwest::ClientBuilder {
    direct_client().redirect(reqwest::redirect::Policy::none()).timeout(Duration::from_secs(10))
}

pub async fn check(fleet: &Fleet) -> Result<Vec<Finding>> {
    let members: Vec<_> = fleet.live_members().collect();
    let releases: BTreeSet<_> = members.iter().map(|member| member.version.as_str()).collect();
    let listed = Vec::from_iter(releases.iter().copied()).join(", ");
    let summary = if members.is_empty() {
        "0 live".to_owned()
    } else {
        format!("{} live, running {listed}", members.len())
    };
    let count = Finding::new("conductors", summary)
        .warn_if(members.is_empty(), "Start one with `ironlease serve`.")
        .warn_if(releases.len() > 1, "Finish the upgrade before you use what only the newer release has.");
    // Nothing is sent and only the time is read, so the certificate need not be trusted.
    let client = http_client().tls_danger_accept_invalid_certs(true).build()?;
    let clocks = join_all(members.into_iter().map(|member| clock(&client, member))).await;
    Ok([count].into_iter().chain(clocks).collect())
}

async fn clock(client: &reqwest::Client, Member { name, public_url, .. }: &Member) -> Finding {
    match skew(client, public_url).await {
        Ok(skew) => {
            Finding::new("clock", format!("{name} is within {} s of this machine", skew.as_secs() + 1))
                .warn_if(
                    skew > TOLERATED_SKEW,
                    "Run NTP on both. Leases are safe, but holds and timeouts end at the wrong time.",
                )
        }
        Err(error) => Finding::new("clock", format!("{name} cannot be asked: {error:#}"))
            .warn_if(true, "Check its public_url, which machines and BMCs use too."),
    }
}

/// How far the other clock's reading lies outside the time that the request took.
async fn skew(client: &reqwest::Client, url: &str) -> Result<Duration> {
    let asked = SystemTime::now();
    let answer = client.get(format!("{url}/healthz")).send().await.map_err(reqwest::Error::without_url)?;
    let date = answer.headers().get("date").context("its answer has no Date")?;
    let theirs = httpdate::parse_http_date(date.to_str()?)?;
    Ok(asked.duration_since(theirs).or_else(|_| theirs.duration_since(SystemTime::now())).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_clock_that_is_ahead_or_behind_is_measured() {
        let (now, hour) = (SystemTime::now(), Duration::from_hours(1));
        for theirs in [now + hour, now - hour] {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            let dated =
                axum::Router::new().fallback(async move || [("date", httpdate::fmt_http_date(theirs))]);
            tokio::spawn(axum::serve(listener, dated).into_future());
            let skew = skew(&http_client().tls_certs_only([]).build().unwrap(), &url).await.unwrap();
            assert!(skew.abs_diff(hour) < Duration::from_mins(5), "{skew:?}");
        }
    }
}
