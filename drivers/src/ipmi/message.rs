//! IPMI's requests and answers, as they travel in a session.

const BMC_ADDRESS: u8 = 0x20;
const CONSOLE_ADDRESS: u8 = 0x81;

/// A network function and a command within it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function(u8, u8);

impl Function {
    pub const CHASSIS_STATUS: Self = Self(0x00, 0x01);
    pub const CHASSIS_CONTROL: Self = Self(0x00, 0x02);
    pub const SET_BOOT_OPTION: Self = Self(0x00, 0x08);
    pub const GET_BOOT_OPTION: Self = Self(0x00, 0x09);
    pub const DEVICE_ID: Self = Self(0x06, 0x01);
    pub const COLD_RESET: Self = Self(0x06, 0x02);
    pub const SYSTEM_GUID: Self = Self(0x06, 0x37);
    pub const CAPABILITIES: Self = Self(0x06, 0x38);
    pub const SET_PRIVILEGE: Self = Self(0x06, 0x3b);
    pub const CLOSE_SESSION: Self = Self(0x06, 0x3c);
    pub const SESSION_INFO: Self = Self(0x06, 0x3d);
    pub const ACTIVATE_PAYLOAD: Self = Self(0x06, 0x48);
    pub const DEACTIVATE_PAYLOAD: Self = Self(0x06, 0x49);
    pub const PAYLOAD_HOLDER: Self = Self(0x06, 0x4b);
    pub const EVENT_LOG_ENTRY: Self = Self(0x0a, 0x43);
}

/// Completion codes: the first byte of an answer.
pub mod code {
    pub const OK: u8 = 0x00;
    /// Node busy, timeout, out of space, and initialisation in progress.
    pub const BUSY: [u8; 4] = [0xc0, 0xc3, 0xc4, 0xd2];
    pub const UNKNOWN_COMMAND: u8 = 0xc1;
    pub const NOT_PRESENT: u8 = 0xcb;
    pub const INVALID_DATA: u8 = 0xcc;
    pub const NO_PRIVILEGE: u8 = 0xd4;
    pub const WRONG_STATE: u8 = 0xd5;
}

/// The argument of `CHASSIS_CONTROL`.
pub mod control {
    pub const OFF: u8 = 0;
    pub const ON: u8 = 1;
    pub const RESET: u8 = 3;
    pub const INTERRUPT: u8 = 4;
    pub const SHUT_DOWN: u8 = 5;
}

pub struct Message {
    pub function: Function,
    pub is_answer: bool,
    /// Six bits that tie an answer to its request.
    pub sequence: u8,
    pub data: Vec<u8>,
}

impl Message {
    pub fn write(&self) -> Vec<u8> {
        let Function(group, command) = self.function;
        let (to, from) =
            if self.is_answer { (CONSOLE_ADDRESS, BMC_ADDRESS) } else { (BMC_ADDRESS, CONSOLE_ADDRESS) };
        let head = [to, (group | u8::from(self.is_answer)) << 2];
        let body = [&[from, self.sequence << 2, command][..], &self.data].concat();
        [&head[..], &[checksum(&head)], &body, &[checksum(&body)]].concat()
    }

    pub fn read(bytes: &[u8]) -> Option<Self> {
        let &[_, group, _, _, sequence, command, ref data @ .., _] = bytes else { return None };
        (checksum(&bytes[..3]) == 0 && checksum(&bytes[3..]) == 0).then(|| Self {
            function: Function((group >> 2) & !1, command),
            is_answer: (group >> 2) & 1 == 1,
            sequence: sequence >> 2,
            data: data.to_vec(),
        })
    }

    /// The completion code and the data in `bytes`, if they answer this request.
    pub(super) fn answer_in(&self, bytes: &[u8]) -> Option<(u8, Vec<u8>)> {
        let answer = Self::read(bytes)?;
        let fits = answer.is_answer && answer.function == self.function && answer.sequence == self.sequence;
        answer.data.split_first().filter(|_| fits).map(|(code, data)| (*code, data.to_vec()))
    }
}

fn checksum(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0u8, |sum, byte| sum.wrapping_sub(*byte))
}
