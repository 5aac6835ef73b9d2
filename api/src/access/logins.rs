//! Who may log in: the users of an htpasswd file, and the holders of tokens.

use std::collections::BTreeMap;

use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use super::grant::{Grant, is_word};
use super::passwords::{Passwords, is_bcrypt};
use crate::error::ApiError;

const DIGEST_PREFIX: &str = "sha256:";

/// The text of each file that is configured.
#[derive(Default)]
pub struct LoginFiles<'a> {
    pub htpasswd: Option<&'a str>,
    /// Without it every user is an admin, as in a standalone Ironic.
    pub roles: Option<&'a str>,
    pub tokens: Option<&'a str>,
}

pub struct Logins {
    passwords: Passwords,
    roles: Option<BTreeMap<String, Grant>>,
    /// By their digests. A token is random, so it needs no slow hash.
    tokens: BTreeMap<String, (String, Grant)>,
    revoked: CancellationToken,
}

#[derive(Clone)]
pub(crate) struct Caller {
    pub user: String,
    pub grant: Grant,
    pub revoked: CancellationToken,
}

fn digest(token: &[u8]) -> String {
    format!("{DIGEST_PREFIX}{}", hex::encode(Sha256::digest(token)))
}

/// The line of a tokens file that lets `token` in.
pub fn token_line(name: &str, token: &str, grant: &Grant) -> Result<String, &'static str> {
    if !is_word(name) {
        return Err("a token's name has 1 to 255 characters, no space, and no # in front");
    }
    Ok(format!("{name} {} {grant}", digest(token.as_bytes())))
}

/// No message quotes a line, which may have a password in it by mistake.
fn parse_lines<T>(
    setting: &str,
    text: &str,
    parse: impl Fn(&str) -> Result<(String, T), &'static str>,
) -> Result<BTreeMap<String, T>, String> {
    let mut parsed = BTreeMap::new();
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let invalid = |why| format!("line {number} of {setting} is invalid: {why}");
        let (key, value) = parse(line).map_err(invalid)?;
        if parsed.insert(key, value).is_some() {
            return Err(invalid("it repeats an earlier one; remove one of them"));
        }
    }
    Ok(parsed)
}

fn parse_user(line: &str) -> Result<(String, String), &'static str> {
    let user = line.split_once(':').filter(|(user, hash)| !user.is_empty() && is_bcrypt(hash));
    let (user, hash) =
        user.ok_or("write USER:HASH with bcrypt at a cost of 4 to 17, as `htpasswd -nB USER` does")?;
    Ok((user.into(), hash.into()))
}

fn parse_role(line: &str) -> Result<(String, Grant), &'static str> {
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        [user, role, ref project @ ..] if project.len() <= 1 => {
            Ok((user.into(), Grant::new(role, project.first().copied())?))
        }
        _ => Err("write USER ROLE, or USER ROLE PROJECT"),
    }
}

fn parse_token(line: &str) -> Result<(String, (String, Grant)), &'static str> {
    let is_digest = |text: &str| {
        text.strip_prefix(DIGEST_PREFIX).is_some_and(|hex| hex::decode(hex).is_ok_and(|sum| sum.len() == 32))
    };
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        [name, digest, role, ref project @ ..] if is_digest(digest) && project.len() <= 1 => {
            Ok((digest.to_ascii_lowercase(), (name.into(), Grant::new(role, project.first().copied())?)))
        }
        _ => Err("write NAME sha256:DIGEST ROLE [PROJECT], as `ironlease token` does"),
    }
}

impl Logins {
    pub fn parse(files: &LoginFiles) -> Result<Self, String> {
        let users = parse_lines("auth.htpasswd_file", files.htpasswd.unwrap_or_default(), parse_user)?;
        Ok(Self {
            passwords: Passwords::new(users),
            roles: files.roles.map(|text| parse_lines("auth.roles_file", text, parse_role)).transpose()?,
            tokens: parse_lines("auth.tokens_file", files.tokens.unwrap_or_default(), parse_token)?,
            revoked: CancellationToken::new(),
        })
    }

    pub(super) fn revoke(&self) {
        self.revoked.cancel();
    }

    pub(super) async fn identify(&self, headers: &HeaderMap) -> Result<Caller, ApiError> {
        let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default().trim());
        let given = header(AUTHORIZATION.as_str()).map(|text| text.split_once(' ').unwrap_or_default());
        // OpenStack's clients send their token in a header of its own.
        let found = match given.or(header("x-auth-token").map(|token| ("bearer", token))) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                self.tokens.get(&digest(token.trim().as_bytes())).cloned()
            }
            Some((scheme, pair)) if scheme.eq_ignore_ascii_case("basic") => self.user(pair.trim()).await?,
            _ => return Err(unauthorized("This API needs a login. Send HTTP basic, or a bearer token.")),
        };
        let (user, grant) = found.ok_or_else(|| unauthorized("The name, password or token is wrong."))?;
        Ok(Caller { user, grant, revoked: self.revoked.clone() })
    }

    async fn user(&self, encoded: &str) -> Result<Option<(String, Grant)>, ApiError> {
        let pair = STANDARD.decode(encoded).unwrap_or_default();
        let Some(colon) = pair.iter().position(|&byte| byte == b':') else { return Ok(None) };
        let user = String::from_utf8_lossy(&pair[..colon]).into_owned();
        if !self.passwords.is_right(&user, &pair[colon + 1..]).await? {
            return Ok(None);
        }
        let grant = self.roles.as_ref().map_or(Some(Grant::Admin), |roles| roles.get(&user).cloned());
        let message = "This user has no role. Ask an admin to add one to auth.roles_file.";
        Ok(Some((user, grant.ok_or_else(|| ApiError::new(StatusCode::FORBIDDEN, "forbidden", message))?)))
    }
}

fn unauthorized(message: &str) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", message)
}
