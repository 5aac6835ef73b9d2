//! Feeds any bytes to each parser that the project wrote itself. None may panic or hang.
//!
//! `fuzz/` runs these under libFuzzer. They are here so that every build compiles them, and so that a
//! test can try them on `fuzz/samples`.

mod disks;
mod documents;
mod peers;

pub use self::disks::{config_drive, disk_image, partitions, root_device};
pub use self::documents::{config, inspection_rules, records, roster, template, words};
pub use self::peers::{api, image_check, ipmi, redfish};

pub type Target = fn(&[u8]);

pub const TARGETS: &[(&str, Target)] = &[
    ("api", api),
    ("config", config),
    ("config_drive", config_drive),
    ("disk_image", disk_image),
    ("image_check", image_check),
    ("inspection_rules", inspection_rules),
    ("ipmi", ipmi),
    ("partitions", partitions),
    ("records", records),
    ("redfish", redfish),
    ("root_device", root_device),
    ("roster", roster),
    ("template", template),
    ("words", words),
];

fn scratch() -> tempfile::TempDir {
    tempfile::tempdir().expect("a temporary directory can be made")
}
