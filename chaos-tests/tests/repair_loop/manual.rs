//! The manual's tables, against the code.

use anyhow::{Context, Result};
use ironlease_model::verdict::{Cause, Certainty};

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs");
const HEADING: &str = "| code | fault | meaning | remedy |\n| --- | --- | --- | --- |\n";

#[test]
fn the_manual_lists_every_code_with_its_meaning_and_remedy() -> Result<()> {
    let row = |cause: Cause| {
        let verdict = cause.verdict();
        let doubt = if verdict.certainty == Certainty::Suspected { ", suspected" } else { "" };
        format!("| `{cause}` | {}{doubt} | {} | {} |\n", verdict.fault, verdict.meaning, verdict.remedy)
    };
    let path = format!("{DOCS}/faults.md");
    let page = std::fs::read_to_string(&path)?;
    let (prose, _) = page.split_once(HEADING).context("docs/faults.md must end with the table of codes")?;
    let current = format!("{prose}{HEADING}{}", Cause::all().map(row).collect::<String>());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return Ok(std::fs::write(path, current)?);
    }
    assert!(
        page == current,
        "docs/faults.md is stale. Run: UPDATE_DOCS=1 cargo test -p ironlease-chaos-tests --test repair_loop manual"
    );
    Ok(())
}
