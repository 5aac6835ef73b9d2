//! Hands the machine to its tenant, who can then log in. No disk is opened.

use ironlease_types::agent::{ErrorKind, Result, check_rescue_password};
use serde_json::Value;

use crate::host::Host;
use crate::machine::Login;

const BCRYPT_COST: u32 = 10;
const MAX_HASH_BYTES: usize = 255;

pub fn hand_over(host: &Host, parameters: &Value) -> Result<()> {
    let invalid = |details: String| ErrorKind::BadParameters.because(details);
    let password = parameters["rescue_password"].as_str().unwrap_or_default();
    // Ironic sends a hash, and Ironlease the password itself.
    let password_hash = if parameters["hashed"] == true { check_hash(password) } else { hash(password) };
    let network = parameters["network"].as_str().map(str::parse).transpose();
    let login = Login {
        password_hash: password_hash.map_err(invalid)?,
        network: network.map_err(|why| invalid(format!("The tenant's network cannot be set up: {why}.")))?,
    };
    // This type tells a conductor that the machine is not to blame.
    host.machine.offer_login(login).map_err(|why| {
        ErrorKind::UnknownCommand.because(format!(
            "This image can offer no login: {why}. Use one that scripts/build-agent-image has built."
        ))
    })
}

fn hash(password: &str) -> std::result::Result<String, String> {
    check_rescue_password(password)?;
    bcrypt::hash(password, BCRYPT_COST).map_err(|_| "The rescue_password cannot be hashed.".into())
}

/// It becomes a field of `/etc/shadow`.
fn check_hash(hash: &str) -> std::result::Result<String, String> {
    let is_field = hash.len() <= MAX_HASH_BYTES && hash.bytes().all(|it| it.is_ascii_graphic() && it != b':');
    if is_field && hash.starts_with('$') {
        Ok(hash.into())
    } else {
        Err(format!(
            "A hashed rescue_password must be as crypt(3) makes it, in {MAX_HASH_BYTES} bytes at most."
        ))
    }
}
