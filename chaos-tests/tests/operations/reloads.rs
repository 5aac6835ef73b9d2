//! What a running conductor makes of a change to its files that it cannot take whole.

use ironlease::client::Client;

use crate::encryption::new_key;
use crate::secured::*;
use crate::support::*;

async fn becomes(client: &Client, status: u16) {
    until("a login to change", async || ask(client, "GET /v1/nodes").await.status == status).await;
}

async fn failure_becomes(client: &Client, files: &str, value: f64) {
    let series = format!("ironlease_reload_failed{{files=\"{files}\"}}");
    until(&series, async || metric(client, &series).await == value).await;
}

#[tokio::test]
async fn a_revocation_takes_effect_whatever_else_is_wrong() {
    let mut stage = unstarted(embedded()).await;
    let [alice, bob] = ["alice", "bob"].map(|user| htpasswd_line(user, "right", 4));
    let (all_users, all_roles) = (format!("{alice}{bob}"), "alice admin\nbob admin\n");
    let users = give_file(&mut stage, "auth-htpasswd-file", &all_users);
    let roles = give_file(&mut stage, "auth-roles-file", all_roles);
    let tokens = give_file(&mut stage, "auth-tokens-file", "");
    let keeper = new_token(&tokens, "keeper", "admin").await;
    let kept_token = std::fs::read_to_string(&tokens).unwrap();
    let leaver = new_token(&tokens, "leaver", "admin").await;
    let all_tokens = std::fs::read_to_string(&tokens).unwrap();
    start_with(&mut stage, "conductor-1", |url| Client::new(url).unwrap().with_token(&keeper)).await;
    let leaver = anonymous(&stage).with_token(&leaver);
    let [as_alice, as_bob] = ["alice", "bob"].map(|user| anonymous(&stage).with_password(user, "right"));

    // Each comes with the deletion of the leaver's token. `None` removes the file.
    for (file, contents, alices_status, bobs_status) in [
        (&users, Some(format!("{all_users}carol:$apr1$hunter2\n").into_bytes()), 200, 200),
        (&users, Some([b"m\xfcller:x\n", alice.as_bytes()].concat()), 200, 401),
        (&users, Some(format!("{all_users}bob:{{SHA}}hunter2\n").into_bytes()), 200, 401),
        (&roles, Some(format!("{all_roles}bob reader\n").into_bytes()), 200, 403),
        (&roles, None, 403, 403),
        (&tokens, Some(format!("hunter2\n{kept_token}").into_bytes()), 200, 200),
    ] {
        std::fs::write(&tokens, &kept_token).unwrap();
        contents.map_or_else(|| std::fs::remove_file(file), |bytes| std::fs::write(file, bytes)).unwrap();
        becomes(&leaver, 401).await;
        failure_becomes(stage.client(), "logins", 1.0).await;
        becomes(&as_alice, alices_status).await;
        becomes(&as_bob, bobs_status).await;

        for (file, text) in [(&users, &all_users[..]), (&roles, all_roles), (&tokens, &all_tokens)] {
            std::fs::write(file, text).unwrap();
        }
        becomes(&leaver, 200).await;
        failure_becomes(stage.client(), "logins", 0.0).await;
    }
    assert!(!stage.conductors[0].log().contains("hunter2"));
}

#[tokio::test]
async fn a_key_file_that_goes_bad_shows_in_the_metric_and_leaves_the_key_in_use() {
    let mut stage = unstarted(embedded()).await;
    let (key, id) = new_key().await;
    let file = give_file(&mut stage, "encryption-key-file", &key);
    stage.add_conductor("conductor-1").await.unwrap();
    std::fs::write(&file, "no key").unwrap();
    failure_becomes(stage.client(), "keys", 1.0).await;
    failure_becomes(stage.client(), "tls", 0.0).await;
    let node = serde_json::json!({"driver": "fake-hardware", "driver_info": {"password": "hunter2"}});
    stage.client().post("/v1/nodes", node).await.unwrap();
    std::fs::write(&file, key).unwrap();
    failure_becomes(stage.client(), "keys", 0.0).await;
    let list = on_store(&stage, &["key", "list"]).await.unwrap();
    assert!(list.contains(&id) && !list.contains("not encrypted"), "{list}");
}

#[tokio::test]
async fn login_files_are_read_as_people_save_them() {
    let mut stage = unstarted(embedded()).await;
    let utf16 =
        |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let users = give_file(&mut stage, "auth-htpasswd-file", "");
    std::fs::write(users, utf16(&htpasswd_line("alice", "right", 4))).unwrap();
    give_file(&mut stage, "auth-roles-file", "# roles\r\ralice\tAdmin  # on call\r");
    start_with(&mut stage, "conductor-1", |url| Client::new(url).unwrap().with_password("alice", "right"))
        .await;
    create_fake(stage.client(), "by-alice").await;
    let tokens = stage.files.path().join("tokens");
    std::fs::write(&tokens, "\u{feff}# tokens\r\n").unwrap();
    new_token(&tokens, "robot", "admin").await;

    for (roles, remedy) in [("alice: admin", "only spaces"), ("alice member red,blue", "one project at most")]
    {
        give_file(&mut stage, "auth-roles-file", roles);
        assert_says(&refusal_of(stage.command("refused")).await, remedy);
    }
}
