//! The qcow2 format.

pub mod header;
mod inflate;
mod seek;
pub mod tables;

use ironlease_types::agent::{Error, ErrorKind};

pub use self::header::Header;
pub use self::inflate::Inflater;
pub(crate) use self::seek::{check_length, read_disk};

/// The error for a qcow2 that cannot be used.
pub fn invalid(what: &str) -> Error {
    ErrorKind::InvalidImage.because(format!(
        "The qcow2 image {what}. Make a plain, whole copy with `qemu-img convert`, and use that."
    ))
}
