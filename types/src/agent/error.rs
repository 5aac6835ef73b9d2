//! An agent's failures, under the type names that ironic-python-agent gives them. A conductor reads the
//! type to tell whose fault a failure is.

use std::io;

use serde_json::{Value, json};
use strum::EnumMessage;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString, EnumMessage)]
pub enum ErrorKind {
    #[strum(serialize = "ImageChecksumError", message = "The image failed its checksum")]
    Checksum,
    #[strum(message = "The image cannot be used")]
    InvalidImage,
    #[strum(serialize = "ImageDownloadOutofSpaceError", message = "The image does not fit")]
    ImageTooLarge,
    #[strum(
        to_string = "ImageDownloadError",
        serialize = "ImageDownloadTimeoutError",
        serialize = "ImageDownloadFatalError",
        message = "A download failed"
    )]
    Download,
    #[strum(serialize = "ImageWriteError", message = "The image could not be written")]
    ImageWrite,
    #[strum(to_string = "BlockDeviceError", serialize = "SoftwareRAIDError", message = "A disk failed")]
    Disk,
    #[strum(serialize = "BlockDeviceEraseError", message = "A disk could not be erased")]
    Erase,
    #[strum(serialize = "ProtectedDeviceError", message = "A disk is protected")]
    Protected,
    #[strum(serialize = "BurnInError", message = "The hardware made an error under load")]
    BurnIn,
    #[strum(message = "No suitable disk was found")]
    DeviceNotFound,
    #[strum(
        to_string = "InvalidCommandError",
        serialize = "RequestedObjectNotFoundError",
        message = "Unknown command"
    )]
    UnknownCommand,
    #[strum(serialize = "InvalidCommandParamsError", message = "Invalid command parameters")]
    BadParameters,
    #[strum(serialize = "HardwareManagerMethodNotFound", message = "Unknown step")]
    UnknownStep,
    #[strum(message = "The agent's version has changed")]
    VersionMismatch,
    #[strum(serialize = "AgentIsBusy", message = "The agent is busy")]
    Busy,
    #[strum(serialize = "CommandExecutionError", message = "The command failed")]
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{details}")]
pub struct Error {
    pub kind: ErrorKind,
    pub details: String,
}

pub type Result<T> = std::result::Result<T, Error>;

impl ErrorKind {
    pub fn because(self, details: impl Into<String>) -> Error {
        Error { kind: self, details: details.into() }
    }

    pub fn status(self) -> u16 {
        match self {
            Self::UnknownCommand | Self::BadParameters | Self::InvalidImage => 400,
            Self::Busy => 409,
            _ => 500,
        }
    }
}

impl Error {
    /// As the agent lists it with a command.
    pub fn report(&self) -> Value {
        let Self { kind, details } = self;
        json!({"type": <&str>::from(kind), "code": kind.status(), "message": kind.get_message(), "details": details})
    }

    /// Names a disk's failure after the work that met it.
    pub fn disk_failure_as(self, kind: ErrorKind) -> Self {
        if self.kind == ErrorKind::Disk { Self { kind, ..self } } else { self }
    }

    /// Parsers and decoders pass on what their reader failed with. Any other failure is their own
    /// complaint about `what`.
    pub fn from_parser(error: io::Error, what: &str) -> Self {
        error.downcast().unwrap_or_else(|error| {
            ErrorKind::InvalidImage.because(format!("{what} is damaged or cut short: {error}."))
        })
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}
