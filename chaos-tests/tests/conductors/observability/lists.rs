//! Searching, counting and paging lists.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_list_is_searched_counted_and_turned_round_and_its_next_page_keeps_all_that() {
    let stage = embedded().start().await.unwrap();
    let client = stage.client();
    let mut uuid = String::new();
    for name in ["Web-1", "db-1", "web-2", "web-3"] {
        uuid = text(&create_fake(client, name).await["uuid"]).to_owned();
    }
    let names =
        async |query: &str| column(&client.list(&format!("/fleet/v1/nodes?{query}")).await.unwrap(), "name");
    assert_eq!(names("search=WEB&sort_dir=desc&limit=1").await, json!(["web-3", "web-2", "Web-1"]));
    assert_eq!(names("search=-1+web").await, json!(["Web-1"]), "each word must be found");
    assert_eq!(names(&format!("search={}", &uuid[..8])).await, json!(["web-3"]));
    assert_eq!(names(&format!("search={}", &uuid[..7])).await, json!([]), "too short for a UUID");
    assert_eq!([names("conductor=conductor").await, names("conductor=").await], [json!([]), json!([])]);
    assert_eq!(names("conductor=conductor-1&search=db").await, json!(["db-1"]));

    let page = client.get(&format!("/fleet/v1/nodes?search=web&count=true&marker={uuid}")).await.unwrap();
    assert_eq!(page, json!({"nodes": [], "next": null, "total": 3}), "the total is that of all pages");
    ask(client, &format!("GET /fleet/v1/nodes?search={}", "a".repeat(256))).await.is(400).says("255");
    ask(client, "GET /fleet/v1/stacks?failed_by=me").await.is(400).says("client or fleet");
}

#[tokio::test]
async fn ironics_lists_are_searched_in_the_fields_that_they_show_and_are_counted() {
    let stage = embedded().start().await.unwrap();
    let client = stage.client();
    let node = create_fake(client, "web").await["uuid"].take();
    for (last, network) in [("01", "Storage"), ("02", "public"), ("03", "storage")] {
        let port = json!({"node_uuid": node, "address": format!("52:54:00:00:00:{last}"), "physical_network": network});
        client.post("/v1/ports", port).await.unwrap();
    }
    let page = async |query: &str| client.get(&format!("/v1/ports?{query}")).await.unwrap();
    let found = client.list("/v1/ports?detail=true&search=storage&limit=1").await.unwrap();
    assert_eq!(column(&found, "address"), json!(["52:54:00:00:00:01", "52:54:00:00:00:03"]));
    assert_eq!(page("detail=true&search=storage&limit=1&count=true").await["total"], 2);
    assert_eq!(page(&format!("detail=true&search={}&count=true", text(&node))).await["total"], 3);
    assert_eq!(page("search=storage&count=true").await, json!({"ports": [], "total": 0}));
    assert_eq!(
        page("search=storage").await,
        json!({"ports": []}),
        "as Ironic's, unless it is asked to count"
    );
}
