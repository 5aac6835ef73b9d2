//! Transactions sent to the store while every node of an idle fleet is polled.

use anyhow::Result;
use ironlease::local::metric;

use crate::report::Row;
use crate::rig::{self, FLEET};

pub async fn measure() -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (store, plan) in rig::both_stores()? {
        let stage = rig::fleet(plan).await?;
        let writes = async || metric(stage.client(), "ironlease_store_commit_duration_seconds_count").await;
        let before = writes().await?;
        rig::round_of_polls(&stage).await?;
        rig::check_nodes(&stage, FLEET, "available").await?;
        let what = format!("Store writes, {store}, while {FLEET} idle nodes are polled");
        rows.push(Row { what, unit: "writes", samples: vec![writes().await? - before], at_most: 0.0 });
    }
    Ok(rows)
}
