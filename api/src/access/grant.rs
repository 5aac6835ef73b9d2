//! What a login may do.

use std::fmt;

use ironlease_types::names::MAX_NAME_CHARS;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grant {
    /// A reader of everything, or of one project.
    Reader(Option<String>),
    Member(String),
    Admin,
}

impl Grant {
    pub fn new(role: &str, project: Option<&str>) -> Result<Self, &'static str> {
        if project.is_some_and(|project| !is_word(project) || project.contains('/')) {
            return Err("a project has 1 to 255 characters, and no space or slash");
        }
        match (role, project.map(str::to_owned)) {
            ("reader", project) => Ok(Self::Reader(project)),
            ("member", Some(project)) => Ok(Self::Member(project)),
            ("member", None) => Err("a member needs a project"),
            ("admin", None) => Ok(Self::Admin),
            ("admin", Some(_)) => Err("an admin has no project; did you mean member?"),
            _ => Err("the role must be reader, member or admin"),
        }
    }

    pub(crate) fn role(&self) -> &'static str {
        match self {
            Self::Reader(_) => "reader",
            Self::Member(_) => "member",
            Self::Admin => "admin",
        }
    }

    pub(crate) fn project(&self) -> Option<&str> {
        match self {
            Self::Reader(project) => project.as_deref(),
            Self::Member(project) => Some(project),
            Self::Admin => None,
        }
    }
}

/// Whether it can stand as one word of a line of the login files.
pub(super) fn is_word(text: &str) -> bool {
    (1..=MAX_NAME_CHARS).contains(&text.chars().count())
        && !text.starts_with('#')
        && !text.contains(|c: char| c.is_whitespace() || c.is_control())
}

/// Writes a grant as the login files have it.
impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.role())?;
        self.project().map_or(Ok(()), |project| write!(f, " {project}"))
    }
}
