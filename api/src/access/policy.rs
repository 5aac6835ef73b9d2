//! The kinds of rule that a route can have, and what each means for a caller.

use axum::http::Method;
use ironlease_model::{Fleet, Key, Node, Record};
use ironlease_types::names::quoted;
use ironlease_types::{Refusal, RefusalKind};

use super::admission::Lane;
use super::{Caller, Grant};

/// Checks that a path is a project's to use, given the project and the path's first parameter.
type PathCheck = fn(&Fleet, &str, &str) -> Result<(), Refusal>;

/// Who may use a route.
#[derive(Clone, Copy)]
pub enum Rule {
    /// No login, and answered however busy the conductor is.
    Probe,
    /// No login: there is nothing to hide, or the route checks a machine's own token.
    Open,
    /// As `Open`, for files with a secret in their URL.
    Media,
    /// Readers of everything, and admins, however busy the conductor is.
    Monitoring,
    /// Readers of everything, and admins.
    WholeFleet,
    /// Any role reads and a member writes, within their project. The handler's lists must ask `Call::sees`
    /// of each record, or `Call::is_among` of each event. The model checks its writes, at the commit.
    Project(PathCheck),
    /// As `Project`, for what is on a tenant's disk or console. No reader gets that.
    Disk(PathCheck),
    Admin,
}

/// The check that the path names a record of the project. Another's is answered as one that does not exist.
pub fn seen<T: Record>(fleet: &Fleet, project: &str, ident: &str) -> Result<(), Refusal> {
    let shows = |record: &T| fleet.shows_to(project, Key::of(record.id()));
    // Ironic's older versions take `name.json` for `name`, so the handler may find either.
    let stem = ident.strip_suffix(".json").and_then(|stem| fleet.table::<T>().find(stem));
    let mut found = fleet.table::<T>().find(ident).into_iter().chain(stem).peekable();
    let is_seen = found.peek().is_some() && found.all(shows);
    if is_seen { Ok(()) } else { Err(fleet.missing::<T>(ident)) }
}

/// The check that the path names the project itself.
pub fn own_project(_: &Fleet, project: &str, named: &str) -> Result<(), Refusal> {
    if named == project {
        return Ok(());
    }
    Err(forbidden(format!("This login is confined to the project '{0}'. Use /heat/v1/{0}.", quoted(project))))
}

pub fn forbidden(message: String) -> Refusal {
    Refusal::new(RefusalKind::Forbidden, message)
}

impl Rule {
    /// `Project`, for a path that names no record: a list or a creation.
    pub const OWN: Self = Self::Project(|_, _, _| Ok(()));
    pub const OWN_NODE: Self = Self::own::<Node>();

    /// `Project`, for a path whose first parameter names a `T`.
    pub const fn own<T: Record>() -> Self {
        Self::Project(seen::<T>)
    }

    pub fn needs_login(self) -> bool {
        !matches!(self, Self::Probe | Self::Open | Self::Media)
    }

    pub(super) fn lane(self) -> Option<Lane> {
        match self {
            Self::Probe | Self::Monitoring => None,
            Self::Open | Self::Media => Some(Lane::Open),
            _ => Some(Lane::Clients),
        }
    }

    /// Refuses a caller whose role does not fit. For a project's, `check_path` must follow.
    pub(super) fn check_role(self, caller: &Caller, method: &Method) -> Result<(), Refusal> {
        let needed = match (&caller.grant, self) {
            (Grant::Admin, _) => return Ok(()),
            (_, Self::Admin) => "an admin",
            (Grant::Reader(_), Self::Disk(_)) => "a member or an admin",
            (Grant::Reader(_), _) if !method.is_safe() => "a member or an admin",
            (Grant::Reader(None), _) | (_, Self::Project(_) | Self::Disk(_)) => return Ok(()),
            _ => "an admin, or a reader with no project",
        };
        let (user, grant) = (quoted(&caller.user), quoted(&caller.grant.to_string()));
        Err(forbidden(format!("This request needs {needed}, and {user} has the role '{grant}'.")))
    }

    /// Refuses a path that is not for `project`, if the caller is confined to one.
    pub fn check_path(self, fleet: &Fleet, project: Option<&str>, ident: &str) -> Result<(), Refusal> {
        match (self, project) {
            (Self::Project(check) | Self::Disk(check), Some(project)) => check(fleet, project, ident),
            _ => Ok(()),
        }
    }
}
