//! Sorts etcd's errors by what the caller may do next.

use std::error::Error;

use tonic::{Code, ConnectError, Status};

use crate::store::StoreError;

const SET_CLIENT_CERTIFICATE: &str = "Set a client certificate and key signed by a CA that it trusts";

pub(super) enum Failure {
    /// No connection, so the request was not sent.
    Unreachable(String),
    /// TLS failed, so the request was not sent. Another member may be set up correctly.
    Untrusted(String),
    /// The member turned the request away unread, and may do better soon.
    NotReady(String),
    /// The request was turned away unread. Logging in again cures it.
    TokenExpired,
    /// The request may have been carried out.
    InDoubt(String),
    /// The connection broke, and the request may have been carried out.
    HungUp(String),
    /// The reply is over our limit.
    ReplyTooLarge,
    /// Any member would answer the same.
    Final(StoreError),
}

impl Failure {
    pub fn malformed_reply() -> Self {
        Self::InDoubt("its reply was incomplete".into())
    }

    /// A cancelled watch carries no code, only the text of the error.
    pub fn of_cancelled_watch(reason: &str) -> Self {
        let code = if reason.contains("permission denied") { Code::PermissionDenied } else { Code::Unknown };
        from_server(&Status::new(code, reason))
    }

    pub fn client_certificate_refused() -> Self {
        Self::Untrusted(format!("it hangs up right after the TLS handshake. {SET_CLIENT_CERTIFICATE}"))
    }

    pub fn may_have_been_carried_out(&self) -> bool {
        matches!(self, Self::InDoubt(_) | Self::HungUp(_))
    }

    /// For a failure while connecting, when the request proper has not left yet.
    pub fn before_sending(self) -> Self {
        match self {
            Self::InDoubt(cause) => Self::NotReady(cause),
            Self::HungUp(cause) => Self::Unreachable(cause),
            other => other,
        }
    }

    pub fn into_error(self, endpoint: &str) -> StoreError {
        match self {
            Self::Unreachable(cause) | Self::NotReady(cause) | Self::InDoubt(cause) | Self::HungUp(cause) => {
                StoreError::Unavailable(format!(
                    "etcd at {endpoint}: {cause}. Check the address, and that most members are running"
                ))
            }
            Self::TokenExpired => {
                StoreError::Unavailable(format!("etcd at {endpoint} no longer accepts the login's token"))
            }
            Self::Untrusted(cause) => StoreError::Rejected(format!("etcd at {endpoint}: {cause}")),
            Self::ReplyTooLarge => {
                StoreError::Rejected("etcd's reply is too large: read less at once".into())
            }
            Self::Final(error) => error,
        }
    }
}

impl From<tonic::transport::Error> for Failure {
    fn from(error: tonic::transport::Error) -> Self {
        let cause = with_causes(&error);
        tls_failure(&cause).unwrap_or(Self::Unreachable(cause))
    }
}

impl From<etcd_client::Error> for Failure {
    fn from(error: etcd_client::Error) -> Self {
        match error {
            etcd_client::Error::GRpcStatus(status) => match status.source() {
                Some(source) => from_transport(source),
                None => from_server(&status),
            },
            // The client's word for a first renewal that is answered with TTL 0.
            etcd_client::Error::LeaseKeepAliveError(cause) if cause == "lease not found" => {
                Self::Final(StoreError::LeaseGone)
            }
            other => Self::InDoubt(other.to_string()),
        }
    }
}

fn from_transport(error: &(dyn Error + 'static)) -> Failure {
    let cause = with_causes(error);
    if causes(error).any(|error| error.is::<ConnectError>()) {
        return tls_failure(&cause).unwrap_or(Failure::Unreachable(cause));
    }
    Failure::HungUp(cause)
}

/// etcd gives several errors one code, and older versions give some none, so the text has a say too.
fn from_server(status: &Status) -> Failure {
    let message = status.message();
    let says = |words| message.contains(words);
    let rejected = |message: String| Failure::Final(StoreError::Rejected(message));
    match status.code() {
        Code::Unauthenticated => Failure::TokenExpired,
        _ if says("invalid auth token") || says("revision of auth store is old") => Failure::TokenExpired,
        _ if says("revision in header is old") => Failure::TokenExpired,
        _ if says("authentication failed") => {
            rejected("etcd refused the login: check the user name and password".into())
        }
        _ if says("user name is empty") => {
            rejected("etcd requires a login: set a user name and password".into())
        }
        _ if says("authentication is not enabled") => {
            rejected("etcd has logins turned off: unset the user name and password, or turn them on".into())
        }
        Code::PermissionDenied => {
            rejected("etcd denied permission: grant the user's role readwrite on the prefix".into())
        }
        Code::NotFound if says("lease") => Failure::Final(StoreError::LeaseGone),
        Code::OutOfRange if says("compacted") => Failure::Final(StoreError::Compacted),
        Code::OutOfRange if says("message length too large") => Failure::ReplyTooLarge,
        Code::ResourceExhausted if says("space exceeded") => Failure::Final(StoreError::Full),
        Code::ResourceExhausted if says("too many requests") => Failure::NotReady(message.into()),
        Code::Unavailable if says("etcdserver: no leader") => Failure::NotReady(message.into()),
        Code::InvalidArgument | Code::ResourceExhausted if says("large") || says("too many") => {
            rejected(format!(
                "etcd refused the request ({message}): its --max-request-bytes and --max-txn-ops must be at \
             least the defaults"
            ))
        }
        Code::InvalidArgument | Code::OutOfRange => rejected(format!("etcd refused the request: {message}")),
        Code::Unimplemented => rejected(
            "the endpoint does not speak etcd's API: give the client URL of etcd 3.4 or later".into(),
        ),
        _ => Failure::InDoubt(message.into()),
    }
}

/// Goes by the text, because a TLS error arrives wrapped in I/O errors that hide its type.
fn tls_failure(cause: &str) -> Option<Failure> {
    let remedy = if cause.contains("invalid peer certificate") {
        "Its certificate is not trusted: set the CA file that signed it, and use a host name that it lists"
    } else if cause.contains("received fatal alert") {
        SET_CLIENT_CERTIFICATE
    } else if cause.contains("received corrupt message") {
        "It does not speak TLS: use http, or give etcd a certificate"
    } else {
        return None;
    };
    Some(Failure::Untrusted(format!("{cause}. {remedy}")))
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

pub(super) fn with_causes(error: &(dyn Error + 'static)) -> String {
    let mut texts: Vec<_> = causes(error).map(ToString::to_string).collect();
    texts.dedup();
    texts.join(": ")
}
