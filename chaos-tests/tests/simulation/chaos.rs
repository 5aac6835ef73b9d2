//! The chaos workload and its checker on a fixed set of seeds, with and without the safeguards.

use std::collections::BTreeSet;
use std::process::Command;

use ironlease_chaos_tests::chaos::{Fault, Figures, Operation, Plan, Rule, check, simulated, timeline};
use ironlease_chaos_tests::rig::Switch;

#[test]
#[ignore = "run by scripts/test-chaos"]
fn no_seed_of_the_fixed_set_breaks_an_invariant() {
    let mut figures = Figures::default();
    // The long seeds are the multiples of 16.
    for seed in (1..=64).chain((5..=12).map(|number| 16 * number)) {
        let history = simulated::run(&Plan::of_seed(seed, &Fault::all()));
        let violations = check(&history);
        assert_eq!(history.cut_short, None, "seed {seed}");
        assert!(violations.is_empty(), "ironlease-chaos simulate --seeds 1 --seed {seed}\n{violations:#?}");
        figures.add(&history);
    }
    assert_eq!(figures.faults.keys().copied().collect::<Vec<_>>(), Fault::all());
    let succeeded = figures.done.values().filter(|&&count| count > 0).count();
    assert_eq!(succeeded, <Operation as strum::EnumCount>::COUNT, "an operation never succeeded:\n{figures}");
    assert!(figures.deploys["active"] > 40 && figures.takeovers.len() >= 3, "{figures}");
    assert_eq!(figures.methods.len(), 4, "a way to deploy never succeeded:\n{figures}");
}

#[test]
fn a_seed_is_replayed_exactly() {
    let history = |seed| {
        let plan = Plan { faults: Fault::all(), ..Plan::of_seed(seed, &[]) };
        serde_json::to_string(&simulated::run(&plan)).unwrap()
    };
    let histories: BTreeSet<_> = [1, 2, 16, 1, 2, 16].map(history).into();
    assert_eq!(histories.len(), 3);
}

/// Finds a seed that breaks `rule` without the safeguard, and shows that it passes with it.
fn is_noticed(switch: Switch, faults: &[Fault], rule: Rule) {
    let violations = |seed: u64, switched_off| {
        let plan = Plan { switched_off, ..Plan::of_seed(16 * seed, faults) };
        check(&simulated::run(&plan))
    };
    let seed = (1..100).find(|&seed| violations(seed, Some(switch)).iter().any(|found| found.rule == rule));
    let seed = seed.unwrap_or_else(|| panic!("no seed shows {rule} without {switch}"));
    println!("seed {seed}");
    let with_it = violations(seed, None);
    assert!(with_it.is_empty(), "seed {seed}: {with_it:#?}");
}

#[test]
fn without_fencing_the_checker_finds_a_fenced_write() {
    is_noticed(Switch::Fencing, &[Fault::EtcdPause, Fault::CutEtcd], Rule::FencedWrite);
}

#[test]
#[ignore = "run by scripts/test-chaos"]
fn without_the_permit_check_the_checker_finds_a_command_without_a_permit() {
    is_noticed(Switch::PermitCheck, &[Fault::CutEtcd, Fault::LongPause], Rule::CommandWithoutPermit);
}

#[test]
#[ignore = "run by scripts/test-chaos"]
fn without_the_read_barrier_the_checker_finds_a_stale_read() {
    is_noticed(Switch::ReadBarrier, &[Fault::CutEtcd], Rule::NotLinearizable);
}

#[test]
fn without_the_ownership_records_the_checker_finds_a_leak() {
    is_noticed(Switch::OwnershipRecords, &[], Rule::Leak);
}

#[test]
fn without_a_second_opinion_the_checker_finds_a_healthy_host_confirmed() {
    is_noticed(Switch::SecondOpinion, &[Fault::CutBmcs], Rule::HealthyHostConfirmed);
}

#[test]
fn without_ejection_the_checker_finds_a_machine_that_differs_from_its_record() {
    is_noticed(Switch::Ejection, &[], Rule::MachineDiffers);
}

#[test]
fn without_cleaning_the_checker_finds_a_disk_that_differs_from_its_record() {
    is_noticed(Switch::Cleaning, &[], Rule::MachineDiffers);
}

/// The switches are code of this package. No feature or flag can bring in what is not a dependency.
#[test]
fn the_program_is_built_without_the_package_that_has_the_switches() {
    let arguments =
        ["tree", "--offline", "--package", "ironlease", "--all-features", "--edges", "normal,build"];
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    let tree = String::from_utf8_lossy(&output.stdout);
    assert!(tree.contains("ironlease-cluster"), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(!tree.contains(env!("CARGO_PKG_NAME")), "{tree}");
}

#[test]
fn the_timeline_needs_no_other_file_and_keeps_text_as_text() {
    let plan = Plan { faults: vec![Fault::Kill], ..Plan::of_seed(16, &[]) };
    let mut history = simulated::run(&plan);
    history.exits.push((Default::default(), "<script src=\"x\">".into()));
    let page = timeline(&plan, &history, &check(&history), "FAILED", "");
    for part in ["conductor-1", "sim-0000", ">kill<", "owner", "&lt;script src=&quot;x&quot;&gt;"] {
        assert!(page.contains(part), "{part}");
    }
    assert!(["<script", "<link", "<img", "url("].iter().all(|part| !page.contains(part)));
}
