use std::time::Duration;

use futures_util::TryStreamExt;
use http::Request;
use ironlease_drivers::transport::{Peer, RequestBody, Route, Trust};
use ironlease_sim::{MachineFault, MachineView, Sim};
use ironlease_types::hardware::Action;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::rig::{BASE, Rig};

async fn call(sim: &Sim, method: &str, path: &str, body: Value) -> (u16, Value) {
    let request = Request::builder().method(method).uri(format!("{BASE}/sim/{path}"));
    let request = request.body(RequestBody::new(body.to_string(), None)).unwrap();
    let route = Route::new(Peer::Operator, Trust::Anyone, Duration::from_secs(1));
    let (head, body) = sim.transport().exchange(request, &route).await.unwrap().into_parts();
    let chunks: Vec<_> = body.try_collect().await.unwrap();
    (head.status.as_u16(), serde_json::from_slice(&chunks.concat()).unwrap())
}

#[tokio::test]
async fn machines_are_listed_with_their_driver_info() {
    let sim = Sim::default();
    let (_, machines) = call(&sim, "GET", "machines", Value::Null).await;
    assert_eq!(machines.as_array().unwrap().len(), sim.machine_count());
    assert_eq!(machines[3]["driver_info"], json!(sim.driver_info(BASE, 3)));
    let (_, machine) = call(&sim, "GET", "machines/sim-0003", Value::Null).await;
    assert_eq!(serde_json::from_value::<MachineView>(machine).unwrap(), sim.machine(3));
    assert_eq!(call(&sim, "GET", "machines/sim-9999", Value::Null).await.0, 404);
}

#[tokio::test]
async fn an_unknown_fault_changes_nothing_and_lists_the_known_ones() {
    let sim = Sim::default();
    assert_eq!(call(&sim, "PUT", "machines/sim-0001/faults", json!(["dead"])).await.0, 200);
    let (status, body) = call(&sim, "PUT", "machines/sim-0001/faults", json!(["hung", "on_fire"])).await;
    assert_eq!((status, sim.machine(1).faults), (400, vec![MachineFault::Dead]));
    assert!(body["error"].as_str().unwrap().contains("will_not_power_on"), "{body}");
}

#[tokio::test(start_paused = true)]
async fn latency_can_be_changed() {
    let mut rig = Rig::new(&[]);
    rig.terms.permits = None;
    rig.perform(&Action::ReadPower).await.unwrap();
    assert_eq!(call(&rig.sim, "PUT", "latency", json!("soon")).await.0, 400);
    assert_eq!(call(&rig.sim, "PUT", "latency", json!("2s")).await.0, 200);
    let began = Instant::now();
    rig.perform(&Action::ReadPower).await.unwrap();
    assert_eq!(began.elapsed().as_secs(), 2);
}
