//! Checks passwords against bcrypt hashes. That is slow by design, so a password that was right is
//! remembered, and wrong ones get one core between them.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use axum::http::StatusCode;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::sync::{Mutex, Semaphore};

use crate::error::ApiError;

/// How long a login waits behind the others of its name.
const TURN_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_WAITING_PER_NAME: usize = 256;
/// `htpasswd` goes no higher, and one check then takes seconds.
const MAX_COST: u32 = 17;

static CORE: Semaphore = Semaphore::const_new(1);

type Fingerprint = [u8; 32];

struct Account {
    hash: String,
    right: OnceLock<Fingerprint>,
    /// Held during a check, so a flood on one name delays another by one check at most. It has the
    /// last wrong password, which a misconfigured client will send again.
    turn: Mutex<Option<Fingerprint>>,
    waiting: Semaphore,
}

pub(super) struct Passwords {
    accounts: BTreeMap<String, Account>,
    /// Checked for a name that nobody has, so that the time taken does not tell who exists.
    nobody: Option<Account>,
}

pub(super) fn is_bcrypt(hash: &str) -> bool {
    hash.parse::<bcrypt::HashParts>().is_ok_and(|parts| (4..=MAX_COST).contains(&parts.get_cost()))
}

impl Passwords {
    pub fn new(hashes: BTreeMap<String, String>) -> Self {
        let nobody = hashes.values().next().cloned().map(Account::new);
        Self { accounts: hashes.into_iter().map(|(user, hash)| (user, Account::new(hash))).collect(), nobody }
    }

    pub async fn is_right(&self, user: &str, password: &[u8]) -> Result<bool, ApiError> {
        match (self.accounts.get(user), &self.nobody) {
            (Some(account), _) => account.check(user, password).await,
            (None, Some(nobody)) => nobody.check(user, password).await.map(|_| false),
            (None, None) => Ok(false),
        }
    }
}

impl Account {
    fn new(hash: String) -> Self {
        Self {
            hash,
            right: OnceLock::new(),
            turn: Mutex::default(),
            waiting: Semaphore::new(MAX_WAITING_PER_NAME),
        }
    }

    async fn check(&self, user: &str, password: &[u8]) -> Result<bool, ApiError> {
        // The hash has a salt in it.
        let salted = Sha256::new().chain_update(&self.hash).chain_update(user).chain_update(":");
        let fingerprint: Fingerprint = salted.chain_update(password).finalize().into();
        let is_known = || self.right.get().is_some_and(|right| right.ct_eq(&fingerprint).into());
        if is_known() {
            return Ok(true);
        }
        let _place = self.waiting.try_acquire().map_err(|_| too_many())?;
        let mut last_wrong =
            tokio::time::timeout(TURN_TIMEOUT, self.turn.lock()).await.map_err(|_| too_many())?;
        if is_known() || *last_wrong == Some(fingerprint) {
            return Ok(is_known());
        }
        let core = CORE.acquire().await.map_err(|_| too_many())?;
        let (password, hash) = (password.to_vec(), self.hash.clone());
        // The permit goes with the work, which a client that hangs up cannot stop.
        let checking = tokio::task::spawn_blocking(move || {
            let _core = core;
            bcrypt::verify(password, &hash).unwrap_or(false)
        });
        let is_right = checking.await.unwrap_or(false);
        if is_right {
            self.right.get_or_init(|| fingerprint);
        } else {
            *last_wrong = Some(fingerprint);
        }
        Ok(is_right)
    }
}

fn too_many() -> ApiError {
    let message = "Too many passwords are waiting to be checked. Retry, or use a token.";
    ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too_many_logins", message)
}
