//! An agent's failures, under the type names that ironic-python-agent gives them. A conductor reads the
//! type to tell whose fault a failure is.

use std::io;

use serde::ser::{Serialize, SerializeStruct, Serializer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString)]
pub enum ErrorKind {
    #[strum(serialize = "ImageChecksumError")]
    Checksum,
    InvalidImage,
    #[strum(serialize = "ImageDownloadOutofSpaceError")]
    ImageTooLarge,
    #[strum(
        to_string = "ImageDownloadError",
        serialize = "ImageDownloadTimeoutError",
        serialize = "ImageDownloadFatalError"
    )]
    Download,
    #[strum(serialize = "ImageWriteError")]
    ImageWrite,
    #[strum(to_string = "BlockDeviceError", serialize = "SoftwareRAIDError")]
    Disk,
    #[strum(serialize = "BlockDeviceEraseError")]
    Erase,
    #[strum(serialize = "ProtectedDeviceError")]
    Protected,
    DeviceNotFound,
    #[strum(to_string = "InvalidCommandError", serialize = "RequestedObjectNotFoundError")]
    UnknownCommand,
    #[strum(serialize = "InvalidCommandParamsError")]
    BadParameters,
    #[strum(serialize = "HardwareManagerMethodNotFound")]
    UnknownStep,
    VersionMismatch,
    #[strum(serialize = "AgentIsBusy")]
    Busy,
    #[strum(serialize = "CommandExecutionError")]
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

    fn summary(self) -> &'static str {
        match self {
            Self::Checksum => "The image failed its checksum",
            Self::InvalidImage => "The image cannot be used",
            Self::ImageTooLarge => "The image does not fit",
            Self::Download => "A download failed",
            Self::ImageWrite => "The image could not be written",
            Self::Disk => "A disk failed",
            Self::Erase => "A disk could not be erased",
            Self::Protected => "A disk is protected",
            Self::DeviceNotFound => "No suitable disk was found",
            Self::UnknownCommand => "Unknown command",
            Self::BadParameters => "Invalid command parameters",
            Self::UnknownStep => "Unknown step",
            Self::VersionMismatch => "The agent's version has changed",
            Self::Busy => "The agent is busy",
            Self::Other => "The command failed",
        }
    }
}

impl Error {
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

impl Serialize for Error {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Error", 4)?;
        fields.serialize_field("type", <&str>::from(self.kind))?;
        fields.serialize_field("code", &self.kind.status())?;
        fields.serialize_field("message", self.kind.summary())?;
        fields.serialize_field("details", &self.details)?;
        fields.end()
    }
}
