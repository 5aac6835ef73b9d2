//! `ironlease bmc check`, and the replay of its capture.

use ironlease_sim::{MachineFault, PASSWORD, Replay, Sim, USERNAME};
use ironlease_types::hardware::{BootDevice, BootMode, Power};
use serde_json::{Map, Value};
use tokio::net::{TcpListener, UdpSocket};
use tokio::process::Command;

use crate::support::*;

/// Returns its URL.
async fn serve(sim: &Sim) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(sim.serve(listener));
    url
}

async fn machine(faults: &[MachineFault]) -> (Sim, String) {
    let sim = Sim::default();
    sim.set_faults(0, faults);
    let url = serve(&sim).await;
    (sim, format!("{url}/bmc/sim-0000"))
}

/// Returns whether it succeeded, and its findings by their names.
async fn check(address: &str, arguments: &[&str]) -> (bool, Map<String, Value>) {
    let mut command = Command::new(PROGRAM);
    command.args(["bmc", "check", address, "--json", "--username", USERNAME]).args(arguments);
    let output = command.env("IRONLEASE_BMC_PASSWORD", PASSWORD).kill_on_drop(true).output().await.unwrap();
    let report = serde_json::from_slice::<Value>(&output.stdout);
    let report = report.unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    let named =
        report["findings"].as_array().unwrap().iter().map(|it| (text(&it["check"]).to_owned(), it.clone()));
    (output.status.success(), named.collect())
}

fn not_ok(findings: &Map<String, Value>) -> Vec<(&str, &str)> {
    let levels = findings.iter().map(|(name, finding)| (name.as_str(), text(&finding["level"])));
    levels.filter(|(_, level)| *level != "ok").collect()
}

#[tokio::test]
async fn a_check_names_what_will_not_work_and_only_reads() {
    use MachineFault::*;
    let rows: [(&[MachineFault], &[_]); 5] = [
        (&[], &[]),
        (&[OnceOnly, UnknownMemory], &[("boot device", "warn"), ("inspection", "warn")]),
        (&[NoVirtualMedia], &[("config drive", "warn"), ("virtual media", "warn")]),
        (&[RefusesLogin], &[("connection", "fail")]),
        (&[Garbage], &[("connection", "fail")]),
    ];
    for (faults, expected) in rows {
        let (sim, address) = machine(faults).await;
        let (passed, findings) = check(&address, &[]).await;
        assert_eq!(not_ok(&findings), expected, "{findings:#?}");
        assert_eq!(passed, expected.iter().all(|(_, level)| *level != "fail"));
        let machine = sim.machine(0);
        assert_eq!((machine.commands.len(), machine.sessions), (0, 0));
        assert!(machine.refused_logins <= 1, "the account could be locked");
    }
}

#[tokio::test]
async fn a_trial_boots_only_a_machine_that_is_off_and_puts_it_back() {
    const TRY: &str = "--try-boot=http://images.test/good.iso";
    let (sim, address) = machine(&[]).await;
    let (passed, findings) = check(&address, &[TRY]).await;
    assert!(passed && findings.contains_key("try boot"), "{findings:#?}");
    let machine = sim.machine(0);
    assert_eq!(machine.booted_image.as_deref(), Some("http://images.test/good.iso"));
    assert_eq!(
        (machine.power, machine.media, machine.boot_device),
        (Power::Off, None, Some(BootDevice::Disk))
    );

    sim.set_power(0, Power::On);
    assert_eq!(not_ok(&check(&address, &[TRY]).await.1), [("try boot", "fail")]);
    assert_eq!(sim.machine(0).commands, machine.commands);
}

#[tokio::test]
async fn a_trial_puts_back_a_boot_device_that_waits_in_a_settings_object() {
    let (sim, address) = machine(&[MachineFault::BootInSettings]).await;
    let boot = serde_json::json!({"Boot": {"BootSourceOverrideTarget": "Pxe", "BootSourceOverrideEnabled": "Continuous"}});
    let bmc = ironlease::client::Client::new(&address).unwrap().with_password(USERNAME, PASSWORD);
    let system = bmc.get("/redfish/v1/Systems/1").await.unwrap();
    let settings = text(&system["@Redfish.Settings"]["SettingsObject"]["@odata.id"]);
    let patch = request(&bmc, &format!("PATCH {}", &settings[settings.find("/redfish").unwrap()..]), boot);
    bmc.send(patch).await.unwrap();

    let (passed, findings) = check(&address, &["--try-boot"]).await;
    assert!(passed, "{findings:#?}");
    sim.set_power(0, Power::On);
    until("the next boot", async || sim.machine(0).boots == 2).await;
    assert_eq!(sim.machine(0).booted_from, Some(BootDevice::Pxe));
}

#[tokio::test]
async fn a_trial_over_ipmi_is_told_the_boot_mode_and_guesses_none() {
    let (sim, socket) = (Sim::default(), UdpSocket::bind("127.0.0.1:0").await.unwrap());
    let address = format!("ipmi://{}", socket.local_addr().unwrap());
    tokio::spawn(sim.serve_ipmi(0, socket));
    let (_, findings) = check(&address, &["--try-boot"]).await;
    assert_eq!(sim.machine(0).commands, []);
    assert_says(text(&findings["try boot"]["remedy"]), "--boot-mode");

    let (passed, findings) = check(&address, &["--try-boot", "--boot-mode", "bios"]).await;
    assert!(passed, "{findings:#?}");
    assert_eq!((sim.machine(0).boots, sim.machine(0).boot_mode), (1, BootMode::Bios));
}

#[tokio::test]
async fn a_capture_has_no_secret_and_its_replay_is_found_alike_and_boots() {
    let (directory, (_sim, address)) =
        (tempfile::tempdir().unwrap(), machine(&[MachineFault::OnceOnly]).await);
    let (_, mut live) = check(&address, &["--capture", directory.path().to_str().unwrap()]).await;
    live.remove("capture").unwrap();
    let found =
        Command::new("grep").args(["-r", "-e", PASSWORD, "-e", "token-"]).arg(directory.path()).status();
    assert_eq!(found.await.unwrap().code(), Some(1));

    let sim = Sim::default();
    sim.set_replay(Replay::open(directory.path()).unwrap());
    let replayed = serve(&sim).await;
    assert_eq!(check(&replayed, &[]).await.1, live);
    let (passed, findings) = check(&replayed, &["--try-boot=http://images.test/good.iso"]).await;
    assert!(passed && findings["try boot"]["level"] == "ok", "{findings:#?}");
}
