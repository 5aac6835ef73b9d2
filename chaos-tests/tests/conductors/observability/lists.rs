//! Searching, counting and paging the lists of `/fleet/v1`.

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
