//! Who may log in: the users of an htpasswd file, and the holders of tokens.

use std::collections::BTreeMap;
use std::time::SystemTime;

use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use super::grant::{Grant, is_word};
use super::issuer::{Holder, Issuer};
use super::passwords::{Passwords, is_bcrypt};
use crate::error::ApiError;

const DIGEST_PREFIX: &str = "sha256:";
const MAX_PROBLEMS_SHOWN: usize = 5;
/// What other files put between words.
const SEPARATORS: [char; 4] = [':', ',', ';', '='];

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
    /// The tokens, by their digests. A token is random, so it needs no slow hash.
    tokens: BTreeMap<String, (String, Grant)>,
    revoked: CancellationToken,
}

#[derive(Clone)]
pub(crate) struct Caller {
    pub user: String,
    pub grant: Grant,
    pub lapse: Lapse,
}

/// When a login stops being good, so that a stream has to log in again.
#[derive(Clone, Default)]
pub struct Lapse {
    /// Cancelled when the files of logins change.
    revoked: CancellationToken,
    expires: Option<SystemTime>,
}

impl Lapse {
    /// For what a service asks for on behalf of a user, whose stay has nothing to do with the service's token.
    pub fn without_expiry(&self) -> Self {
        Self { expires: None, ..self.clone() }
    }

    pub async fn passed(&self) {
        let left = self.expires.map(|time| time.duration_since(SystemTime::now()).unwrap_or_default());
        match left {
            Some(left) => drop(tokio::time::timeout(left, self.revoked.cancelled()).await),
            None => self.revoked.cancelled().await,
        }
    }
}

fn digest(token: &[u8]) -> String {
    format!("{DIGEST_PREFIX}{}", hex::encode(Sha256::digest(token)))
}

/// The line of a tokens file that lets `token` in.
pub fn token_line(name: &str, token: &str, grant: &Grant) -> Result<String, &'static str> {
    if !is_word(name) {
        return Err("a token's name has 1 to 255 characters, no space, and no # in front");
    }
    let line = format!("{name} {} {grant}", digest(token.as_bytes()));
    parse_token(&line).1.map(|_| line)
}

/// Whom a line is about, even if the rest of it is invalid, and what it says.
type Line<T> = (String, Result<T, &'static str>);

/// The valid lines by their subjects. One that an invalid or a second line is about is left out, since
/// that line may have been meant to take its rights away. No problem quotes a line, which may have a
/// password in it by mistake.
fn read_lines<T>(
    setting: &str,
    text: &str,
    parse: fn(&str) -> Line<T>,
    problems: &mut Vec<String>,
) -> BTreeMap<String, T> {
    let mut parsed = BTreeMap::new();
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (subject, value) = parse(line);
        let value = match value {
            Ok(_) if line.contains(char::REPLACEMENT_CHARACTER) => Err("it is not UTF-8; save it as that"),
            Ok(_) if parsed.contains_key(&subject) => Err("it repeats an earlier one; remove one of them"),
            value => value,
        };
        problems
            .extend(value.as_ref().err().map(|why| format!("line {number} of {setting} is invalid: {why}")));
        parsed.insert(subject, value.ok());
    }
    parsed.into_iter().filter_map(|(subject, value)| Some((subject, value?))).collect()
}

/// The words of a line, up to a comment.
fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().take_while(|word| !word.starts_with('#')).collect()
}

fn parse_hash(line: &str) -> Line<String> {
    let (user, hash) = line.split_once(':').unwrap_or((line, ""));
    let hash = Some(hash.trim().to_owned()).filter(|hash| !user.is_empty() && is_bcrypt(hash));
    let advice = "write USER:HASH with bcrypt at a cost of 4 to 17, as `htpasswd -nB USER` does";
    (user.trim().into(), hash.ok_or(advice))
}

fn parse_role(line: &str) -> Line<Grant> {
    let words = words(line);
    let grant = match words[..] {
        [user, role, ref project @ ..] if !user.ends_with(SEPARATORS) && project.len() <= 1 => {
            parse_grant(role, project.first().copied())
        }
        _ => Err("write USER ROLE, or USER ROLE PROJECT, with only spaces between them"),
    };
    (words.first().map_or("", |user| user.trim_end_matches(SEPARATORS)).into(), grant)
}

fn parse_token(line: &str) -> Line<(String, Grant)> {
    let words = words(line);
    let digest = words.get(1).map(|digest| digest.to_ascii_lowercase()).unwrap_or_default();
    let sum = digest.strip_prefix(DIGEST_PREFIX).and_then(|sum| hex::decode(sum).ok()).unwrap_or_default();
    let holder = match words[..] {
        [name, _, role, ref project @ ..] if sum.len() == 32 && project.len() <= 1 => {
            parse_grant(role, project.first().copied()).map(|grant| (name.into(), grant))
        }
        _ => Err("write NAME sha256:DIGEST ROLE [PROJECT], as `ironlease token` does"),
    };
    (digest, holder)
}

fn parse_grant(role: &str, project: Option<&str>) -> Result<Grant, &'static str> {
    if project.is_some_and(|project| project.contains([',', ';'])) {
        return Err("a login has one project at most; give it one, and make another login for each other");
    }
    Grant::new(&role.to_ascii_lowercase(), project)
}

impl Logins {
    /// Refuses files that have an invalid line.
    pub fn parse(files: &LoginFiles) -> Result<Self, String> {
        let mut problems = Vec::new();
        let logins = Self::read(files, &mut problems);
        if problems.is_empty() {
            return Ok(logins);
        }
        let more = problems.len().saturating_sub(MAX_PROBLEMS_SHOWN);
        problems.truncate(MAX_PROBLEMS_SHOWN);
        problems.extend((more > 0).then(|| format!("{more} more lines are invalid")));
        Err(problems.join("; "))
    }

    /// What files with invalid lines still grant beyond doubt.
    pub fn from_valid_lines(files: &LoginFiles) -> Self {
        Self::read(files, &mut Vec::new())
    }

    fn read(files: &LoginFiles, problems: &mut Vec<String>) -> Self {
        let (users, tokens) = (files.htpasswd.unwrap_or_default(), files.tokens.unwrap_or_default());
        Self {
            passwords: Passwords::new(read_lines("auth.htpasswd_file", users, parse_hash, problems)),
            roles: files.roles.map(|text| read_lines("auth.roles_file", text, parse_role, problems)),
            tokens: read_lines("auth.tokens_file", tokens, parse_token, problems),
            revoked: CancellationToken::new(),
        }
    }

    pub(super) fn revoke(&self) {
        self.revoked.cancel();
    }

    pub(super) async fn identify(
        &self,
        headers: &HeaderMap,
        issuer: Option<&dyn Issuer>,
    ) -> Result<Caller, ApiError> {
        let mut lapse = Lapse { revoked: self.revoked.clone(), expires: None };
        let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default().trim());
        let offered = header("sec-websocket-protocol").and_then(login_among_subprotocols);
        let given = header(AUTHORIZATION.as_str())
            .or(offered.as_deref())
            .map(|text| text.split_once(' ').unwrap_or_default());
        // OpenStack's clients send their token in a header of its own.
        let found = match given.or(header("x-auth-token").map(|token| ("bearer", token))) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                match (self.tokens.get(&digest(token.trim().as_bytes())), issuer) {
                    (None, Some(issuer)) => {
                        issuer.holder_of(token.trim()).await?.map(|Holder { user, grant, expires }| {
                            lapse.expires = Some(expires);
                            (user, grant)
                        })
                    }
                    (own, _) => own.cloned(),
                }
            }
            Some((scheme, pair)) if scheme.eq_ignore_ascii_case("basic") => self.user(pair.trim()).await?,
            _ => {
                return Err(unauthorized(
                    "This API needs a login. Send HTTP basic, or a bearer token. The command line takes one from IRONLEASE_TOKEN.",
                ));
            }
        };
        let (user, grant) = found.ok_or_else(|| unauthorized("The name, password or token is wrong."))?;
        Ok(Caller { user, grant, lapse })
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

/// A browser can set no header of a WebSocket but this one, so it carries the value of `Authorization`.
fn login_among_subprotocols(offered: &str) -> Option<String> {
    let encoded = offered.split(',').find_map(|protocol| protocol.trim().strip_prefix("authorization."))?;
    String::from_utf8(URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()
}

fn unauthorized(message: &str) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", message)
}
