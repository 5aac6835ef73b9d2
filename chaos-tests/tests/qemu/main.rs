//! QEMU machines behind Redfish and IPMI, from a blank disk to a running system and back.
//! `scripts/test-qemu` builds the images and runs these, one at a time, in a network namespace.
#![cfg(test)]

mod addresses;
mod bmc;
mod files;
mod firmware;
mod guest;
mod lab;
mod network;
mod rescue;
mod serial;
mod stories;
