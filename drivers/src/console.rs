//! A machine's serial console, kept connected, and the end of what it has shown.

use std::collections::VecDeque;
use std::time::Duration;

use ironlease_types::{Backoff, Evidence, Logs};
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::{Bmc, Hardware};

const RECONNECTS: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(20));
/// Pieces of input or of output. A full queue of output slows the BMC down.
const QUEUE: usize = 64;
/// More than is kept, since much of it can be a terminal's control sequences.
const TAIL_BYTES: usize = 4 * Logs::TICKET_BYTES;

#[derive(Debug, PartialEq)]
pub enum Output {
    Bytes(Vec<u8>),
    Connected,
    /// It is being connected again.
    Lost(Evidence),
}

/// The driver's end of a console.
pub struct Terminal {
    pub(crate) request_timeout: Duration,
    /// Whether it takes the console from another session that has it.
    pub(crate) displaces_others: bool,
    pub(crate) input: mpsc::Receiver<Vec<u8>>,
    output: mpsc::Sender<Output>,
    failures: u32,
}

impl Terminal {
    /// With the sender of what is typed, and the receiver of what is shown.
    pub fn new(
        request_timeout: Duration,
        displaces_others: bool,
    ) -> (Self, mpsc::Sender<Vec<u8>>, mpsc::Receiver<Output>) {
        let ((keyboard, input), (output, screen)) = (mpsc::channel(QUEUE), mpsc::channel(QUEUE));
        (Self { request_timeout, displaces_others, input, output, failures: 0 }, keyboard, screen)
    }

    /// Connects again whenever the connection breaks. Returns only why that is of no use.
    pub async fn run(mut self, hardware: &dyn Hardware, bmc: &Bmc) -> Evidence {
        loop {
            match hardware.relay_console(bmc, &mut self).await {
                Ok(lost) if self.failures == 0 => self.show(Output::Lost(lost)).await,
                // What was typed for a screen that nobody could see must not arrive later.
                Ok(_) => while self.input.try_recv().is_ok() {},
                Err(refusal) => return refusal,
            }
            sleep(RECONNECTS.pause(self.failures)).await;
            self.failures += 1;
        }
    }

    pub(crate) async fn connected(&mut self) {
        while self.failures > 0 && self.input.try_recv().is_ok() {}
        self.failures = 0;
        self.show(Output::Connected).await;
    }

    pub(crate) async fn show(&self, output: Output) {
        // Whoever drops the receiver drops the run too.
        let _ = self.output.send(output).await;
    }
}

/// The latest output.
#[derive(Default)]
pub struct Tail {
    bytes: VecDeque<u8>,
    is_cut: bool,
    has_note: bool,
}

impl Tail {
    pub fn add(&mut self, output: &Output) {
        match output {
            Output::Bytes(bytes) => self.bytes.extend(bytes),
            Output::Lost(why) => self.bytes.extend(format!("\n[The console was not read. {why}]\n").bytes()),
            Output::Connected => {}
        }
        let excess = self.bytes.len().saturating_sub(TAIL_BYTES);
        self.is_cut |= self.bytes.drain(..excess).len() > 0;
    }

    /// Adds a line of the conductor's own, unless it has added one before.
    pub fn note_once(&mut self, note: &str) {
        if !std::mem::replace(&mut self.has_note, true) {
            self.add(&Output::Bytes(format!("\n[{note}]\n").into()));
        }
    }

    /// As plain text, and it begins again.
    pub fn take(&mut self) -> String {
        let Self { bytes, is_cut, .. } = std::mem::take(self);
        let text = strip_ansi_escapes::strip_str(String::from_utf8_lossy(&Vec::from(bytes)));
        // Half a line may be half a secret, which would not be known as one.
        text.split_once('\n').filter(|_| is_cut).map_or(text.as_str(), |(_, whole)| whole).to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tail_is_the_last_whole_lines_as_plain_text() {
        let mut tail = Tail::default();
        tail.add(&Output::Bytes(vec![b'x'; TAIL_BYTES]));
        tail.add(&Output::Bytes(b"\r\n\x1b[2J\x1b[1;31mpanic\x1b[0m\r\n".to_vec()));
        assert_eq!([tail.take(), tail.take()], ["panic\n", ""]);
    }
}
