//! The one error type, and the wording that its messages share.

use std::fmt;

pub(crate) use ironlease_types::MASK;

pub(crate) type Result<T> = std::result::Result<T, TemplateError>;

/// Why a template was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TemplateError {
    /// The cause, then the remedy.
    pub message: String,
    /// Such as `resources.port_1.port_2`; empty for the document as a whole.
    pub path: String,
    /// The key in `files`, unless the fault is in the main template.
    pub file: Option<String>,
    pub line: Option<usize>,
}

impl TemplateError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), path: String::new(), file: None, line: None }
    }

    /// Paths grow as an error travels outwards, and are complete once it has left its file.
    pub(crate) fn under(mut self, step: impl fmt::Display) -> Self {
        if self.file.is_none() {
            self.path = if self.path.is_empty() { step.to_string() } else { format!("{step}.{}", self.path) };
        }
        self
    }
}

impl fmt::Display for TemplateError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = Some(self.path.clone()).filter(|path| !path.is_empty());
        let line = self.line.map(|line| format!("line {line}"));
        let place: Vec<String> = [self.file.clone(), line, path].into_iter().flatten().collect();
        if !place.is_empty() {
            write!(f, "{}: ", place.join(", "))?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for TemplateError {}

pub(crate) trait Under {
    fn under(self, step: impl fmt::Display) -> Self;
}

impl<T> Under for Result<T> {
    fn under(self, step: impl fmt::Display) -> Self {
        self.map_err(|error| error.under(step))
    }
}

macro_rules! refuse {
    ($($message:tt)*) => { Err($crate::error::TemplateError::new(format!($($message)*))) };
}
pub(crate) use refuse;

/// Refuses a name, and suggests the nearest known one or lists a few.
pub(crate) fn unknown(
    what: &str,
    name: &str,
    known: impl IntoIterator<Item = impl AsRef<str>>,
) -> TemplateError {
    const LISTED: usize = 16;
    // Edit distance is quadratic.
    const LONGEST_COMPARED: usize = 64;
    let known: Vec<String> = known.into_iter().map(|name| name.as_ref().to_owned()).collect();
    let nearest = known
        .iter()
        .filter(|other| other.len().max(name.len()) <= LONGEST_COMPARED)
        .map(|other| (strsim::osa_distance(&name.to_lowercase(), &other.to_lowercase()), other))
        .min()
        .filter(|(distance, _)| *distance <= (name.len() / 3).clamp(1, 3));
    let remedy = match nearest {
        Some((_, other)) => format!("did you mean `{other}`?"),
        None if known.is_empty() => "there are none here".to_owned(),
        None if known.len() > LISTED => format!("use one of {}, ...", known[..LISTED].join(", ")),
        None => format!("use one of {}", known.join(", ")),
    };
    TemplateError::new(format!("unknown {what} `{name}`; {remedy}"))
}

impl From<TemplateError> for ironlease_types::Refusal {
    fn from(error: TemplateError) -> Self {
        Self::invalid(error.to_string())
    }
}
