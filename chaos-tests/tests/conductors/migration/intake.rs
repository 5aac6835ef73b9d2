//! From a spreadsheet to available machines, with the real agent.

use ironlease::local::Plan;
use ironlease_sim::MachineFault::*;
use ironlease_sim::{Agents, PASSWORD, USERNAME};
use nix::sys::signal::Signal;
use serde_json::json;

use super::*;

const INTAKE: &str = "enroll racks.csv --to available";

async fn rack(plan: Plan) -> (Stage, Agents) {
    let stage = plan.start().await.unwrap();
    let agents = Agents::start(&stage.sim, &stage.files.path().join("disks")).unwrap();
    (stage, agents)
}

/// Each row has the cells that `more` gives it, under `columns`.
fn write_roster(stage: &Stage, columns: &str, more: impl Fn(usize) -> String) {
    let mut text = format!("name,bmc_address,username,password,driver_info.deploy_iso,{columns}\n");
    for index in 0..stage.sim.machine_count() {
        let info = stage.sim.driver_info(&stage.sim_url, index);
        let (address, iso) = (crate::support::text(&info["redfish_address"]), stage.image("agent.iso"));
        text += &format!("{},{address},{USERNAME},{PASSWORD},{iso},{}\n", stage.name(index), more(index));
    }
    write(stage, "racks.csv", text);
}

fn boots(stage: &Stage) -> Vec<u64> {
    (0..stage.sim.machine_count()).map(|index| stage.sim.machine(index).boots).collect()
}

async fn tickets(stage: &Stage) -> BTreeMap<String, Value> {
    let open = stage.client().list("/fleet/v1/tickets?state=open").await.unwrap();
    open.into_iter().map(|ticket| (text(&ticket["node_name"]).to_owned(), ticket)).collect()
}

async fn results(stage: &Stage, line: &str, code: i32) -> Value {
    ironlease(stage, &format!("{line} --json")).await.exits(code).json()["results"].take()
}

#[tokio::test]
async fn forty_machines_give_38_and_two_tickets_though_a_conductor_is_killed() {
    let (mut stage, _agents) = rack(on_etcd(3).machines(40).set("lease-ttl", "4s")).await;
    write_roster(&stage, "Serial,RAM (GB),CPUs,Disks,NICs,mac", |index| {
        let machine = stage.sim.machine(index);
        format!(
            "{},64,2,2x480GiB + 4x4000GiB,2,{}",
            machine.serial_number.to_lowercase(),
            machine.mac_address
        )
    });
    stage.sim.set_faults(7, &[HalfMemory]);
    stage.sim.set_faults(23, &[DiskWornOut]);
    let victim = stage.conductors.pop().unwrap();
    let kill = async {
        until("a burn-in", async || boots(&stage).iter().sum::<u64>() > 10).await;
        victim.signal(Signal::SIGKILL).unwrap();
    };
    let (ran, ()) = tokio::join!(ironlease(&stage, INTAKE), kill);
    let ran = ran.exits(4);
    assert_says(&ran.err, "38 available, 2 held.");
    assert_says(&ran.err, "sim-0007 stopped at inspect");
    assert_eq!(ran.out.lines().count(), 41, "{}", ran.out);

    let open = tickets(&stage).await;
    assert_eq!(Vec::from_iter(open.keys()), ["sim-0007", "sim-0023"]);
    assert_has(&open["sim-0007"]["hint"], json!({"fault": "host", "code": "not_as_ordered"}));
    assert_says(text(&open["sim-0007"]["evidence"]["detail"]), "memory: ordered 65536 MiB, found 32768 MiB.");
    assert_has(&open["sim-0023"]["hint"], json!({"fault": "host", "code": "disk_failed"}));
    assert_says(
        text(&open["sim-0023"]["evidence"]["detail"]),
        "/dev/sda reports that its reliability is degraded",
    );

    let before = boots(&stage);
    let again = ironlease(&stage, &format!("{INTAKE} --json")).await.exits(4).json();
    assert_has(&again, json!({"changes": [], "results": {"available": 38, "held": 2}}));
    assert_eq!(boots(&stage), before);

    ironlease(&stage, "ticket resolve sim-0007 sim-0023").await.exits(4);
    assert_eq!(tickets(&stage).await.len(), 2);
    [7, 23].into_iter().for_each(|index| stage.sim.set_faults(index, &[]));
    ironlease(&stage, "ticket resolve --filter code=not_as_*,disk_*").await.exits(0);
    assert_eq!(results(&stage, INTAKE, 0).await, json!({"available": 40}));
    assert_eq!(stage.client().list("/fleet/v1/tickets").await.unwrap().len(), 2);
}

#[tokio::test]
async fn each_thing_that_was_ordered_is_compared() {
    let orders = [
        (",,,,,", ""),
        ("X123,,,,,", "serial number: ordered X123, found"),
        (",32 GB,,,,", "memory: ordered 32768 MiB, found 65536 MiB"),
        (",,64,,,", "CPUs: ordered 64, found 16"),
        (",,,7,,", "disks: ordered 7, found 1 x 0.1 GB"),
        (",,,,4x25G,", "NICs: ordered 4, found 1"),
        (",,,,,8x H100", "GPUs: ordered 8, found 2"),
        (",,,,,2", ""),
    ];
    let (stage, _agents) = rack(embedded().machines(orders.len())).await;
    write_roster(&stage, "service tag,ram,cpus,disks,nics,gpus", |index| orders[index].0.into());
    [6, 7].into_iter().for_each(|index| stage.sim.set_faults(index, &[UnlistedGpus]));
    // That is more than the cap on holds, which is for nodes that were in the pool.
    assert_eq!(
        results(&stage, &format!("{INTAKE} --burn-in 0"), 4).await,
        json!({"available": 2, "held": 6})
    );
    let open = tickets(&stage).await;
    for (index, (_, words)) in orders.iter().enumerate().filter(|(_, (_, words))| !words.is_empty()) {
        assert_says(text(&open[&stage.name(index)]["evidence"]["detail"]), words);
    }
    let client = stage.client();
    let traits = json!({"traits": ["CUSTOM_GPU", "CUSTOM_GPU_NVIDIA", "CUSTOM_GPU_NVIDIA_2330"]});
    assert_eq!(client.get("/v1/nodes/sim-0007/traits").await.unwrap(), traits);
    for (node, mib) in [("sim-0000", 32768), ("sim-0007", 8192)] {
        let inventory = client.get(&format!("/v1/nodes/{node}/inventory")).await.unwrap();
        assert_has(
            &inventory["inventory"]["memory"]["modules"][1],
            json!({"slot": "DIMM 2", "size_mb": mib}),
        );
    }

    // The file was wrong, and its traits do not undo those that were found.
    write_roster(&stage, "memory_mb,traits", |index| {
        format!("{},CUSTOM_NEW", if index == 2 { "65536" } else { "" })
    });
    ironlease(&stage, "enroll racks.csv").await.exits(0);
    ironlease(&stage, "ticket resolve sim-0002").await.exits(0);
    node_when(&stage, 2, |node| node["provision_state"] == "available").await;
    assert_eq!(client.get("/v1/nodes/sim-0007/traits").await.unwrap()["traits"].as_array().unwrap().len(), 4);
}

#[tokio::test]
async fn a_burn_in_finds_bad_parts_and_spares_disks_that_are_not_to_be_erased() {
    let (stage, agents) = rack(embedded().machines(4)).await;
    write_roster(&stage, "automated_clean", |index| (index != 2).to_string());
    stage.sim.set_faults(0, &[MemoryErrors]);
    stage.sim.set_faults(1, &[DiskReadFails]);
    (2..4).for_each(|index| agents.machine(index).set_payload("precious").unwrap());
    assert_eq!(results(&stage, INTAKE, 4).await, json!({"available": 2, "held": 2}));
    let codes = Vec::from_iter(tickets(&stage).await.into_values().map(|mut it| it["hint"]["code"].take()));
    assert_eq!(codes, ["burn_in_failed", "disk_failed"]);
    assert_eq!([2, 3].map(|index| agents.machine(index).payload().unwrap()), ["precious", ""]);
}

#[tokio::test]
async fn a_mistake_in_the_file_gets_no_ticket_and_a_second_run_goes_on() {
    let (stage, agents) = rack(embedded().machines(3)).await;
    write_roster(&stage, "rack", |_| "r1".into());
    let right = std::fs::read_to_string(stage.files.path().join("racks.csv")).unwrap();
    let wrong = right.replacen(PASSWORD, "mistyped", 1).replacen(
        &format!("{},r1\nsim-0002", stage.image("agent.iso")),
        ",r1\nsim-0002",
        1,
    );
    write(&stage, "racks.csv", wrong);
    let ran = ironlease(&stage, INTAKE).await.exits(3);
    assert_says(&ran.err, "1 available, 1 failed, 1 refused.");
    assert_says(&ran.out, "bmc_login_refused");
    assert_says(&ran.out, "needs an agent");
    assert!(tickets(&stage).await.is_empty());

    let line = format!("instance create web --image {}", stage.image("good.img"));
    ironlease(&stage, &line).await.exits(0);
    write(&stage, "racks.csv", right);
    assert_eq!(results(&stage, INTAKE, 0).await, json!({"available": 2, "in_use": 1}));
    assert_eq!(agents.machine(2).payload().unwrap(), "good.img");
}

#[tokio::test]
async fn an_order_that_is_unclear_is_refused_and_one_that_is_kept_is_exported() {
    let stage = embedded().machines(1).start().await.unwrap();
    for (column, cell, words) in [
        ("RAM", "2048", "write it with its unit"),
        ("RAM (GB)", "1.024", "no clear size"),
        ("disks", "2x960", "2x960GB + 4x3.84TB"),
        ("GPUs", "H100", "8x H100"),
    ] {
        write_roster(&stage, column, |_| cell.into());
        assert_says(&ironlease(&stage, "enroll racks.csv").await.exits(3).err, words);
    }
    write_roster(&stage, "RAM,serial,gpus", |_| "1.5 TB,X123,8x H100".into());
    ironlease(&stage, "enroll racks.csv").await.exits(0);
    ironlease(&stage, "node manage sim-0000").await.exits(0);
    assert_says(
        &ironlease(&stage, "node inspect sim-0000").await.exits(4).err,
        "ordered 1572864 MiB, found 65536",
    );
    ironlease(&stage, "export fleet.csv").await.exits(0);
    for file in ["racks.csv", "fleet.csv"] {
        assert_eq!(
            ironlease(&stage, &format!("enroll --json {file}")).await.exits(0).json()["changes"],
            json!([])
        );
    }
    let properties = json!({"memory_mb": 65536, "ordered_memory_mb": 1572864, "ordered_gpus": "8x H100"});
    assert_has(&stage.client().get("/v1/nodes/sim-0000").await.unwrap()["properties"], properties);
}

#[tokio::test]
async fn verbs_take_many_names_or_a_filter_and_lists_sort() {
    let stage = embedded().machines(3).start().await.unwrap();
    write_roster(&stage, "rack,automated_clean,owner", |index| format!("r{},false,team", 10 - index));
    ironlease(&stage, "enroll racks.csv").await.exits(0);
    stage.sim.set_faults(1, &[RefusesLogin]);
    let ran = ironlease(&stage, "node manage --filter state=enroll").await.exits(4);
    assert_says(&ran.err, "1 of the 3 failed");
    ironlease(&stage, "node provide sim-0000 sim-0002").await.exits(0);
    let names = async |line: &str| {
        let listed = ironlease(&stage, &format!("{line} --json")).await.exits(0).json();
        column(listed.as_array().unwrap(), "name")
    };
    assert_eq!(
        names("node list --filter state=available --sort rack").await,
        json!(["sim-0002", "sim-0000"])
    );
    assert_eq!(names("node list --filter power=off").await, json!(["sim-0000", "sim-0002"]));
    assert_says(&ironlease(&stage, "node list --filter state=availble").await.exits(3).err, "available");
    ironlease(&stage, "node power on --filter rack=nowhere").await.exits(1);

    ironlease(&stage, &format!("group create web --count 2 --image {}", stage.image("good.iso")))
        .await
        .exits(0);
    ironlease(&stage, "instance reboot --hard --filter name=web-*").await.exits(0);
    assert_eq!(boots(&stage), [2, 0, 2]);
    assert_eq!(names("instance list --filter node=sim-0002").await.as_array().unwrap().len(), 1);
    assert_says(
        &ironlease(&stage, "group list --filter colour=red").await.exits(1).err,
        "use one of name, uuid",
    );

    let shown = ironlease(&stage, "node show sim-0000").await.exits(0).out;
    let lines = Vec::from_iter(shown.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
    assert_eq!(lines[0], "name sim-0000");
    let conductor = format!("conductor {}", members(stage.client()).await[0]);
    for line in ["owner team", &conductor, "rack r10"] {
        assert!(lines.iter().any(|it| it == line), "{line} is not in {shown}");
    }
}

#[tokio::test]
async fn nothing_is_erased_that_the_file_meant_to_keep_and_a_dry_run_names_the_rest() {
    let (stage, _agents) = rack(embedded().machines(1)).await;
    write_roster(&stage, "automated cleaning", |_| "false".into());
    assert_says(&ironlease(&stage, INTAKE).await.exits(3).err, "did you mean automated_clean?");
    write_roster(&stage, "serial", |_| "1.23457E+11".into());
    assert_says(&ironlease(&stage, INTAKE).await.exits(3).err, "spreadsheet");
    write_roster(&stage, "serial,ram,gpus,cpus,nics,ipv4_address", |_| "N/A,TBD,-,n/a,?,192.0.2.7".into());
    assert_says(
        &ironlease(&stage, &format!("{INTAKE} --dry-run")).await.exits(0).out,
        "would erase the disks of sim-0000",
    );
    ironlease(&stage, &format!("{INTAKE} --burn-in 8")).await.exits(2);
    assert_eq!(results(&stage, INTAKE, 0).await, json!({"available": 1}));

    let address = format!("redfish+{}/bmc/sim-0001", stage.sim_url);
    let host = json!({"apiVersion": "metal3.io/v1alpha1", "kind": "BareMetalHost", "metadata": {"name": "db"}, "spec": {"bmc": {"address": address}, "consumerRef": {"name": "db"}}});
    write(&stage, "hosts.json", host.to_string());
    assert_says(&ironlease(&stage, "enroll hosts.json --to available").await.exits(3).err, "is in use");
}

#[tokio::test]
async fn a_mistyped_mac_address_is_named_alone_and_with_its_remedy() {
    let (stage, _agents) = rack(embedded().machines(1)).await;
    write_roster(&stage, "mac", |_| "52:54:00:aa:aa:aa".into());
    let out = ironlease(&stage, INTAKE).await.exits(4).out;
    assert_says(&out, "MAC addresses: ordered 52:54:00:aa:aa:aa, found 52:54:00:00:00:00.");
    assert_says(&out, "delete its port");
}
