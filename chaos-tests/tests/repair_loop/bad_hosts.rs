//! An instance moves on from broken machines, within its budget.

use anyhow::Result;
use ironlease::local::wait_for;
use ironlease_sim::MachineFault::{self, Dead, RefusesLogin, SilentBoot, StallsMedia};
use serde_json::json;

use crate::support::*;

async fn two_of_three_are_broken(fault: MachineFault, code: &str) -> Result<()> {
    let stage = enrolled(plan(3)).await?;
    break_all(&stage, &[StallsMedia]);
    let deal_faults = async {
        let mut order = Vec::new();
        for faults in [&[fault][..], &[fault], &[]] {
            let index = next_stalled(&stage).await?;
            stage.sim.set_faults(index, faults);
            order.push(index);
        }
        Ok(order)
    };
    let (order, (status, instance)) = tokio::try_join!(deal_faults, launch(&stage, 0, "web", json!({})))?;
    assert_eq!((status, &instance["state"]), (201, &json!("active")), "{instance}");
    assert_eq!(instance["node_name"], stage.name(order[2]));
    assert_eq!(stage.sim.machine(order[2]).booted_image, Some(stage.image("good.iso")));

    let both = async || Ok(Some(tickets(&stage, "").await?).filter(|all| all.len() >= 2));
    assert_eq!(wait_for("two tickets", both).await?.len(), 2);
    let attempts = client(&stage, 2).get("/fleet/v1/instances/web").await?["attempts"].take();
    let mut ticket_of = Vec::new();
    for (&index, attempt) in order[..2].iter().zip(items(&attempts)) {
        let node = node(&stage, index).await?;
        assert_eq!((&attempt["node"], &attempt["hint"]["code"]), (&node["uuid"], &json!(code)));
        let ticket = tickets(&stage, &format!("node={}", stage.name(index))).await?.remove(0);
        assert_eq!((items(&node["holds"]).len(), &node["holds"][0]["ticket"]), (1, &ticket["uuid"]));
        assert_eq!(
            (text(&ticket["evidence"]["code"]), text(&ticket["hint"]["certainty"])),
            (code, "confirmed")
        );
        assert_eq!(ticket["serial_number"], stage.sim.machine(index).serial_number);

        let shown = stage.client().get(&format!("/v1/nodes/{}", stage.name(index))).await?;
        assert_eq!((&shown["maintenance"], text(&shown["fault"])), (&json!(true), "deploy failure"));
        for field in ["maintenance_reason", "last_error"] {
            assert!(text(&shown[field]).starts_with(&format!("[host/{code}/another_host] ")), "{shown}");
        }
        ticket_of.push(ticket);
    }

    // Mending a machine is not enough: its ticket must be resolved.
    break_all(&stage, &[]);
    for (&index, ticket) in order.iter().zip(&ticket_of) {
        let (status, problem) = launch(&stage, 1, &format!("early-{index}"), json!({})).await?;
        assert_eq!((status, &problem["attempts"]), (503, &json!([])), "{problem}");
        assert_eq!(resolve(&stage, ticket).await?.0, 200);
        let (status, instance) = launch(&stage, 2, &format!("late-{index}"), json!({})).await?;
        assert_eq!((status, &instance["node"]), (201, &ticket["node"]));
    }
    Ok(())
}

#[tokio::test]
async fn one_request_gets_past_two_dead_bmcs() -> Result<()> {
    two_of_three_are_broken(Dead, "bmc_unreachable").await
}

#[tokio::test]
async fn one_request_gets_past_two_silent_machines() -> Result<()> {
    two_of_three_are_broken(SilentBoot, "boot_silent").await
}

#[tokio::test]
async fn max_attempts_is_the_whole_budget_and_the_hint_says_where_not_to_go() -> Result<()> {
    let stage = enrolled(plan(4)).await?;
    break_all(&stage, &[RefusesLogin]);
    let excluded = node(&stage, 0).await?["uuid"].take();
    let request = json!({"max_attempts": 2, "exclude_nodes": [excluded]});
    let (status, problem) = launch(&stage, 0, "web", request).await?;
    assert_eq!((status, text(&problem["hint"]["retry"])), (502, "another_host"));
    let tried: Vec<_> = items(&problem["attempts"]).iter().map(|attempt| &attempt["node"]).collect();
    assert_eq!((tried.len(), in_maintenance(&stage).await?.len()), (2, 2));
    assert_eq!(problem["hint"]["exclude_nodes"], json!([excluded, tried[0], tried[1]]));
    let hints = client(&stage, 1).list("/fleet/v1/hints?instance=web&fault=host").await?;
    assert_eq!(hints.iter().rev().map(|hint| &hint["node"]).collect::<Vec<_>>(), tried);

    break_all(&stage, &[]);
    let request = json!({"exclude_nodes": problem["hint"]["exclude_nodes"]});
    let (status, instance) = launch(&stage, 1, "again", request).await?;
    assert_eq!(status, 201);
    assert!(!items(&problem["hint"]["exclude_nodes"]).contains(&instance["node"]));
    Ok(())
}
