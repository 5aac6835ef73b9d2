use serde_json::{Value, json};

use crate::rig::{MAC, Rig, SDA, assert_fails};

const FINALIZE: &str = "rescue.finalize_rescue";
const PASSWORD: &str = "it's $(secret): é";

#[tokio::test]
async fn a_rescue_sets_the_password_leaves_the_disk_and_closes_the_api() {
    let mut rig = Rig::new(&[2]).await;
    rig.soil(SDA);
    let (disk, network) = (rig.disk(SDA), format!("card={MAC},ip=10.0.0.5/24"));
    let (_, report) =
        rig.send(FINALIZE, json!({"rescue_password": PASSWORD, "network": network}), false).await;
    assert_eq!((&report["command_status"], &report["command_result"]), (&json!("SUCCEEDED"), &Value::Null));

    let login = rig.machine.take_login().unwrap();
    assert!(bcrypt::verify(PASSWORD, &login.password_hash).unwrap());
    assert_eq!(login.network, network.parse().ok());
    assert_eq!(
        rig.send("clean.execute_clean_step", json!({"step": {"step": "erase_devices"}}), true).await.0,
        503
    );
    for path in ["commands/", "disk", "status"] {
        assert_eq!(rig.get(path).await.status(), 503, "{path}");
    }
    (&mut rig.running).await.unwrap();
    assert!(rig.disk(SDA) == disk);
}

#[tokio::test]
async fn ironics_hash_is_taken_as_it_is() {
    let rig = Rig::new(&[2]).await;
    rig.run(FINALIZE, json!({"rescue_password": "$6$salt$digits", "hashed": true})).await.unwrap();
    assert_eq!(rig.machine.take_login().unwrap().password_hash, "$6$salt$digits");
}

#[tokio::test]
async fn a_bad_password_opens_no_login_and_is_not_quoted() {
    let rig = Rig::new(&[2]).await;
    for (password, is_hashed) in [
        ("", false),
        ("secret\n", false),
        (&"secret".repeat(13), false),
        ("", true),
        ("secret", true),
        ("$6$secret:::\nroot:", true),
    ] {
        let outcome = rig.run(FINALIZE, json!({"rescue_password": password, "hashed": is_hashed})).await;
        assert!(!format!("{outcome:?}").contains("secret"), "{outcome:?}");
        assert_fails(outcome, "InvalidCommandParamsError", "rescue_password");
    }
    assert!(rig.machine.take_login().is_none());
}

#[tokio::test]
async fn an_image_without_a_server_says_so_and_keeps_its_api() {
    let line = |api: &str| format!("ipa-api-url={api}");
    let rig = Rig::boot(&[2], |machine| machine.has_ssh_server = false, line).await;
    let outcome = rig.run(FINALIZE, json!({"rescue_password": PASSWORD})).await;
    assert_fails(outcome, "InvalidCommandError", "build-agent-image");
    rig.run("log.collect_system_logs", json!({})).await.unwrap();
}
