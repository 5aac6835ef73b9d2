//! One etcd process.

use std::fs::File;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, io};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use super::{Options, Port, failure};

const START_TIMEOUT: Duration = Duration::from_secs(60);
const HEALTH_TIMEOUT: Duration = Duration::from_secs(1);
const HEALTH_INTERVAL: Duration = Duration::from_millis(20);
const MAX_HEALTH_BYTES: u64 = 4096;

pub struct Member {
    name: String,
    command: Command,
    log: PathBuf,
    client_scheme: &'static str,
    client_port: Port,
    peer_port: Port,
    /// Answers `/health` without TLS or a login, whatever the clients need.
    health_port: Port,
    process: Option<Child>,
    paused: bool,
}

impl Member {
    pub fn new(index: usize, binary: &Path, directory: &Path, options: &Options) -> io::Result<Self> {
        let name = format!("member-{index}");
        let mut member = Self {
            command: Command::new(binary),
            log: directory.join(format!("{name}.log")),
            client_scheme: if options.tls.is_some() { "https" } else { "http" },
            client_port: Port::claim()?,
            peer_port: Port::claim()?,
            health_port: Port::claim()?,
            process: None,
            paused: false,
            name,
        };
        let (client_url, peer_url) = (member.client_url(), url("http", &member.peer_port));
        let command = &mut member.command;
        command
            .args(["--name", &member.name, "--data-dir"])
            .arg(directory.join(&member.name))
            .args(["--listen-client-urls", &client_url, "--advertise-client-urls", &client_url])
            .args(["--listen-peer-urls", &peer_url, "--initial-advertise-peer-urls", &peer_url])
            .args(["--listen-metrics-urls", &url("http", &member.health_port)])
            .arg("--initial-cluster-token")
            .arg(directory);
        if let Some(tls) = &options.tls {
            command.arg("--cert-file").arg(&tls.cert_file).arg("--key-file").arg(&tls.key_file);
            if let Some(ca_file) = &tls.client_ca_file {
                command.args(["--client-cert-auth", "--trusted-ca-file"]).arg(ca_file);
            }
        }
        command.args(&options.flags).stdin(Stdio::null());
        // etcd takes every ETCD_* variable for a flag. Version 3.4 needs this one to start on Arm.
        for (variable, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"ETCD_"))
        {
            command.env_remove(variable);
        }
        if cfg!(target_arch = "aarch64") {
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
        Ok(member)
    }

    pub fn client_url(&self) -> String {
        url(self.client_scheme, &self.client_port)
    }

    pub fn as_peer(&self) -> String {
        format!("{}={}", self.name, url("http", &self.peer_port))
    }

    pub fn join(&mut self, peers: &str) {
        self.command.args(["--initial-cluster", peers]);
    }

    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(Child::id)
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some() && !self.paused
    }

    pub fn spawn(&mut self) -> io::Result<()> {
        let log = File::options().create(true).append(true).open(&self.log)?;
        let process = self.command.stdout(log.try_clone()?).stderr(log).spawn().map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("cannot run {}: {error}", self.command.get_program().display()),
            )
        })?;
        self.process = Some(process);
        self.paused = false;
        Ok(())
    }

    pub fn kill(&mut self) -> io::Result<()> {
        if let Some(mut process) = self.process.take() {
            process.kill()?;
            process.wait()?;
        }
        Ok(())
    }

    pub fn signal(&mut self, signal: Signal) -> io::Result<()> {
        let Some(process) = &self.process else { return Err(self.failure("is not running")) };
        let pid = Pid::from_raw(process.id().cast_signed());
        kill(pid, signal)?;
        // On a busy machine its other threads go on answering for a while after the signal.
        if signal == Signal::SIGSTOP && !self.paused {
            waitpid(pid, Some(WaitPidFlag::WUNTRACED))?;
        }
        self.paused = signal == Signal::SIGSTOP;
        Ok(())
    }

    pub async fn until_healthy(&mut self) -> io::Result<()> {
        let deadline = Instant::now() + START_TIMEOUT;
        while !matches!(timeout(HEALTH_TIMEOUT, self.is_healthy()).await, Ok(Ok(true))) {
            if let Some(status) = self.process.as_mut().map(Child::try_wait).transpose()?.flatten() {
                self.process = None;
                return Err(self.failure(&format!("stopped ({status})")));
            }
            if Instant::now() >= deadline {
                return Err(self.failure(&format!("did not serve within {START_TIMEOUT:?}")));
            }
            sleep(HEALTH_INTERVAL).await;
        }
        Ok(())
    }

    async fn is_healthy(&self) -> io::Result<bool> {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.health_port.number)).await?;
        stream.write_all(b"GET /health HTTP/1.0\r\n\r\n").await?;
        let mut reply = String::new();
        stream.take(MAX_HEALTH_BYTES).read_to_string(&mut reply).await?;
        Ok(reply.split(' ').nth(1) == Some("200"))
    }

    fn failure(&self, what: &str) -> io::Error {
        failure(&format!("etcd's {} {what}", self.name), &self.log)
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}

fn url(scheme: &str, port: &Port) -> String {
    format!("{scheme}://127.0.0.1:{}", port.number)
}
