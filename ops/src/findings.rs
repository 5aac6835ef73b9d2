//! What a check has found, for `doctor` and `bmc check`.

use std::fmt::Display;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::client::{printable, say};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Level {
    Ok,
    Warn,
    Fail,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub level: Level,
    pub detail: String,
    pub remedy: Option<&'static str>,
}

impl Finding {
    pub fn new(check: &'static str, detail: impl Display) -> Self {
        Self { check, level: Level::Ok, detail: format!("{detail:#}"), remedy: None }
    }

    pub fn warn_if(self, is_so: bool, remedy: &'static str) -> Self {
        if is_so { Self { level: Level::Warn, remedy: Some(remedy), ..self } } else { self }
    }

    /// Comes after any `warn_if`.
    pub fn fail_if(self, is_so: bool, remedy: &'static str) -> Self {
        if is_so { self.fail(remedy) } else { self }
    }

    pub fn fail(self, remedy: &'static str) -> Self {
        Self { level: Level::Fail, remedy: Some(remedy), ..self }
    }
}

/// Prints lines as the findings come, or else JSON at the end.
pub struct Findings {
    all: Vec<Finding>,
    as_json: bool,
}

impl Findings {
    pub fn new(as_json: bool) -> Self {
        Self { all: Vec::new(), as_json }
    }

    pub fn add(&mut self, finding: Finding) -> Result<()> {
        if !self.as_json {
            let Finding { check, level, detail, remedy } = &finding;
            say(format!("{:4}  {check:15}  {}", level.to_string(), printable(detail)))?;
            remedy.iter().try_for_each(|remedy| say(format!("{:23}{remedy}", "")))?;
        }
        self.all.push(finding);
        Ok(())
    }

    /// Fails if a check has.
    pub fn finish(self) -> Result<()> {
        if self.as_json {
            say(format!("{:#}", serde_json::json!({"findings": self.all})))?;
        }
        let failed = self.all.iter().filter(|finding| finding.level == Level::Fail).count();
        ensure!(failed == 0, "{failed} of {} checks failed", self.all.len());
        Ok(())
    }
}
