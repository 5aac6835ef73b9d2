//! The chaos command, as a user runs it.

use std::process::{Command, Output};

fn chaos(arguments: &str) -> (Output, tempfile::TempDir) {
    let out = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_ironlease-chaos"));
    (command.args(arguments.split(' ')).arg("--out").arg(out.path()).output().unwrap(), out)
}

#[test]
#[ignore = "run by scripts/test-chaos"]
fn two_minutes_of_every_fault_break_no_invariant() {
    let (output, out) = chaos("run --duration 2m");
    let (report, progress) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{progress}{report}\nIts files are in {}", out.keep().display());
    println!("{report}");
    for sign_of_work in ["PASSED", " direct_by_ipmi", "operations resumed after"] {
        assert!(report.contains(sign_of_work), "{report}");
    }
    assert!(progress.contains("calls answered"), "{progress}");
    assert!(std::fs::read_to_string(out.path().join("timeline.html")).unwrap().contains("PASSED"));
}

#[test]
#[ignore = "run by scripts/test-chaos"]
fn a_real_run_without_the_read_barrier_fails() {
    let (output, _) =
        chaos("run --duration 20s --machines 2 --clients 16 --faults cut-etcd --switch-off read-barrier");
    let report = String::from_utf8_lossy(&output.stdout);
    assert_eq!(output.status.code(), Some(1), "{report}{}", String::from_utf8_lossy(&output.stderr));
    assert!(report.contains("[3 not linearizable]"), "{report}");
}
