//! Looking at a stack with the client.

use anyhow::Result;

use crate::cloud::{Cloud, plan};

#[tokio::test]
async fn the_client_tells_nested_namesakes_apart_and_shows_each() -> Result<()> {
    let cloud = Cloud::start(plan(2)).await?;
    cloud.stack("create --wait -t cluster.yaml c").await?;
    let listed = cloud.stack("resource list -n 2 c -f value -c resource_name -c stack_name").await?;
    assert!(listed.contains("server c.workers.0") && listed.contains("server c.workers.1"), "{listed}");
    let shown = cloud.stack("resource show c workers.1.server -f value -c physical_resource_id").await?;
    assert_eq!(shown.trim(), cloud.physical_id("c", "workers/1/server").await?);
    let stacks = cloud.stack("list --long -f value -c Project").await?;
    assert_eq!(stacks.trim(), "demo");
    Ok(())
}
