//! Config drives and image stores. Run as `scripts/with-seaweedfs cargo test -p ironlease-drivers`.
#![cfg(test)]

mod cache;
mod config_drive;
mod image_server;
mod objects;
