//! The faults that a run can have.

use ironlease_types::Cause;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Fault {
    /// SIGKILL, and a restart at once or after the lease has ended
    Kill,
    /// SIGKILL just before or after a commit or a BMC command
    KillMidStep,
    /// SIGTERM and a restart
    Term,
    /// SIGSTOP for less than the lease
    ShortPause,
    /// SIGSTOP for longer than the lease
    LongPause,
    /// SIGKILL for all conductors at once
    KillAll,
    /// SIGTERM and a restart for each conductor in turn
    RollingRestart,
    /// A conductor's connections to etcd close or go silent, in one direction or both
    CutEtcd,
    /// A conductor reaches etcd and no BMC
    CutBmcs,
    /// Every second commit of a conductor lands and gets no reply
    LostReplies,
    /// etcd's history is compacted while a conductor's watch is behind
    Compaction,
    /// Every second driver call of a conductor panics
    Panic,
    /// Every decision of a conductor about a BMC's answer panics
    DecisionPanic,
    /// A conductor's batcher, read barrier or replica panics
    TaskPanic,
    /// A conductor can write to no file: image store, data directory or log
    DiskFull,
    /// A conductor's wall clock jumps by up to a year, and later back
    ClockJump,
    /// SIGKILL for etcd's leader
    EtcdKill,
    /// SIGSTOP for etcd's leader
    EtcdPause,
    /// Two of etcd's three members are down
    EtcdQuorum,
    /// etcd has its NOSPACE alarm
    EtcdQuota,
    /// All BMCs take up to a second to answer
    SlowBmcs,
    /// A BMC hangs, drops connections or answers with errors
    HungBmc,
    /// A BMC accepts commands and does not carry them out
    LyingBmc,
}

/// The faults of one lane follow one another. Those of different lanes overlap.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    Process,
    Surroundings,
    AllProcesses,
    Cluster,
    Machine,
}

impl Fault {
    pub fn all() -> Vec<Self> {
        <Self as clap::ValueEnum>::value_variants().to_vec()
    }

    pub(super) fn lane(self) -> Lane {
        use Fault::*;
        match self {
            Kill | KillMidStep | TaskPanic | Term | ShortPause | LongPause => Lane::Process,
            KillAll | RollingRestart => Lane::AllProcesses,
            CutEtcd | CutBmcs | LostReplies | Compaction | Panic | DecisionPanic | DiskFull | ClockJump => {
                Lane::Surroundings
            }
            EtcdKill | EtcdPause | EtcdQuorum | EtcdQuota | SlowBmcs => Lane::Cluster,
            HungBmc | LyingBmc => Lane::Machine,
        }
    }

    pub(super) fn is_kill_or_pause(self) -> bool {
        matches!(self, Self::Kill | Self::KillMidStep | Self::KillAll | Self::ShortPause | Self::LongPause)
    }

    /// Whether it is a fair reason for a deploy to fail so. Nothing that befalls a process or etcd is.
    pub(super) fn may_cause(self, cause: Cause, is_of_that_machine: bool) -> bool {
        match self {
            Self::HungBmc | Self::LyingBmc => is_of_that_machine,
            Self::CutBmcs => cause == Cause::BmcUnreachable,
            Self::Panic | Self::DecisionPanic => cause == Cause::InternalError,
            Self::DiskFull => cause == Cause::ImageStoreFailed,
            _ => false,
        }
    }
}
