//! Opens a session.

use std::time::Duration;

use ironlease_types::Cause;
use subtle::ConstantTimeEq;

use super::link::{self, Link};
use super::message::{Function, Message, code};
use super::packet::{self, Packet, kind};
use super::rakp::{Exchange, Suite, status};
use super::session::Session;
use super::settings::Login;
use crate::action_loop::{Pass, PassError};

/// Some BMCs pass over a suite that they lack in silence.
const SUITE_WAIT: Duration = Duration::from_secs(5);
const THIS_CHANNEL_IN_DETAIL: u8 = 0x8e;
const LOOK_UP_BY_NAME_ONLY: u8 = 0x10;
const USER_PRIVILEGE: u8 = 2;

struct Handshake {
    link: Box<dyn Link>,
    limit: Duration,
    console_id: [u8; 4],
}

/// `worked_before` is tried first. Each step may take `limit`.
pub async fn log_in(
    link: Box<dyn Link>,
    login: &Login,
    worked_before: Option<Suite>,
    limit: Duration,
) -> Pass<Session> {
    let mut handshake = Handshake { link, limit, console_id: [0; 4] };
    handshake.require_version_2(login.privilege).await?;
    let mut suites = login.suite.map_or(Suite::ALL.to_vec(), |suite| vec![suite]);
    suites.sort_by_key(|suite| Some(*suite) != worked_before);
    let mut refusals = Vec::new();
    for suite in suites {
        match handshake.propose(suite, login.privilege).await? {
            Ok(bmc_id) => return handshake.authenticate(suite, bmc_id, login).await,
            Err(refusal) => refusals.push(format!("{suite} ({refusal})")),
        }
    }
    let detail = format!("The BMC does not take the cipher suite {}.", refusals.join(" or "));
    Err(PassError::transient(Cause::BmcBadReply, detail))
}

impl Handshake {
    async fn require_version_2(&mut self, privilege: u8) -> Pass<()> {
        let data = vec![THIS_CHANNEL_IN_DETAIL, privilege];
        let request = Message { function: Function::CAPABILITIES, is_answer: false, sequence: 0, data };
        let write = || packet::sessionless(&request.write());
        let read = |datagram: &[u8]| request.answer_in(Packet::read(datagram)?.payload);
        match link::ask(&mut *self.link, self.limit, write, read).await? {
            None => {
                let detail = format!("Nothing answered as a BMC at the IPMI port within {:?}.", self.limit);
                Err(PassError::transient(Cause::BmcUnreachable, detail))
            }
            Some((code::OK, data)) if data.get(3).is_some_and(|versions| versions & 2 == 0) => {
                Err(PassError::fatal(Cause::BmcBadReply, "The BMC does not offer IPMI 2.0."))
            }
            Some(_) => Ok(()),
        }
    }

    /// Returns the answer's status, and what follows the session's name in it.
    async fn step(&mut self, kind: u8, body: &[u8], limit: Duration) -> Pass<Option<(u8, Vec<u8>)>> {
        let (tag, console_id) = (self.console_id[0], self.console_id);
        let write = || packet::unsigned(kind, &[&[tag][..], body].concat());
        let read = |datagram: &[u8]| {
            let payload = Packet::read(datagram).filter(|packet| packet.kind == kind + 1)?.payload;
            match *payload {
                // A refusal may end there.
                [echo, status, ..] if echo == tag && status != status::OK => Some((status, Vec::new())),
                [_, status::OK, _, _, ref rest @ ..] => {
                    Some((status::OK, rest.strip_prefix(&console_id)?.to_vec()))
                }
                _ => None,
            }
        };
        match link::ask(&mut *self.link, limit, write, read).await? {
            Some((status::NO_RESOURCES | status::NO_RESOURCES_FOR_ROLE, _)) => {
                Err(PassError::transient(Cause::BmcSessionsFull, "The BMC has no free session slot."))
            }
            answer => Ok(answer),
        }
    }

    /// The BMC's name for the session, or why it does not take the suite.
    async fn propose(&mut self, suite: Suite, privilege: u8) -> Pass<Result<[u8; 4], String>> {
        // The first byte is the tag, by which a late refusal of the last proposal is told apart.
        let [a, b, c]: [u8; 3] = rand::random();
        self.console_id = [self.console_id[0] + 1, a, b, c];
        let body = [&[privilege, 0, 0][..], &self.console_id, &suite.proposal()].concat();
        Ok(match self.step(kind::OPEN_SESSION, &body, self.limit.min(SUITE_WAIT)).await? {
            None => Err("no answer".into()),
            Some((status::OK, rest)) => match rest.split_first_chunk() {
                Some((bmc_id, records)) if suite.is_named_in(records) => Ok(*bmc_id),
                _ => Err("it chose other algorithms".into()),
            },
            Some((status, _)) => Err(format!("status {status:#04x}")),
        })
    }

    async fn prove(&mut self, kind: u8, body: &[u8]) -> Pass<Vec<u8>> {
        match self.step(kind, body, self.limit).await? {
            Some((status::OK, rest)) => Ok(rest),
            None | Some((status::INVALID_SESSION | status::INACTIVE_SESSION, _)) => {
                Err(PassError::transient(Cause::BmcTimeout, "The BMC broke off a login."))
            }
            Some((status::UNKNOWN_NAME, _)) => Err(refused("it has no such user")),
            Some((status::INVALID_ROLE | status::UNAUTHORIZED_ROLE, _)) => {
                Err(refused("the user lacks the privilege level"))
            }
            Some((status, _)) => Err(refused(&format!("status {status:#04x}"))),
        }
    }

    async fn authenticate(mut self, suite: Suite, bmc_id: [u8; 4], login: &Login) -> Pass<Session> {
        let (password, username) = (login.password.as_bytes(), login.username.as_bytes().to_vec());
        let (console_nonce, role): ([u8; 16], _) = (rand::random(), login.privilege | LOOK_UP_BY_NAME_ONLY);
        let user = [role, 0, 0, username.len() as u8];
        let body = [&[0; 3][..], &bmc_id, &console_nonce, &user, &username].concat();
        let answer = self.prove(kind::RAKP_1, &body).await?;
        let ([bmc_nonce, bmc_guid, ..], _) = answer.as_chunks() else {
            return Err(PassError::transient(
                Cause::BmcBadReply,
                "The BMC's answer to a login is cut short.",
            ));
        };
        let (console_id, bmc_nonce, bmc_guid) = (self.console_id, *bmc_nonce, *bmc_guid);
        let exchange =
            Exchange { suite, console_id, bmc_id, console_nonce, bmc_nonce, bmc_guid, role, username };
        if !begins_with(&answer[32..], &exchange.bmc_proof(password)) {
            // This frees the slot, which would otherwise wait for its expiry.
            let farewell = [&[console_id[0], status::WRONG_PROOF, 0, 0][..], &bmc_id].concat();
            let _ = self.link.send(&packet::unsigned(kind::RAKP_3, &farewell));
            return Err(refused("it has another password"));
        }

        let body = [&[status::OK, 0, 0][..], &bmc_id, &exchange.console_proof(password)].concat();
        let answer = self.prove(kind::RAKP_3, &body).await?;
        let (keys, proof) = exchange.keys(login.bmc_key.as_deref().unwrap_or(password));
        if !begins_with(&answer, &proof) {
            return Err(refused("it has another ipmi_hex_kg_key"));
        }
        let mut session = Session::new(self.link, keys, &exchange, login.clone());
        if login.privilege <= USER_PRIVILEGE {
            return Ok(session);
        }
        match session.read(Function::SET_PRIVILEGE, &[login.privilege], self.limit).await? {
            Some((code::OK, _)) => Ok(session),
            Some((code, _)) if !code::BUSY.contains(&code) => {
                Err(refused("the user lacks the privilege level"))
            }
            _ => Err(PassError::transient(Cause::BmcTimeout, "The BMC broke off a login.")),
        }
    }
}

fn begins_with(answer: &[u8], proof: &[u8]) -> bool {
    answer.get(..proof.len()).is_some_and(|given| given.ct_eq(proof).into())
}

fn refused(why: &str) -> PassError {
    PassError::fatal(Cause::BmcLoginRefused, format!("The BMC refused the node's login: {why}."))
}
