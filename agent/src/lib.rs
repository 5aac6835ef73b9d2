//! The program that runs on the machine being deployed.
