//! The BMC's end of RMCP+.

use ironlease_drivers::ipmi::message::{Function, Message, code};
use ironlease_drivers::ipmi::packet::{self, Keys, Packet, kind};
use ironlease_drivers::ipmi::rakp::{Exchange, Suite, status};
use tokio::time::Instant;

use super::login::{FORGETFUL_SESSION_USES, MAX_SESSIONS};
use super::{Bmc, CUT_EVERY, Fault, PASSWORD, USERNAME};

/// Channel 1, users with names, and IPMI 2.0 only.
const CAPABILITIES: [u8; 9] = [code::OK, 1, 0x80, 0x04, 0x02, 0, 0, 0, 0];
const ADMINISTRATOR: u8 = 4;

#[derive(Default)]
pub struct Lan {
    pub sessions: Vec<Session>,
    /// How many "busy" answers it has given, and when the last.
    pub busy: Option<(usize, Instant)>,
    /// Of the latest datagram.
    pub sender: String,
}

pub struct Session {
    exchange: Exchange,
    /// `None` until the console has proved its password.
    keys: Option<Keys>,
    uses: u32,
}

impl Bmc {
    pub fn handle_datagram(&mut self, datagram: &[u8]) -> Option<Vec<u8>> {
        let (sender, datagram) = crate::datagrams::sender_of(datagram);
        self.ipmi.sender = sender;
        self.machine.catch_up();
        self.requests += 1;
        if self.has(Fault::Dead) || self.has(Fault::Hung) {
            return None;
        }
        if self.has(Fault::Garbage) {
            return Some(datagram.iter().rev().copied().collect());
        }
        let packet = Packet::read(datagram)?;
        let step = match packet.kind {
            kind::MESSAGE => {
                let request = Message::read(packet.payload)?;
                let data = match request.function {
                    Function::CAPABILITIES => CAPABILITIES.to_vec(),
                    _ => vec![code::UNKNOWN_COMMAND],
                };
                return Some(packet::sessionless(&Message { is_answer: true, data, ..request }.write()));
            }
            kind::OPEN_SESSION => Self::open_session,
            kind::RAKP_1 => Self::prove_password,
            kind::RAKP_3 => Self::check_password,
            _ => return self.answer_in_session(packet.session, datagram),
        };
        let (&[tag, given_status, _, _, a, b, c, d], rest) = packet.payload.split_first_chunk()?;
        if packet.kind == kind::RAKP_3 && given_status != status::OK {
            self.ipmi.sessions.retain(|session| session.exchange.bmc_id != [a, b, c, d]);
            self.refused_logins += 1;
            return None;
        }
        let answer = match step(self, [a, b, c, d], rest)? {
            Ok(body) => [&[tag, status::OK, ADMINISTRATOR, 0][..], &body].concat(),
            Err(status) => vec![tag, status, 0, 0, 0, 0, 0, 0],
        };
        Some(packet::unsigned(packet.kind + 1, &answer))
    }

    fn open_session(&mut self, console_id: [u8; 4], records: &[u8]) -> Option<Result<Vec<u8>, u8>> {
        let suite = match Suite::ALL.into_iter().find(|suite| suite.is_named_in(records)) {
            Some(Suite::Sha256) if self.has(Fault::IpmiIgnoresSuite) => return None,
            Some(Suite::Sha256) if self.has(Fault::IpmiInvalidRole) => {
                return Some(Err(status::INVALID_ROLE));
            }
            Some(suite) if suite == Suite::Sha1 || !self.has(Fault::IpmiRefusesSuite) => suite,
            _ => return Some(Err(status::NO_SUITE_MATCHES)),
        };
        if self.has(Fault::SessionsFull)
            || (self.has(Fault::OneSessionSlot) && !self.ipmi.sessions.is_empty())
        {
            return Some(Err(status::NO_RESOURCES));
        }
        if self.ipmi.sessions.len() >= MAX_SESSIONS {
            self.ipmi.sessions.remove(0);
        }
        self.logins += 1;
        let exchange = Exchange {
            suite,
            console_id,
            bmc_id: (self.logins as u32).to_le_bytes(),
            console_nonce: [0; 16],
            bmc_nonce: u128::from(self.logins).to_le_bytes(),
            bmc_guid: (self.index as u128).to_le_bytes(),
            role: 0,
            username: Vec::new(),
        };
        let answer = [&console_id[..], &exchange.bmc_id, &suite.proposal()].concat();
        self.ipmi.sessions.push(Session { exchange, keys: None, uses: 0 });
        Some(Ok(answer))
    }

    fn session_at(&self, bmc_id: [u8; 4]) -> Option<usize> {
        self.ipmi.sessions.iter().position(|session| session.exchange.bmc_id == bmc_id)
    }

    fn prove_password(&mut self, bmc_id: [u8; 4], body: &[u8]) -> Option<Result<Vec<u8>, u8>> {
        let at = self.session_at(bmc_id)?;
        let (nonce, &[role, _, _, _, ref username @ ..]) = body.split_first_chunk()? else { return None };
        if username != USERNAME.as_bytes() || self.has(Fault::RefusesLogin) {
            return Some(Err(self.refuse_session(at, status::UNKNOWN_NAME)));
        }
        let exchange = &mut self.ipmi.sessions[at].exchange;
        (exchange.console_nonce, exchange.role, exchange.username) = (*nonce, role, username.to_vec());
        let proof = exchange.bmc_proof(PASSWORD.as_bytes());
        Some(Ok([&exchange.console_id[..], &exchange.bmc_nonce, &exchange.bmc_guid, &proof].concat()))
    }

    fn check_password(&mut self, bmc_id: [u8; 4], proof: &[u8]) -> Option<Result<Vec<u8>, u8>> {
        let at = self.session_at(bmc_id)?;
        let session = &mut self.ipmi.sessions[at];
        if proof != session.exchange.console_proof(PASSWORD.as_bytes()) {
            return Some(Err(self.refuse_session(at, status::WRONG_PROOF)));
        }
        let (keys, proof) = session.exchange.keys(PASSWORD.as_bytes());
        session.keys = Some(keys);
        Some(Ok([&session.exchange.console_id[..], &proof].concat()))
    }

    fn refuse_session(&mut self, at: usize, status: u8) -> u8 {
        self.ipmi.sessions.remove(at);
        self.refused_logins += 1;
        status
    }

    fn answer_in_session(&mut self, bmc_id: [u8; 4], datagram: &[u8]) -> Option<Vec<u8>> {
        if self.has(Fault::ForgetsSessions) {
            self.ipmi.sessions.retain(|session| u64::from(session.uses) < FORGETFUL_SESSION_USES);
        }
        let at = self.session_at(bmc_id)?;
        let request = Message::read(&self.ipmi.sessions[at].keys.as_ref()?.open(bmc_id, datagram)?)?;
        let data = match request.function {
            Function::SET_PRIVILEGE => [&[code::OK][..], &request.data].concat(),
            Function::CLOSE_SESSION => vec![code::OK],
            Function::SESSION_INFO => {
                let slots = if self.has(Fault::OneSessionSlot) { 1 } else { MAX_SESSIONS.min(63) };
                vec![code::OK, 1, slots as u8, self.ipmi.sessions.len() as u8]
            }
            function => self.ipmi_request(function, &request.data),
        };
        let session = &mut self.ipmi.sessions[at];
        session.uses += 1;
        let (uses, answer) = (session.uses, Message { is_answer: true, data, ..request });
        let sealed = session.keys.as_ref()?.seal(session.exchange.console_id, uses, &answer.write());
        if answer.function == Function::CLOSE_SESSION {
            self.ipmi.sessions.remove(at);
        }
        (!self.has(Fault::IpmiLosesAnswers) || !u64::from(uses).is_multiple_of(CUT_EVERY)).then_some(sealed)
    }
}
