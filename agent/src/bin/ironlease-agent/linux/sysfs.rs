//! Reads the kernel's files. What is missing or unreadable is simply not known.

use std::path::{Path, PathBuf};
use std::str::FromStr;

pub fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).trim().to_owned())
        .filter(|text| !text.is_empty())
}

pub fn number<T: FromStr>(path: impl AsRef<Path>) -> Option<T> {
    text(path)?.parse().ok()
}

/// In the kernel's order: `sdz` before `sdaa`, and `eth9` before `eth10`.
pub fn entries(directory: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        std::fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
    paths
}

pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The names of a device and of the buses above it, nearest first.
pub fn lineage(device: &Path) -> Vec<String> {
    device.canonicalize().unwrap_or_default().ancestors().map(name).collect()
}

pub fn pci_address(lineage: &[String]) -> Option<String> {
    lineage.iter().find(|name| name.matches(':').count() == 2 && name.contains('.')).cloned()
}
