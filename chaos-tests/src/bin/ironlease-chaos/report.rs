//! One run's verdict, on the terminal and in files.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use ironlease_chaos_tests::chaos::history::History;
use ironlease_chaos_tests::chaos::processes::Gauges;
use ironlease_chaos_tests::chaos::{Figures, Plan, check, timeline};

pub struct Report<'a> {
    pub plan: &'a Plan,
    pub history: &'a History,
    pub gauges: Gauges,
}

pub fn make_directory(path: &Path) -> Result<()> {
    fs::create_dir_all(path)
        .with_context(|| format!("cannot make {} (choose another with --out)", path.display()))
}

impl Report<'_> {
    /// Returns whether the run has passed.
    pub fn publish(&self, directory: &Path) -> Result<bool> {
        let (violations, growing, mut figures) =
            (check(self.history), self.gauges.growing(), Figures::default());
        figures.add(self.history);
        let verdict = match violations.first() {
            Some(first) => format!("FAILED: {}", first.rule),
            None if growing.is_empty() => "PASSED: no invariant was broken".to_owned(),
            None => format!("FAILED: these grew: {}", growing.join("; ")),
        };
        let report = format!("{figures}{}", self.gauges);
        let listed: String = violations.iter().map(|violation| format!("{violation}\n")).collect();
        let page = directory.join("timeline.html");
        println!("\n{report}\n{listed}{verdict} (seed {}). Timeline: {}", self.plan.seed, page.display());

        make_directory(directory)?;
        fs::write(page, timeline(self.plan, self.history, &violations, &verdict, &report))?;
        let mut file = BufWriter::new(File::create(directory.join("history.json"))?);
        serde_json::to_writer(&mut file, self.history)?;
        file.flush()?;
        Ok(violations.is_empty() && growing.is_empty())
    }
}
