//! What a web page can do to an API that has no login.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn no_page_of_another_origin_reads_the_api_and_programs_may_call_it_anything() {
    let stage = embedded().set("allowed-hosts", "console.example").start().await.unwrap();
    let browser = ("accept-language", "en");
    for (headers, status) in [
        (&[("host", "rebound.example:6385"), browser][..], 403),
        (
            &[("host", "rebound.example"), ("user-agent", "Mozilla/5.0"), ("x-forwarded-for", "127.0.0.1")],
            403,
        ),
        (&[("host", "rebound.example"), ("origin", "http://rebound.example")], 403),
        (&[("host", "localhost.rebound.example"), browser], 403),
        (&[("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "script")], 403),
        (&[("sec-fetch-site", "same-site"), ("sec-fetch-dest", "iframe")], 403),
        (&[("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "document")], 200),
        (&[("origin", "http://elsewhere.example"), ("upgrade", "websocket")], 403),
        (&[("host", "LOCALHOST:6385"), browser], 200),
        (&[("host", "[::1]:6385"), browser], 200),
        (&[("host", "console.example"), browser], 200),
        (&[("host", "behind-a-proxy.example")], 200),
    ] {
        let sent = request(stage.client(), "GET /v1/nodes", json!(null));
        let answer =
            Answer::to(headers.iter().fold(sent, |sent, (name, value)| sent.header(*name, *value))).await;
        assert_eq!(
            (answer.status, answer.header("access-control-allow-origin")),
            (status, None),
            "{headers:?}"
        );
    }
}
