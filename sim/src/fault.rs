//! What can be wrong with a machine, or odd about it.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumIter, EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum MachineFault {
    // Failures, which a driver must report with the right cause.
    /// Closes every connection unanswered.
    Dead,
    /// Never answers.
    Hung,
    /// Refuses every login, and ends its sessions.
    RefusesLogin,
    /// Has no free session slot, and ends its sessions.
    SessionsFull,
    /// Answers 500 to everything.
    ServerErrors,
    /// Answers with a web page.
    Garbage,
    /// Has no system.
    SystemMissing,
    /// Is locked down, and answers 403 to every command.
    RejectsCommands,
    /// Has no virtual drives.
    NoVirtualMedia,
    /// Accepts a boot device or mode and does not keep it.
    IgnoresBootSettings,
    /// Accepts a power-on and stays off.
    WillNotPowerOn,
    /// Accepts a power-off and stays on.
    WillNotPowerOff,
    /// Answers 400 to every image.
    RefusesMedia,
    /// Powers on and starts no operating system.
    SilentBoot,
    /// Powers on and stays in its firmware's set-up screen.
    StaysInSetup,
    /// Accepts a power-on and stays off, until the BMC is reset.
    Wedged,
    /// Offers no legacy boot mode.
    UefiOnly,
    /// Has no virtual USB drive, so it takes no config drive.
    NoUsbDrive,
    /// Fails its agent's reads of its disk.
    DiskReadFails,
    /// Has a disk that reports that it is failing.
    DiskWornOut,
    /// Has lost one of its two memory modules.
    HalfMemory,
    /// Counts ECC errors while its agent runs.
    MemoryErrors,
    /// Shows that its health is critical, and works as before.
    HealthCritical,

    // Stalls, which hold a machine at one step until they are cleared.
    /// Stays in `PoweringOn`.
    StallsPowerOn,
    /// Stays on with no operating system.
    StallsBoot,
    /// Neither attaches an image nor answers the request for it.
    StallsMedia,
    /// Keeps its agent waiting for its disk.
    StallsDiskRead,

    // Quirks of real BMCs, which a driver must survive.
    /// Has room for one session.
    OneSessionSlot,
    /// Forgets a session after eight requests.
    ForgetsSessions,
    /// Takes only basic authentication.
    NoSessionService,
    /// Cuts the connection of every third request other than a login, after acting on it.
    CutsConnections,
    /// Wants its weak ETag back as it was sent.
    RequiresEtag,
    /// Sends a weak ETag and wants it back without `W/`.
    RequiresStrongEtag,
    /// Sends an ETag and refuses every `If-Match`.
    RefusesEtag,
    /// Sends an empty ETag and refuses every `If-Match`.
    EmptyEtag,
    /// Answers 409 to a power-on for 10 s after a power-off.
    BusyAfterPowerOff,
    /// Reaches the power state at once, and answers 409 because it is in that state.
    RefusesReachedPower,
    /// Answers 500 for 25 s from the next request.
    Reloads,
    /// Takes 70 s over the next request.
    HoldsNextRequest,
    /// Takes boot settings only in its settings object, and applies them at power-on.
    BootInSettings,
    /// Advertises a settings object that has no boot fields.
    EmptySettings,
    /// Falls back to `Once` when it gets a boot target alone.
    ResetsToOnce,
    /// Has no `BootSourceOverrideMode`.
    NoBootMode,
    /// Flips the boot mode when it gets a boot target.
    FlipsBootMode,
    /// Calls its virtual drive's boot target `UsbCd`.
    UsbCd,
    /// Refuses an image without `TransferProtocolType`.
    NeedsTransferProtocol,
    /// Refuses an image with `Inserted` or `WriteProtected`.
    RefusesOptionalMediaFields,
    /// Lists its virtual drives under the system, not the manager.
    MediaUnderSystem,
    /// Has no media actions, and takes PATCH.
    MediaByPatch,
    /// Refuses an eject of an empty drive, or without a JSON body.
    StrictEject,
    /// Has no system `Actions`, sends nulls, and shapes its errors wrongly.
    BendsSchema,

    // Quirks of certain makers' BMCs.
    /// Takes a boot device only for one boot, and says so.
    OnceOnly,
    /// Takes a boot device only for one boot, and does not say so.
    RefusesContinuous,
    /// Refuses a `BootSourceOverrideEnabled` that it has already.
    RefusesUnchangedBoot,
    /// Takes the boot device, its span and the boot mode only together.
    NeedsAllBootFields,
    /// Refuses boot settings for 10 s after a power-on.
    BusyInSelfTest,
    /// Has no boot target for its disk.
    NoDiskTarget,
    /// Applies a boot mode or secure boot only at the next start, and takes no other until then.
    StagesSettings,
    /// Is a Dell whose `Cd` is the physical drive. An imported profile boots the virtual one.
    PhysicalCd,
    /// Is a Lenovo that starts no system if it is told its disk under UEFI, straight after a boot from the network.
    RevertsUefiEntries,
    /// Lists first a CD drive that answers 405 to every image.
    ConsoleDriveFirst,
    /// Refuses an image without `UserName`.
    NeedsMediaLogin,
    /// Says only in an ActionInfo that its shutdown is `Off`, and that an update needs `TransferProtocol`.
    DescribesActions,
    /// Names a new volume by `DisplayName`, and refuses `Name`.
    VolumesTakeDisplayName,
    /// Lists its link to the BMC as a network interface, with the address that every machine has.
    SharedBmcLink,
    /// Lists a GPU baseboard as a second system.
    HasBaseboard,
    /// Has two managers, and links its own as `Managers`.
    LinksManagers,
    /// Shows 0 GiB of memory.
    UnknownMemory,
    /// Has two GPUs, which its agent finds and its BMC does not list.
    UnlistedGpus,

    // What affects only BIOS, RAID and firmware jobs.
    /// Keeps a job running.
    StallsJobs,
    /// Neither acts on the request for a job nor answers it.
    StallsJobRequest,
    /// Takes a job, and does not answer the request for it.
    StallsJobAnswer,
    /// Takes a job, and answers 504 to the request for it.
    JobGatewayTimeout,
    /// Shows nothing of a job for 3 s after taking it.
    ListsJobsLate,
    /// Forgets each job, undone, when it should have ended.
    DropsJobs,
    /// Forgets each task as soon as its job is done.
    DropsEndedTasks,
    /// Forgets every job and task, as in a restart.
    ForgetsJobs,
    /// Ends every job with an exception.
    FailsJobs,
    /// Has no list of its tasks.
    NoTaskList,
    /// Runs RAID and firmware jobs only at the machine's next start.
    JobsAtReset,

    // Quirks that only IPMI shows.
    /// Answers cipher suite 17 with "no matching cipher suite".
    IpmiRefusesSuite,
    /// Answers cipher suite 17 with "invalid role".
    IpmiInvalidRole,
    /// Does not answer cipher suite 17.
    IpmiIgnoresSuite,
    /// Gives each of the four "busy" codes in turn, and starts again if it is asked within 3 s.
    IpmiBusy,
    /// Loses its answer to every third request in a session, after acting on it.
    IpmiLosesAnswers,
    /// Shows the boot device without the boot mode or any other flag.
    IpmiHidesBootFlags,
    /// While it has no boot device, shows the legacy flags that some tool once set.
    IpmiStaleBootFlags,
    /// Keeps a boot device for one boot, even one that is to stay.
    IpmiForgetsBootDevice,
}
