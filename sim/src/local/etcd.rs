//! A throwaway etcd on free loopback ports, whose members can be killed, frozen and restarted.

use std::io;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::etcd_member::Member;
use super::find_program;

const MAX_MEMBERS: usize = 9;
const SNAPSHOT: &str = "snapshot.db";

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Flags that are added to every member's command line.
    pub flags: Vec<String>,
    /// Serves clients over `https`.
    pub tls: Option<Tls>,
}

#[derive(Clone, Debug)]
pub struct Tls {
    /// The server's certificate, which must be valid for 127.0.0.1.
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    /// If set, clients must present a certificate signed by this CA.
    pub client_ca_file: Option<PathBuf>,
}

/// A running etcd. Dropping it kills the members and deletes their data.
pub struct LocalEtcd {
    // Declared first, so that the processes end before their directory goes.
    members: Vec<Member>,
    directory: TempDir,
}

impl LocalEtcd {
    pub fn program() -> io::Result<PathBuf> {
        find_program("etcd", "ETCD_BINARY", "scripts/with-etcd")
    }

    /// Returns once every member serves and knows the leader.
    pub async fn start(members: usize) -> io::Result<Self> {
        Self::start_with(members, Options::default()).await
    }

    pub async fn start_with(members: usize, options: Options) -> io::Result<Self> {
        if !(1..=MAX_MEMBERS).contains(&members) {
            return Err(io::Error::other(format!(
                "a local etcd has 1 to {MAX_MEMBERS} members, not {members}"
            )));
        }
        let binary = Self::program()?;
        let directory = tempfile::Builder::new().prefix("ironlease-etcd-").tempdir()?;
        let members = (0..members).map(|index| Member::new(index, &binary, directory.path(), &options));
        let mut etcd = Self { members: members.collect::<io::Result<_>>()?, directory };

        let peers = etcd.peers();
        for member in &mut etcd.members {
            member.join(&peers);
            member.spawn()?;
        }
        for member in &mut etcd.members {
            member.until_healthy().await?;
        }
        Ok(etcd)
    }

    /// The members' client URLs, in the order by which the other methods number them.
    pub fn endpoints(&self) -> Vec<String> {
        self.members.iter().map(Member::client_url).collect()
    }

    /// The process ids of the members that are running.
    pub fn pids(&self) -> Vec<u32> {
        self.members.iter().filter_map(Member::pid).collect()
    }

    /// Ends a member with SIGKILL.
    pub fn kill(&mut self, index: usize) -> io::Result<()> {
        self.member(index)?.kill()
    }

    /// Kills the member if it runs, and starts it with the same ports and data. Waits until it serves,
    /// unless too few members are running for that.
    pub async fn restart(&mut self, index: usize) -> io::Result<()> {
        self.kill(index)?;
        self.member(index)?.spawn()?;
        let running = self.members.iter().filter(|member| member.is_running()).count();
        if running > self.members.len() / 2 {
            self.member(index)?.until_healthy().await?;
        }
        Ok(())
    }

    /// Freezes a member with SIGSTOP. Its connections stay open, and go silent.
    pub fn pause(&mut self, index: usize) -> io::Result<()> {
        self.member(index)?.signal(Signal::SIGSTOP)
    }

    pub fn resume(&mut self, index: usize) -> io::Result<()> {
        self.member(index)?.signal(Signal::SIGCONT)
    }

    /// Runs the `etcdctl` on `PATH` against it, and returns what that printed.
    pub async fn etcdctl(&self, arguments: &[&str]) -> io::Result<String> {
        let mut command = tokio::process::Command::new("etcdctl");
        command.current_dir(&self.directory).arg("--endpoints").arg(self.endpoints().join(","));
        let output = command.args(arguments).output().await.map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("cannot run etcdctl: {error}; put scripts/with-etcdctl first"),
            )
        })?;
        if !output.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).into_owned()));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// Saves a snapshot of an etcd that has one member.
    pub async fn save_snapshot(&self) -> io::Result<()> {
        self.etcdctl(&["snapshot", "save", SNAPSHOT]).await.map(drop)
    }

    /// Puts the saved snapshot in place of its one member's data. The cluster keeps its id.
    pub async fn restore_snapshot(&mut self) -> io::Result<()> {
        self.kill(0)?;
        let (peer, token) = (self.peers(), self.directory.path().display().to_string());
        let (name, url) = peer.split_once('=').unwrap_or_default();
        std::fs::remove_dir_all(self.directory.path().join(name))?;
        #[rustfmt::skip]
        let arguments = [
            "snapshot", "restore", SNAPSHOT, "--name", name, "--data-dir", name, "--initial-cluster", &peer,
            "--initial-advertise-peer-urls", url, "--initial-cluster-token", &token,
        ];
        self.etcdctl(&arguments).await?;
        self.restart(0).await
    }

    fn peers(&self) -> String {
        self.members.iter().map(Member::as_peer).collect::<Vec<_>>().join(",")
    }

    fn member(&mut self, index: usize) -> io::Result<&mut Member> {
        self.members.get_mut(index).ok_or_else(|| io::Error::other(format!("etcd has no member {index}")))
    }
}
