//! Flags, variables and the file, as the program reads them.

use ironlease::local::{LocalConductor, Stage};
use tokio::process::Command;

use crate::support::*;

async fn empty_stage() -> Stage {
    ironlease::local::Plan { conductors: 0, ..embedded() }.start().await.unwrap()
}

fn configured(stage: &Stage, file: impl AsRef<[u8]>, variables: &[(&str, &str)], flags: &[&str]) -> Command {
    std::fs::write(stage.files.path().join("config.toml"), file).unwrap();
    let mut command = stage.command("configured");
    command.envs(variables.iter().copied()).args(flags);
    command
}

async fn group_of(command: Command) -> String {
    let conductor = LocalConductor::spawn("configured", command).unwrap().ready().await.unwrap();
    text(&conductor.client().get("/v1/conductors/configured").await.unwrap()["conductor_group"]).to_owned()
}

#[tokio::test]
async fn a_flag_beats_a_variable_which_beats_the_file() {
    let (stage, file) = (empty_stage().await, "conductor_group = 'file'");
    let (variable, flag) = ([("IRONLEASE_CONDUCTOR_GROUP", "variable")], ["--conductor-group=flag"]);
    assert_eq!(group_of(configured(&stage, file, &variable, &flag)).await, "flag");
    assert_eq!(group_of(configured(&stage, file, &variable, &[])).await, "variable");
    assert_eq!(group_of(configured(&stage, file, &[], &[])).await, "file");
}

#[tokio::test]
async fn a_file_saved_on_windows_is_read() {
    let stage = empty_stage().await;
    let file = "\u{feff}conductor_group = \"windows\"\r\n[timeouts]\r\npower = \"1m\"\r\n";
    let utf16: Vec<_> = file.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [file.as_bytes(), &utf16] {
        assert_eq!(group_of(configured(&stage, bytes, &[], &[])).await, "windows");
    }
}

#[tokio::test]
async fn a_mistake_is_refused_with_its_place_and_its_remedy() {
    let stage = empty_stage().await;
    let deep = format!("name = {}", "[".repeat(100_000));
    for (file, remedy) in [
        ("lease_tll = '5s'", "did you mean `lease_ttl`?"),
        ("[timeouts]\nbmc_rerty = '5s'", "did you mean `timeouts.bmc_retry`?"),
        ("[timeouts]\nmax_share = 0.5", "did you mean `quarantine.max_share`?"),
        ("[[webhooks]]\nulr = 'http://127.0.0.1:9'", "did you mean `url`?"),
        ("[webhooks]\nurl = 'http://127.0.0.1:9'", "[[webhooks]]"),
        ("lease_ttl = '1s'", "from 2s to 30 days"),
        ("lease_ttl = 'soon'", "config.toml is invalid: write a duration"),
        ("[quarantine]\nmax_share = nan", "from 0 to 1"),
        ("\n\nlease_ttl = 5s", "line 3 is not valid TOML"),
        (&deep, "line 1 is not valid TOML"),
    ] {
        assert_says(&refusal_of(configured(&stage, file, &[], &[])).await, remedy);
    }
    for (variable, remedy) in [
        (("IRONLEASE_LEASE_TLL", "5s"), "did you mean IRONLEASE_LEASE_TTL?"),
        (("IRONLESE_LEASE_TTL", "5s"), "did you mean IRONLEASE_LEASE_TTL?"),
        (("IRONLEASE_LEASE_TTL", "soon"), "IRONLEASE_LEASE_TTL is invalid"),
    ] {
        assert_says(&refusal_of(configured(&stage, "", &[variable], &[])).await, remedy);
    }
}

#[tokio::test]
async fn no_refusal_and_no_help_repeats_a_secret() {
    let stage = empty_stage().await;
    for file in [
        "etcd_password = hunter2",
        "etcd_password = \"hunter2",
        "etcd_pasword = 'hunter2'",
        "lease_ttl = 'hunter2'",
        "etcd = 'http://root:hunter2@127.0.0.1:bad'",
        "etcd = 'http://127.0.0.1:9'\netcd_password = 'hunter2'",
        "[[webhooks]]\nurl = 'ftp://me:hunter2@127.0.0.1:9'\nsecret = 'hunter2'",
        &"[[webhooks]]\nurl = 'http://me:hunter2@127.0.0.1:9'\nsecret = 'hunter2'\n".repeat(2),
    ] {
        let refusal = refusal_of(configured(&stage, file, &[], &[])).await;
        assert!(!refusal.contains("hunter2"), "{refusal}");
    }
    let help = configured(&stage, "", &[("IRONLEASE_ETCD_PASSWORD", "hunter2")], &["--help"]).output().await;
    let help = String::from_utf8(help.unwrap().stdout).unwrap();
    assert!(help.contains("--etcd-password") && !help.contains("hunter2"), "{help}");
}

#[tokio::test]
async fn listening_off_loopback_without_a_login_is_refused() {
    let stage = empty_stage().await;
    // A documentation address, which no machine has: even without the guard nothing would listen.
    let refusal = refusal_of(configured(&stage, "", &[], &["--listen=192.0.2.1:6385"])).await;
    assert_says(&refusal, "--allow-unauthenticated");
}

#[tokio::test]
async fn a_port_in_use_names_the_flag_to_change() {
    let stage = embedded().start().await.unwrap();
    let taken = stage.client().url().replace("http://", "--listen=");
    assert_says(&refusal_of(configured(&stage, "", &[], &[&taken])).await, "another address with --listen");
}
