//! Delivery to a receiver that fails.

use std::time::Duration;

use http::StatusCode;
use ironlease_chaos_tests::simulation::Scenario;
use ironlease_sim::MachineFault::RefusesLogin;
use serde_json::{Value, json};

use crate::support::{MINUTE, resolve, text, ticket_for};

#[test]
fn a_failing_receiver_is_tried_ever_less_often_and_then_gets_a_dead_letter_that_can_be_retried() {
    Scenario::new(1, 1).run(async |world| {
        world.enrol().await;
        world.network.answer_webhooks_with(StatusCode::SERVICE_UNAVAILABLE);
        let ticket = ticket_for(world, 0, RefusesLogin).await;
        let letters = async || world.list("/fleet/v1/dead_letters").await;
        let letter = world.wait_for("the dead letter", async || letters().await.pop()).await;
        assert_eq!(letter["event"]["subject"], ticket["uuid"]);
        assert!(text(&letter["error"]).contains("503"));
        assert_eq!(world.list("/fleet/v1/webhooks").await[0]["dead_letters"], 1);

        let tries = world.network.deliveries();
        assert_eq!(tries.len(), 20);
        assert!(tries.iter().all(|delivery| delivery.event == letter["event"]));
        for (pair, failures) in tries.windows(2).zip(0..) {
            let longest = (Duration::from_millis(500) * (1 << failures)).min(MINUTE);
            let pause = pair[1].at - pair[0].at;
            assert!(
                (longest / 2..=longest + Duration::from_millis(1)).contains(&pause),
                "{failures}: {pause:?}"
            );
        }

        let retry = format!("/fleet/v1/dead_letters/{}/retry", text(&letter["uuid"]));
        assert_eq!(world.post(&retry, Value::Null).await.0, 202);
        world.wait_until("the retry to fail", async || letters().await[0]["requeued"] == false).await;
        assert_eq!(world.network.deliveries().len(), 21);

        world.network.answer_webhooks_with(StatusCode::OK);
        world.post(&retry, Value::Null).await;
        world.wait_until("the letter to go", async || letters().await.is_empty()).await;
        assert_eq!(world.network.deliveries()[21].event, letter["event"]);
    });
}

#[test]
fn events_wait_in_order_through_an_outage_and_the_crash_of_every_conductor() {
    Scenario::new(1, 1).run(async |world| {
        world.enrol().await;
        world.network.answer_webhooks_with(StatusCode::BAD_GATEWAY);
        let ticket = ticket_for(world, 0, RefusesLogin).await;
        world.sim.set_faults(0, &[]);
        resolve(world, &ticket, json!({})).await;
        (1..=3).for_each(|number| world.crash(&format!("conductor-{number}")));

        world.network.answer_webhooks_with(StatusCode::OK);
        tokio::time::sleep(5 * MINUTE).await;
        let accepted = world.network.deliveries().into_iter().filter(|delivery| delivery.answer.is_success());
        let accepted: Vec<_> = accepted.map(|delivery| delivery.event).collect();
        assert_eq!((accepted.len(), json!(accepted)), (3, json!(world.store.events("ticket.*"))));
    });
}
