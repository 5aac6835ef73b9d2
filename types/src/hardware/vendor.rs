//! Every case that goes by a machine's maker. All else follows what a BMC advertises, or how it answers.

/// IANA's enterprise numbers.
const SUPERMICRO_NUMBERS: [u32; 2] = [10876, 47488];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Dell,
    Lenovo,
    Supermicro,
    Other,
}

impl Vendor {
    /// From a name such as `Dell Inc.`
    pub fn named(manufacturer: &str) -> Self {
        let has = |name: &str| manufacturer.split([' ', ',']).any(|word| word.eq_ignore_ascii_case(name));
        let known = [("dell", Self::Dell), ("lenovo", Self::Lenovo), ("supermicro", Self::Supermicro)];
        known.into_iter().find(|(name, _)| has(name)).map_or(Self::Other, |(_, vendor)| vendor)
    }

    /// From the enterprise number that IPMI gives.
    pub fn numbered(number: u32) -> Self {
        if SUPERMICRO_NUMBERS.contains(&number) { Self::Supermicro } else { Self::Other }
    }

    /// Whether the number on the chassis, Dell's service tag, is Redfish's `SKU`. `SerialNumber` is then the board's.
    pub fn has_serial_in_sku(self) -> bool {
        self == Self::Dell
    }

    /// Whether `Cd` is the physical drive where `UsbCd` is offered too.
    pub fn boots_virtual_cd_as_usb(self, model: &str) -> bool {
        self == Self::Supermicro && !model.eq_ignore_ascii_case("ARS-111GL-NHR")
    }

    /// Whether no boot target of Redfish's may lead to the virtual CD drive. [`Self::has_standard_cd`] tells.
    pub fn may_lack_standard_cd(self) -> bool {
        self == Self::Dell
    }

    /// Whether `Cd` is the virtual drive under this firmware of the BMC. iDRAC 10 counts from 1 again.
    pub fn has_standard_cd(self, firmware: &str) -> bool {
        !self.may_lack_standard_cd() || matches!(firmware.split('.').next(), Some("6" | "7"))
    }

    /// The id of the only drive that boots a CD, though others say that they take one.
    pub fn only_cd_drive(self) -> Option<&'static str> {
        (self == Self::Dell).then_some("1")
    }

    /// Whether a boot device that is set after an agent has written UEFI boot entries can make the firmware
    /// put its former entries back.
    pub fn reverts_uefi_entries(self) -> bool {
        self == Self::Lenovo
    }

    /// Whether IPMI must name the disk by a code of the maker's own under UEFI.
    pub fn has_own_uefi_disk_code(self) -> bool {
        self == Self::Supermicro
    }
}

/// Redfish messages by which a BMC says "not now": HPE's while the machine starts, and Dell's while a job runs,
/// a configuration is pending, or the BMC reloads.
pub const BUSY_MESSAGES: [&str; 6] = [
    "UnableToModifyDuringSystemPOST",
    "InvalidOperationForSystemState",
    "RAC0679",
    "LC068",
    "SYS518",
    PENDING_MESSAGE,
];

/// Dell's message that changes wait for the next start already, and that no more are taken until then.
pub const PENDING_MESSAGE: &str = "SYS011";

/// How the name of Dell's action that imports a configuration profile ends.
pub const IMPORT_PROFILE_ACTION: &str = "#OemManager.ImportSystemConfiguration";

/// The body of that action which makes the virtual CD drive the boot device. An iDRAC refuses white space in it.
pub fn virtual_cd_profile(manager_id: &str, persistent: bool) -> serde_json::Value {
    let id: String = manager_id.chars().filter(|c| c.is_ascii_alphanumeric() || ".-_".contains(*c)).collect();
    let attribute = |name, value| format!(r#"<Attribute Name="ServerBoot.1#{name}">{value}</Attribute>"#);
    let once = attribute("BootOnce", if persistent { "Disabled" } else { "Enabled" });
    let device = attribute("FirstBootDevice", "VCD-DVD");
    serde_json::json!({
        "ShareParameters": {"Target": ["ALL"]},
        "ImportBuffer": format!(r#"<SystemConfiguration><Component FQDD="{id}">{once}{device}</Component></SystemConfiguration>"#),
    })
}
