//! The verdict table: every way in which an operation fails, and whose fault that is.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, IntoStaticStr};

use crate::{Logs, Unknown};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumIter,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Fault {
    Client,
    Host,
    Service,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Certainty {
    Confirmed,
    Suspected,
}

/// A row of the table.
#[derive(Clone, Copy, Debug)]
pub struct Verdict {
    pub fault: Fault,
    pub certainty: Certainty,
    pub meaning: &'static str,
    pub remedy: &'static str,
}

macro_rules! verdict_table {
    ($($cause:ident: $fault:ident, $certainty:ident, $meaning:literal, $remedy:literal;)*) => {
        /// Why an operation failed. Its name in snake case is the `code` of a hint.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
        #[derive(Display, EnumIter, IntoStaticStr)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        pub enum Cause {
            $(#[doc = $meaning] $cause,)*
        }

        impl Cause {
            pub const fn verdict(self) -> Verdict {
                match self {
                    $(Self::$cause => Verdict {
                        fault: Fault::$fault,
                        certainty: Certainty::$certainty,
                        meaning: $meaning,
                        remedy: $remedy,
                    },)*
                }
            }
        }
    };
}

verdict_table! {
    InstanceInfoInvalid: Client, Confirmed,
        "A field of `instance_info` is missing or malformed.",
        "Correct the field and deploy again.";
    UserDataUnsupported: Client, Confirmed,
        "The machine cannot be handed a config drive: its BMC has no second virtual drive.",
        "Leave out user data, keys and networks, or build them into the image.";
    CaptureUnsupported: Client, Confirmed,
        "The machine's driver cannot read or write its disk.",
        "Use snapshots only with servers that an agent deployed, or on fake-hardware.";
    InspectionRuleFailed: Client, Confirmed,
        "An inspection rule could not be carried out.",
        "Correct the rule, and inspect again.";
    StepInvalid: Client, Confirmed,
        "A clean, deploy or service step does not exist, or its arguments are wrong.",
        "Correct the step, and ask again.";
    Unsupported: Client, Confirmed,
        "The node's driver, BMC or agent cannot do what was asked.",
        "Leave that out, or use a machine that can do it.";
    RestartNeeded: Client, Confirmed,
        "The BMC applies a boot mode or secure boot only at a start, and the machine may be in use.",
        "Reboot the machine, which applies it.";
    ImageUnknown: Client, Confirmed,
        "The catalogue has no image of that name.",
        "Register the image, or give its URL.";
    ImageUrlRefused: Client, Confirmed,
        "The image's URL, or a redirect from it, is not http(s) or is link-local. Or a project's member gave a URL that leads to loopback, or the redirects never end.",
        "Give a URL that leads to the image.";
    ImageHostUnknown: Client, Confirmed,
        "The host name in the image's URL does not exist.",
        "Correct the URL.";
    ImageNotFound: Client, Confirmed,
        "The image server has nothing at that URL.",
        "Correct the URL, or upload the image.";
    ImageForbidden: Client, Confirmed,
        "The image server refuses access to the image.",
        "Make the image readable, or renew the URL's signature.";
    ImageInvalid: Client, Confirmed,
        "What the URL serves is empty, cut short, or not an image that the node can boot.",
        "Name a bootable ISO or, for a direct deploy, a whole-disk image.";
    ImageTooLarge: Client, Confirmed,
        "The image is larger than `images.max_size`.",
        "Use a smaller image, or have the limit raised.";
    ImageExceedsDisk: Client, Confirmed,
        "The image, once unpacked, does not fit the machine's disk.",
        "Use a smaller image, or a resource class with larger disks.";
    ChecksumInvalid: Client, Confirmed,
        "The checksum is malformed, or its file is missing or does not list the image.",
        "Give the image's SHA-256 or SHA-512, or the URL of a file that lists it.";
    ChecksumMismatch: Client, Confirmed,
        "The image does not have the given checksum.",
        "Correct the checksum, or upload the image again.";
    ImageNeverBoots: Client, Confirmed,
        "The image failed alike on every machine tried, two at least, and has worked on none.",
        "Repair the image, or check that it suits the machines' boot mode.";
    BootCheckFailed: Client, Confirmed,
        "The image has booted before, and with this boot check, user data and networks it has passed on no machine.",
        "Check the boot check's address and port, the user data, the networks, and that the image answers such a check.";
    BootModeUnsupported: Client, Confirmed,
        "The machine does not offer the boot mode that was asked for.",
        "Ask for the other boot mode, or for none.";
    ResourceRefused: Client, Confirmed,
        "A stack's resource, or a group's member, cannot be made, saved or deleted as it was asked for.",
        "Correct the template, the request or what it refers to, then repeat the operation.";
    NetworkUnusable: Client, Confirmed,
        "A port that was asked for is gone or disabled, its network has no address for it, or no agent has reached the conductors from that network.",
        "Mend the port or the network, or choose another.";
    NoMatchingNode: Client, Confirmed,
        "No enrolled node could ever meet the request.",
        "Ask for less, or enrol a node that matches.";

    DriverInfoInvalid: Host, Confirmed,
        "The node's `driver_info` does not say how to reach its BMC.",
        "Correct the node's driver_info.";
    PropertiesInvalid: Host, Confirmed,
        "The node's own `root_device`, `skip_block_devices` or `capabilities` property is malformed, or its `network_data` or its ports give its agent no network.",
        "Correct the node's record.";
    MachineRejected: Host, Confirmed,
        "An inspection rule found that the machine is not as it should be.",
        "Correct the machine or the rule, and inspect again.";
    NotAsOrdered: Host, Confirmed,
        "An inspection found another machine than the one that was ordered.",
        "Correct the machine or the roster. To withdraw an order, unset the node's `ordered_` property or, for a MAC address, delete its port.";
    BurnInFailed: Host, Confirmed,
        "A CPU or the memory made an error under load.",
        "Read the BMC's event log, and replace the part.";
    HealthCritical: Host, Confirmed,
        "The BMC reports that the machine's health is critical.",
        "Read the BMC's event log, and mend the part.";
    BmcUnreachable: Host, Confirmed,
        "The BMC's address does not resolve, or it refuses or drops connections.",
        "Check the BMC's power, cable and address.";
    BmcTimeout: Host, Confirmed,
        "The BMC accepts connections and does not answer.",
        "Reset the BMC.";
    BmcTlsFailed: Host, Confirmed,
        "The BMC's certificate is not trusted, or it speaks no TLS that the conductor does.",
        "Point redfish_verify_ca at the BMC's certificate or its CA, or mend the BMC's TLS settings.";
    BmcLoginRefused: Host, Confirmed,
        "The BMC refuses the user name or password, or that user lacks the privilege.",
        "Correct the node's BMC login, or unlock the account.";
    BmcSessionsFull: Host, Confirmed,
        "The BMC has had no free session slot for the whole of `timeouts.bmc_retry`.",
        "Close the BMC's stale sessions, or set redfish_auth_type to basic.";
    BmcError: Host, Confirmed,
        "The BMC keeps answering with server errors.",
        "Reset the BMC, and read its event log.";
    BmcBadReply: Host, Confirmed,
        "What answers at the BMC's address is not usable Redfish.",
        "Check the BMC's address and firmware.";
    BmcSystemNotFound: Host, Confirmed,
        "The BMC has no such system, or has several and the node names none.",
        "Correct the node's redfish_system_id.";
    WrongMachine: Host, Confirmed,
        "The BMC's address leads to another machine than the node's, or to one that another node has.",
        "Correct the address, or delete the node that is one too many. If the board was replaced, or its identity is not its own, set check_identity=false in driver_info.";
    BmcCommandRefused: Host, Confirmed,
        "The BMC keeps rejecting a valid command.",
        "Check the BMC's licence, lockdown mode and pending jobs.";
    VirtualMediaMissing: Host, Confirmed,
        "The BMC offers no virtual CD drive.",
        "Enable or license virtual media on the BMC.";
    BootSettingIgnored: Host, Confirmed,
        "The BMC accepts a boot device or mode and does not keep it.",
        "Reset the BMC, or update its firmware.";
    BootModeMisconfigured: Host, Confirmed,
        "The node's own `capabilities` property names a boot mode that its machine does not offer.",
        "Correct the node's properties.";
    PowerOnFailed: Host, Confirmed,
        "The machine does not power on.",
        "Check its power supplies and cables.";
    PowerOffFailed: Host, Confirmed,
        "The machine does not power off.",
        "Reset the BMC, or cut the power by hand.";
    JobFailed: Host, Confirmed,
        "A BIOS, RAID or firmware job failed on the BMC, or did not end in time.",
        "Read the BMC's job queue and event log before you touch the power.";
    JobInDoubt: Host, Confirmed,
        "The BMC does not show whether a BIOS, RAID or firmware job arrived, or how it ended.",
        "Look at the BMC's jobs, let any that runs end, and ask again.";
    DiskFailed: Host, Confirmed,
        "The agent could not read, write or erase a disk, or a disk reports that it is failing.",
        "Replace the disk, or check its controller.";
    DiskProtected: Host, Confirmed,
        "A disk that was to be erased or overwritten is write-protected, or holds a volume that other machines may share.",
        "Detach or unlock the disk, or list it in the node's skip_block_devices.";
    RootDiskMissing: Host, Confirmed,
        "The agent finds no disk, or none that matches the node's root device hints.",
        "Check the machine's disks, and the node's root_device property.";
    AgentSilent: Host, Suspected,
        "The machine was told to boot an agent, and none called back.",
        "Look at the machine's serial console (`ironlease node console`), and at its way to the conductors.";
    AgentLost: Host, Suspected,
        "An agent called back, and then stopped answering or could not be reached.",
        "Look at the machine's serial console (`ironlease node console`), and at the conductors' way to it.";
    AgentStepFailed: Host, Suspected,
        "A step in the agent did not end in time, or failed without saying whose fault that was.",
        "Read the agent's log.";
    MediaRefused: Host, Suspected,
        "The BMC does not attach an image that the conductor can read.",
        "Check that the BMC can reach the image server.";
    BootSilent: Host, Suspected,
        "The machine powers on and no operating system starts.",
        "Look at the machine's serial console (`ironlease node console`).";
    HostReported: Host, Suspected,
        "A tenant or a monitor has reported the machine as bad.",
        "Resolve its ticket when it has been given back, which inspects it and burns it in.";

    AgentImageMissing: Service, Confirmed,
        "The operation needs an agent, and no image of one is named, or the one that is named cannot be fetched, or cannot start on the machine.",
        "Put the file back, or name an image that suits the machine: set agent.iso, or agent.kernel and agent.ramdisk; or the node's deploy_iso, or deploy_kernel and deploy_ramdisk.";
    AgentNeverWorks: Service, Confirmed,
        "The agent's image failed alike on every machine tried, and has worked on none.",
        "Check the agent's image, DHCP, and that machines and conductors reach each other.";
    ImageServerUnreachable: Service, Confirmed,
        "The image server refuses, drops or does not answer connections, or its name cannot be looked up.",
        "Try again when the image server is back.";
    ImageServerError: Service, Confirmed,
        "The image server keeps answering that it is failing or busy.",
        "Try again when the image server has recovered.";
    ImageServerUntrusted: Service, Confirmed,
        "The image server's certificate is not trusted.",
        "Renew the certificate, or add its CA to the conductors' trust store.";
    ImageStoreFailed: Service, Confirmed,
        "The image store cannot be reached, refuses or fails a request, or is not the cluster's. Or a conductor lacks the packages to make an ISO.",
        "Install what the message names, or check the image store's location, credentials and free space, then try again.";
    SnapshotImageMissing: Service, Confirmed,
        "The image store no longer has a snapshot's image.",
        "Put the image back from a backup, or use another snapshot.";
    SnapshotImageCorrupt: Service, Confirmed,
        "A snapshot's image is not what was captured.",
        "Put the image back from a backup, or use another snapshot.";
    NetworkServiceFailed: Service, Confirmed,
        "The network service cannot be reached, lacks a network that the operation needs, or did not connect a port.",
        "Mend what the message names, and try again.";
    NoFreeNode: Service, Confirmed,
        "Nodes that match the request exist, and none is free.",
        "Try again when one has been released or repaired.";
    ManyHostsFailing: Service, Confirmed,
        "A host failed along with others, in an incident or when automation already held as many nodes as it may.",
        "Look for a shared cause, such as the management network.";
    ConductorFailed: Service, Confirmed,
        "The conductor ran out of file descriptors, ports or memory.",
        "Raise the conductor's limits, or add a conductor.";
    Aborted: Service, Confirmed,
        "An operator stopped the operation.",
        "Start it again when you are ready.";
    InternalError: Service, Confirmed,
        "A bug in Ironlease: the operation crashed three times in a row, or made a change that is too large for the store.",
        "Report it with the conductor's log.";
}

impl Cause {
    /// Whether it could be the request's fault as well as the host's.
    pub fn is_suspected(self) -> bool {
        self.verdict().certainty == Certainty::Suspected
    }

    /// Whether no BMC was reached, for which the way to it may be to blame.
    pub fn is_out_of_reach(self) -> bool {
        matches!(self, Self::BmcUnreachable | Self::BmcTimeout | Self::BmcTlsFailed)
    }

    pub fn is_of_agents_boot(self) -> bool {
        matches!(self, Self::AgentSilent | Self::AgentLost)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        <Self as strum::IntoEnumIterator>::iter()
    }
}

/// What was seen of a failure. Decisions read `cause`; `detail` is for people.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{detail}")]
pub struct Evidence {
    pub cause: Cause,
    /// One sentence, free of secrets, that does not repeat the table's remedy.
    pub detail: String,
    /// The request's field to change, where the cause is the client's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// How long the failing party asked us to wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_after_secs: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logs: Option<Box<Logs>>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Evidence {
    const MAX_DETAIL_CHARS: usize = 600;

    /// `detail` may quote a BMC or a web server, so it is cut short and kept to one line.
    pub fn new(cause: Cause, detail: impl AsRef<str>) -> Self {
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        let detail = detail.as_ref().chars().take(Self::MAX_DETAIL_CHARS).map(printable).collect();
        Self { cause, detail, field: None, retry_after_secs: None, logs: None, unknown: Unknown::default() }
    }

    /// Adds a sentence to the detail.
    pub fn and(self, more: impl std::fmt::Display) -> Self {
        Self { detail: format!("{} {more}", self.detail), ..self }
    }

    pub fn in_field(self, field: impl Into<String>) -> Self {
        Self { field: Some(field.into()), ..self }
    }

    pub fn retry_after(self, secs: u32) -> Self {
        Self { retry_after_secs: Some(secs), ..self }
    }
}

pub fn invalid_field(field: &str, problem: &str) -> Evidence {
    Evidence::new(Cause::InstanceInfoInvalid, format!("{field} {problem}.")).in_field(field)
}
