//! The agent's own log: the newest lines, kept for a conductor to collect.

use std::collections::VecDeque;
use std::io;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use parking_lot::Mutex;

const MAX_LINES: usize = 500;
const MAX_LINE_CHARS: usize = 1000;
const MAX_FILE_BYTES: usize = 256 << 10;

pub struct Journal {
    started: Instant,
    lines: Mutex<VecDeque<String>>,
}

impl Journal {
    pub fn new() -> Self {
        Self { started: Instant::now(), lines: Mutex::default() }
    }

    /// Returns the line as it was kept. Text from servers and disks cannot add lines to the log or
    /// steer a terminal.
    pub fn record(&self, text: &str) -> String {
        let line: String =
            text.chars().take(MAX_LINE_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect();
        let mut lines = self.lines.lock();
        if lines.len() == MAX_LINES {
            lines.pop_front();
        }
        lines.push_back(format!("[{:9.3}] {line}\n", self.started.elapsed().as_secs_f64()));
        line
    }

    /// A tar.gz in base64, of this log and the ends of `others`.
    pub fn archive(&self, others: Vec<(&str, Vec<u8>)>) -> io::Result<String> {
        let own = self.lines.lock().iter().flat_map(|line| line.bytes()).collect();
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for (name, content) in [("journal", own)].into_iter().chain(others) {
            let end = &content[content.len().saturating_sub(MAX_FILE_BYTES)..];
            let mut header = tar::Header::new_gnu();
            header.set_size(end.len() as u64);
            header.set_mode(0o644);
            archive.append_data(&mut header, name, end)?;
        }
        Ok(BASE64_STANDARD.encode(archive.into_inner()?.finish()?))
    }
}
