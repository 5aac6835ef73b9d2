//! The manual's tables, against the code, and its links.

use std::path::Path;

use anyhow::{Context, Result};
use ironlease::config::{SETTINGS, Setting};
use ironlease_types::{Cause, Certainty};

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs");

/// The page must end with the table that `heading` begins.
fn check_table(name: &str, heading: &str, rows: String) -> Result<()> {
    let path = format!("{DOCS}/{name}");
    let page = std::fs::read_to_string(&path)?;
    let (prose, _) = page.split_once(heading).with_context(|| format!("docs/{name} has lost its table"))?;
    let current = format!("{prose}{heading}{rows}");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return Ok(std::fs::write(path, current)?);
    }
    assert!(
        page == current,
        "docs/{name} is stale. Run: UPDATE_DOCS=1 cargo test -p ironlease-chaos-tests --test repair_loop manual"
    );
    Ok(())
}

#[test]
fn the_manual_lists_every_code_with_its_meaning_and_remedy() -> Result<()> {
    let row = |cause: Cause| {
        let verdict = cause.verdict();
        let doubt = if verdict.certainty == Certainty::Suspected { ", suspected" } else { "" };
        format!("| `{cause}` | {}{doubt} | {} | {} |\n", verdict.fault, verdict.meaning, verdict.remedy)
    };
    check_table(
        "faults.md",
        "| code | fault | meaning | remedy |\n| --- | --- | --- | --- |\n",
        Cause::all().map(row).collect(),
    )
}

#[test]
fn the_manual_lists_every_setting_with_its_default() -> Result<()> {
    let row = |setting @ Setting { default, help, .. }: &Setting| {
        let default = default.map(|text| format!("`{text}`")).unwrap_or_default();
        format!("| `{}` | {default} | {help} |\n", setting.key())
    };
    check_table(
        "configuration.md",
        "| key | default | meaning |\n| --- | --- | --- |\n",
        SETTINGS.iter().map(row).collect(),
    )
}

/// As GitHub makes them of the page's headings.
fn anchors(page: &Path) -> Result<Vec<String>> {
    let anchor = |heading: &str| {
        let kept = heading
            .trim_start_matches('#')
            .trim()
            .chars()
            .filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    Ok(std::fs::read_to_string(page)?.lines().filter(|line| line.starts_with('#')).map(anchor).collect())
}

#[test]
fn every_link_of_the_manual_leads_to_a_file_and_a_heading() -> Result<()> {
    let (mut broken, mut links) = (Vec::new(), 0);
    for directory in ["..", ".", "guides"].map(|name| Path::new(DOCS).join(name)) {
        for entry in std::fs::read_dir(&directory)? {
            let page = entry?.path();
            if page.extension().is_none_or(|extension| extension != "md") {
                continue;
            }
            let text = std::fs::read_to_string(&page)?;
            let targets = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
            for target in targets.filter(|target| !target.contains("://")) {
                let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
                let file = if file.is_empty() { page.clone() } else { directory.join(file) };
                if !file.exists() || !(anchor.is_empty() || anchors(&file)?.iter().any(|it| it == anchor)) {
                    broken.push(format!("{}: {target}", page.display()));
                }
                links += 1;
            }
        }
    }
    assert!(links > 100 && broken.is_empty(), "of {links} links: {broken:#?}");
    Ok(())
}
