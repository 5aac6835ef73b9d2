use super::*;

#[tokio::test]
async fn a_node_is_active_only_once_its_system_has_phoned_home() {
    let rack = Rack::available(embedded().machines(1)).await;
    rack.choose(0, "never-boots.img", json!({"boot_check": "phone_home"})).await;
    rack.ask(0, json!({"target": "deploy"})).await.is(202);
    let node = node_when(&rack.stage, 0, |node| node["step"] == "await_phone_home").await;
    assert_eq!(node["provision_state"], "wait call-back");
    let guess = format!("POST /fleet/v1/nodes/{}/phone_home?token=guess", rack.stage.name(0));
    ask(rack.stage.client(), &guess).await.is(404);
    rack.run(0, json!({"target": "abort"}), "deploy failed").await;
    rack.deploy(0, "good.img", json!({"boot_check": "phone_home"}), "active").await;
}

#[tokio::test]
async fn an_image_that_never_phones_home_is_judged_like_any_other_failure() {
    let plan = embedded().machines(2).set("deploy-boot-check", "phone_home").set("timeouts-boot", "2s");
    let rack = Rack::available(plan).await;
    let body = json!({"name": "a", "image": rack.stage.image("never-boots.img")});
    send(rack.stage.client(), "POST /fleet/v1/instances?wait=true", body)
        .await
        .is(422)
        .says("image_never_boots");
    for index in 0..2 {
        node_when(&rack.stage, index, |node| {
            node["provision_state"] == "available" && node["holds"] == json!([])
        })
        .await;
        assert!(rack.is_blank(index));
    }
}

#[tokio::test]
async fn a_port_that_opens_shows_that_the_system_is_up() {
    let rack = Rack::available(embedded().machines(1)).await;
    // Bound and not yet listening, so that no other test can take it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let check = json!({"boot_check": format!("tcp:{}", socket.local_addr().unwrap().port())});
    let node = rack.deploy(0, "good.img", check.clone(), "deploy failed").await;
    assert_says(text(&node["hint"]["message"]), "needs an address");

    let drive = json!({"network_data": {"networks": [{"ip_address": "127.0.0.1"}]}});
    rack.ask(0, json!({"target": "deploy", "configdrive": drive})).await.is(202);
    node_when(&rack.stage, 0, |node| node["step"] == "await_port").await;
    let _listener = socket.listen(1).unwrap();
    assert_ends_as(&rack.stage, 0, "active").await;
}
