//! Reads disk images: their compression, qcow2, partition tables and boot loaders. The agent that writes an
//! image and the conductor that checks it first both judge it by this code, which does no I/O of its own.

pub mod compression;
mod content;
mod hasher;
mod iso;
pub mod layout;
pub mod loaders;
pub mod partitions;
mod preview;
mod program;
pub mod qcow2;
mod sparse;
pub mod stream;

pub use content::{Content, length};
pub use hasher::Hasher;
pub use preview::{Preview, Previewer};
pub use program::kernel_needs;

pub const MIB: u64 = 1 << 20;
