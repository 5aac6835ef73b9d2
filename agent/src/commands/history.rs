//! The commands that have been sent, and how they went.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::Command;
use crate::error::{ErrorKind, Result};

const MAX_ENTRIES: usize = 64;

pub struct Entry {
    pub id: String,
    pub command: Command,
    /// Without its extension.
    pub name: String,
    outcome: OnceLock<Result<Value>>,
    finished: CancellationToken,
}

impl Entry {
    pub fn finish(&self, outcome: Result<Value>) {
        self.outcome.get_or_init(|| outcome);
        self.finished.cancel();
    }

    pub async fn finished(&self) {
        self.finished.cancelled().await;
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
            "command_result": result, "command_error": error,
        })
    }
}

#[derive(Default)]
pub struct History(Mutex<VecDeque<Arc<Entry>>>);

impl History {
    /// One command runs at a time. Logs are the exception: they matter most when a step hangs.
    pub fn begin(&self, command: Command, full_name: &str) -> Result<Arc<Entry>> {
        let mut entries = self.0.lock();
        if command == Command::CollectLogs {
            entries.retain(|entry| entry.command != Command::CollectLogs);
        } else {
            refuse_if_busy(&entries)?;
        }
        if entries.len() == MAX_ENTRIES {
            entries.pop_front();
        }
        let entry = Arc::new(Entry {
            id: crate::random_uuid().to_string(),
            command,
            name: full_name.rsplit('.').next().unwrap_or(full_name).into(),
            outcome: OnceLock::new(),
            finished: CancellationToken::new(),
        });
        entries.push_back(entry.clone());
        Ok(entry)
    }

    pub fn check_idle(&self) -> Result<()> {
        refuse_if_busy(&self.0.lock())
    }

    pub fn entries(&self) -> Vec<Arc<Entry>> {
        self.0.lock().iter().cloned().collect()
    }
}

fn refuse_if_busy(entries: &VecDeque<Arc<Entry>>) -> Result<()> {
    match entries.iter().find(|entry| entry.outcome.get().is_none()) {
        // Ironic looks for these words.
        Some(running) => Err(ErrorKind::Busy.because(format!("The agent is busy with {}.", running.name))),
        None => Ok(()),
    }
}
