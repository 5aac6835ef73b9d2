//! RMCP+ datagrams. Whatever is malformed or wrongly signed reads as `None`.

use aes::Aes128;
use aes::cipher::block_padding::NoPadding;
use aes::cipher::{BlockModeDecrypt, BlockModeEncrypt, KeyIvInit};
use subtle::ConstantTimeEq;

use super::rakp::Suite;

pub const MAX_DATAGRAM_BYTES: usize = 1024;
const RMCP_HEADER: [u8; 4] = [0x06, 0x00, 0xff, 0x07];
const FORMAT_1_5: u8 = 0x00;
const FORMAT_2_0: u8 = 0x06;
const ENCRYPTED_AND_SIGNED: u8 = 0xc0;
const NEXT_HEADER: u8 = 0x07;
const BLOCK_BYTES: usize = 16;

/// Kinds of payload. The answer to each step of a session's set-up has the next number.
pub mod kind {
    pub const MESSAGE: u8 = 0x00;
    pub const SERIAL: u8 = 0x01;
    pub const OPEN_SESSION: u8 = 0x10;
    pub const RAKP_1: u8 = 0x12;
    pub const RAKP_3: u8 = 0x14;
}

pub struct Keys {
    pub(super) suite: Suite,
    pub(super) integrity: Vec<u8>,
    pub(super) cipher: [u8; BLOCK_BYTES],
}

pub struct Packet<'a> {
    pub kind: u8,
    /// The receiver's name for the session.
    pub session: [u8; 4],
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    /// It also reads IPMI 1.5's form, in which a BMC is asked what it offers.
    pub fn read(datagram: &'a [u8]) -> Option<Self> {
        match *datagram.strip_prefix(&RMCP_HEADER[..1])?.get(RMCP_HEADER.len() - 1..)? {
            [FORMAT_1_5, _, _, _, _, 0, 0, 0, 0, length, ref rest @ ..] => {
                Some(Self { kind: kind::MESSAGE, session: [0; 4], payload: rest.get(..length.into())? })
            }
            [FORMAT_2_0, kind, a, b, c, d, _, _, _, _, low, high, ref rest @ ..] => {
                let payload = rest.get(..u16::from_le_bytes([low, high]).into())?;
                Some(Self { kind, session: [a, b, c, d], payload })
            }
            _ => None,
        }
    }

    fn write(&self, sequence: u32) -> Vec<u8> {
        let length = (self.payload.len() as u16).to_le_bytes();
        let head = [FORMAT_2_0, self.kind];
        [&RMCP_HEADER[..], &head, &self.session, &sequence.to_le_bytes(), &length, self.payload].concat()
    }
}

/// A step of a session's set-up.
pub fn unsigned(kind: u8, payload: &[u8]) -> Vec<u8> {
    Packet { kind, session: [0; 4], payload }.write(0)
}

/// A message outside any session.
pub fn sessionless(message: &[u8]) -> Vec<u8> {
    [&RMCP_HEADER[..], &[FORMAT_1_5], &[0; 8], &[message.len() as u8], message].concat()
}

impl Keys {
    pub fn seal(&self, session: [u8; 4], sequence: u32, message: &[u8]) -> Vec<u8> {
        self.seal_as(kind::MESSAGE, session, sequence, message)
    }

    pub(super) fn seal_as(&self, kind: u8, session: [u8; 4], sequence: u32, message: &[u8]) -> Vec<u8> {
        let padding = (BLOCK_BYTES - 1 - message.len() % BLOCK_BYTES) as u8;
        let mut blocks: Vec<u8> = message.iter().copied().chain(1..=padding).chain([padding]).collect();
        let (start, length): ([u8; BLOCK_BYTES], _) = (rand::random(), blocks.len());
        let encrypted = cbc::Encryptor::<Aes128>::new(&self.cipher.into(), &start.into())
            .encrypt_padded::<NoPadding>(&mut blocks, length)
            .expect("the message was padded to whole blocks");
        let payload = &[&start[..], encrypted].concat();
        let mut datagram = Packet { kind: ENCRYPTED_AND_SIGNED | kind, session, payload }.write(sequence);
        // What is signed must fill whole words, and the payload does.
        datagram.extend([0xff, 0xff, 2, NEXT_HEADER]);
        datagram.extend(self.signature(&datagram));
        datagram
    }

    /// The message in a datagram of this session.
    pub fn open(&self, session: [u8; 4], datagram: &[u8]) -> Option<Vec<u8>> {
        self.open_as(kind::MESSAGE, session, datagram)
    }

    pub(super) fn open_as(&self, kind: u8, session: [u8; 4], datagram: &[u8]) -> Option<Vec<u8>> {
        let (signed, signature) =
            datagram.split_at(datagram.len().checked_sub(self.suite.signature_bytes())?);
        let packet = Packet::read(signed)?;
        let is_genuine: bool = self.signature(signed).ct_eq(signature).into();
        if !is_genuine || packet.kind != ENCRYPTED_AND_SIGNED | kind || packet.session != session {
            return None;
        }
        let (start, blocks) = packet.payload.split_first_chunk::<BLOCK_BYTES>()?;
        let mut blocks = blocks.to_vec();
        let decryptor = cbc::Decryptor::<Aes128>::new(&self.cipher.into(), &(*start).into());
        let (&padding, padded) = decryptor.decrypt_padded::<NoPadding>(&mut blocks).ok()?.split_last()?;
        Some(padded[..padded.len().checked_sub(padding.into())?].to_vec())
    }

    fn signature(&self, datagram: &[u8]) -> Vec<u8> {
        let mut signature = self.suite.hmac(&self.integrity, &[&datagram[RMCP_HEADER.len()..]]);
        signature.truncate(self.suite.signature_bytes());
        signature
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unchanged_datagram_of_the_session_opens() {
        for (suite, length) in Suite::ALL.into_iter().flat_map(|suite| [0, 15, 16, 40].map(|n| (suite, n))) {
            let keys = Keys { suite, integrity: vec![1; 20], cipher: [2; 16] };
            let message = vec![7; length];
            let datagram = keys.seal([9; 4], 1, &message);
            assert_eq!(keys.open([9; 4], &datagram), Some(message));
            assert_eq!(keys.open([8; 4], &datagram), None);
            for at in 0..datagram.len() {
                assert_eq!(keys.open([9; 4], &datagram[..at]), None);
                let mut changed = datagram.clone();
                changed[at] ^= 1;
                assert!(at < RMCP_HEADER.len() || keys.open([9; 4], &changed).is_none(), "byte {at}");
            }
        }
    }
}
