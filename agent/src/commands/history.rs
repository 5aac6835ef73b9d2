//! The commands that have been sent, and how they went. The list only grows, since a conductor
//! remembers its place in it.

use std::sync::Arc;

use ironlease_types::agent::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::SetOnce;

use super::Command;

const MAX_ENTRIES: usize = 4096;

pub struct Entry {
    pub id: String,
    pub command: Command,
    /// Without its extension.
    pub name: String,
    pub outcome: SetOnce<Result<Value>>,
}

impl Entry {
    /// Whether it has given the machine to its tenant.
    pub fn has_handed_over(&self) -> bool {
        self.command == Command::Rescue && matches!(self.outcome.get(), Some(Ok(_)))
    }

    pub fn report(&self) -> Value {
        let (status, result, error) = match self.outcome.get() {
            None => ("RUNNING", None, None),
            Some(Ok(result)) => ("SUCCEEDED", Some(result), None),
            Some(Err(error)) if error.kind == ErrorKind::VersionMismatch => {
                ("CLEAN_VERSION_MISMATCH", None, Some(error))
            }
            Some(Err(error)) => ("FAILED", None, Some(error)),
        };
        json!({
            "id": self.id, "command_name": self.name, "command_status": status,
            "command_result": result, "command_error": error.map(Error::report),
        })
    }
}

#[derive(Default)]
pub struct History(Mutex<Vec<Arc<Entry>>>);

impl History {
    /// One command runs at a time. Logs are the exception: they matter most when a step hangs.
    pub fn begin(&self, command: Command, full_name: &str) -> Result<Arc<Entry>> {
        let name = full_name.rsplit('.').next().unwrap_or(full_name);
        let new_entry = |id, outcome| Arc::new(Entry { id, command, name: name.into(), outcome });
        let mut entries = self.0.lock();
        if command == Command::CollectLogs {
            // Logs are large, and every poll would repeat them all.
            for old in entries.iter_mut().filter(|old| old.command == command) {
                *old = new_entry(old.id.clone(), SetOnce::from(Ok(Value::Null)));
            }
        } else {
            refuse_if_busy(&entries)?;
        }
        if entries.len() == MAX_ENTRIES {
            let details = format!("The agent has run {MAX_ENTRIES} commands since it booted. Boot it again.");
            return Err(ErrorKind::BadParameters.because(details));
        }
        let entry = new_entry(crate::random_uuid().to_string(), SetOnce::new());
        entries.push(entry.clone());
        Ok(entry)
    }

    pub fn check_idle(&self) -> Result<()> {
        refuse_if_busy(&self.0.lock())
    }

    pub fn entries(&self) -> Vec<Arc<Entry>> {
        self.0.lock().clone()
    }
}

fn refuse_if_busy(entries: &[Arc<Entry>]) -> Result<()> {
    if entries.iter().any(|entry| entry.has_handed_over()) {
        return Err(ErrorKind::Busy.because("The agent has handed this machine over for a rescue."));
    }
    match entries.iter().find(|entry| entry.outcome.get().is_none()) {
        // Ironic looks for these words.
        Some(running) => Err(ErrorKind::Busy.because(format!("The agent is busy with {}.", running.name))),
        None => Ok(()),
    }
}
