//! The numbering and acknowledgement of serial packets, so that no character is lost or doubled.
//!
//! A packet is its own number, the number that it acknowledges, how many characters of that were taken, a status, and
//! characters. The number 0 stands for none.

const HEAD_BYTES: usize = 4;
const LAST_NUMBER: u8 = 15;
/// A count is one byte, and so is the length of a whole packet on some BMCs.
const MAX_PACKET_BYTES: usize = 200;
const REFUSED: u8 = 0x40;
const DEACTIVATING: u8 = 0x10;

pub struct Flow {
    most_characters: usize,
    /// Typed, and not yet taken by the BMC.
    typed: Vec<u8>,
    /// The start of that, as it is sent.
    packet: Option<Vec<u8>>,
    number: u8,
    /// The number of the BMC's latest packet, and how many of its characters have been passed on.
    received: (u8, usize),
}

/// What follows from one of the BMC's packets.
#[derive(Debug, PartialEq)]
pub struct Report<'a> {
    pub output: &'a [u8],
    pub reply: Option<[u8; HEAD_BYTES]>,
    /// The BMC has taken some of what was typed.
    pub has_advanced: bool,
    pub is_last: bool,
}

impl Flow {
    pub fn new(largest_packet: usize) -> Self {
        let most_characters = largest_packet.clamp(HEAD_BYTES + 1, MAX_PACKET_BYTES) - HEAD_BYTES;
        Self { most_characters, typed: Vec::new(), packet: None, number: LAST_NUMBER, received: (0, 0) }
    }

    /// An empty packet. A BMC that remembers the last session's number would take our first for a repeat.
    pub fn greeting(&self) -> [u8; HEAD_BYTES] {
        [self.number, 0, 0, 0]
    }

    /// The packet to send, until the BMC has answered it.
    pub fn unacknowledged(&self) -> Option<&[u8]> {
        self.packet.as_deref()
    }

    /// Only while nothing is unacknowledged.
    pub fn queue(&mut self, typed: Vec<u8>) {
        self.typed = typed;
        self.next_packet();
    }

    fn next_packet(&mut self) {
        let characters = &self.typed[..self.typed.len().min(self.most_characters)];
        self.packet = (!characters.is_empty()).then(|| {
            self.number = self.number % LAST_NUMBER + 1;
            [&[self.number, 0, 0, 0], characters].concat()
        });
    }

    pub fn receive<'a>(&mut self, packet: &'a [u8]) -> Option<Report<'a>> {
        let (&[number, acknowledged, taken, status], characters) = packet.split_first_chunk()?;
        let (number, mut has_advanced) = (number & LAST_NUMBER, false);
        if let Some(sent) = self.packet.as_ref().filter(|_| acknowledged & LAST_NUMBER == self.number) {
            let sent = sent.len() - HEAD_BYTES;
            // Some BMCs leave the count out when they take all.
            let taken = if taken == 0 && status & REFUSED == 0 { sent } else { sent.min(taken.into()) };
            self.typed.drain(..taken);
            self.next_packet();
            has_advanced = taken > 0;
        }
        let is_last = status & DEACTIVATING != 0;
        if number == 0 {
            return Some(Report { output: &[], reply: None, has_advanced, is_last });
        }
        // A packet that is sent again may have grown, and the BMC sends what is not counted in its next.
        let characters = &characters[..characters.len().min(u8::MAX.into())];
        let known = if self.received.0 == number { self.received.1 } else { 0 };
        self.received = (number, known.max(characters.len()));
        let (output, reply) =
            (characters.get(known..).unwrap_or_default(), [0, number, characters.len() as u8, 0]);
        Some(Report { output, reply: Some(reply), has_advanced, is_last })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_that_is_sent_again_is_passed_on_once() {
        let mut flow = Flow::new(64);
        for (packet, output, count) in [
            (&b"\x01\0\0\0ab"[..], &b"ab"[..], 2),
            (b"\x01\0\0\0ab", b"", 2),
            (b"\x01\0\0\0abc", b"c", 3),
            (b"\x02\0\0\0ab", b"ab", 2),
        ] {
            let report = flow.receive(packet).unwrap();
            assert_eq!((report.output, report.reply), (output, Some([0, packet[0], count, 0])));
        }
        assert_eq!(flow.receive(b"\x03\0\0"), None);
        assert!(flow.receive(&[0, 0, 0, DEACTIVATING]).unwrap().is_last);
    }

    #[test]
    fn what_is_typed_is_sent_until_the_bmc_has_taken_each_character() {
        let mut flow = Flow::new(8);
        flow.queue(b"abcdefgh".to_vec());
        for (answer, next) in [
            ([0, 9, 4, 0], Some(&b"\x01\0\0\0abcd"[..])),
            ([0, 1, 0, REFUSED], Some(b"\x02\0\0\0abcd")),
            ([0, 2, 1, REFUSED], Some(b"\x03\0\0\0bcde")),
            ([0, 2, 1, REFUSED], Some(b"\x03\0\0\0bcde")),
            ([0, 3, 0, 0], Some(b"\x04\0\0\0fgh")),
            ([0, 4, 200, 0], None),
        ] {
            flow.receive(&answer).unwrap();
            assert_eq!(flow.unacknowledged(), next, "{answer:?}");
        }
    }
}
