//! One run's verdict, on the terminal and in files.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use ironlease_chaos_tests::chaos::history::History;
use ironlease_chaos_tests::chaos::processes::Gauges;
use ironlease_chaos_tests::chaos::{Figures, Plan, check, timeline};

pub struct RunSummary<'a> {
    pub plan: &'a Plan,
    pub history: &'a History,
    pub gauges: Gauges,
}

pub fn make_directory(path: &Path) -> Result<()> {
    fs::create_dir_all(path)
        .with_context(|| format!("cannot make {} (choose another with --out)", path.display()))
}

impl RunSummary<'_> {
    /// Returns whether the run has passed.
    pub fn publish(&self, directory: &Path) -> Result<bool> {
        let (violations, growing, mut figures) =
            (check(self.history), self.gauges.growing(), Figures::default());
        figures.add(self.history);
        let verdict = match (violations.first(), &self.history.cut_short) {
            (Some(first), _) => format!("FAILED: {}", first.rule),
            (None, Some(why)) => format!("CUT SHORT: {why}"),
            (None, None) if growing.is_empty() => "PASSED: no invariant was broken".to_owned(),
            (None, None) => format!("FAILED: these grew: {}", growing.join("; ")),
        };
        let (report, page) = (format!("{figures}{}", self.gauges), directory.join("timeline.html"));
        let save = || {
            fs::write(&page, timeline(self.plan, self.history, &violations, &verdict, &report))?;
            let mut file = BufWriter::new(File::create(directory.join("history.json"))?);
            serde_json::to_writer(&mut file, self.history)?;
            file.flush()
        };
        let (saved, listed) = (save(), violations.iter().map(|violation| format!("{violation}\n")));
        println!("\n{report}\n{}{verdict} (seed {})", listed.collect::<String>(), self.plan.seed);
        saved.with_context(|| {
            format!("cannot write into {} (choose another with --out)", directory.display())
        })?;
        println!("Timeline: {}", page.display());
        if let Some(why) = self.history.cut_short.as_ref().filter(|_| violations.is_empty()) {
            bail!("the run was cut short: {why}");
        }
        Ok(violations.is_empty() && growing.is_empty())
    }
}
