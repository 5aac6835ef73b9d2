//! Runs OpenIPMI's `ipmi_sim`: a BMC that others wrote, to test the IPMI driver against.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use std::{fs, io};

use ironlease_drivers::ipmi::message::{Function, Message};
use ironlease_drivers::ipmi::packet;
use ironlease_sim::{PASSWORD, Sim, USERNAME};
use serde_json::{Map, Value};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

const START_TIME: Duration = Duration::from_secs(60);
const PROBE_TIME: Duration = Duration::from_millis(50);

/// A chassis that is only its files: `get power`, `set boot pxe`, and so on.
const CHASSIS: &str = r#"#!/bin/sh
cd "$(dirname "$0")" || exit 1
case $1 in
get) echo "$2:$(cat "$2" 2>/dev/null || { [ "$2" = boot ] && echo none || echo 0; })" ;;
set)
    echo "$2 $3" >>changes
    if [ "$2" = shutdown ]; then echo 0 >power; else echo "$3" >"$2"; fi ;;
esac
"#;

/// One controller with an event log and a chassis.
const CONTROLLER: &str = "mc_setbmc 0x20
mc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02
sel_enable 0x20 1000 0x0a
mc_enable 0x20
";

/// A running `ipmi_sim`. Dropping it ends the process.
pub struct OpenIpmi {
    /// On 127.0.0.1.
    pub port: u16,
    /// The machine's end of its serial port.
    pub serial: Option<TcpStream>,
    directory: PathBuf,
    process: Child,
}

impl OpenIpmi {
    /// Keeps its files in `directory`. `chassis` is a program for `ipmi_sim`'s `chassis_control`; without
    /// one, the power and the boot device are only remembered.
    pub async fn start(directory: &Path, chassis: Option<&Path>) -> io::Result<Self> {
        let remembering = directory.join("chassis");
        fs::write(&remembering, CHASSIS)?;
        fs::set_permissions(&remembering, fs::Permissions::from_mode(0o755))?;
        let probe = UdpSocket::bind("127.0.0.1:0").await?;
        let port = UdpSocket::bind("127.0.0.1:0").await?.local_addr()?.port();
        probe.connect(("127.0.0.1", port)).await?;
        let serial = TcpListener::bind("127.0.0.1:0").await?;
        let config = format!(
            "name \"bmc\"\nset_working_mc 0x20\nstartlan 1\naddr 127.0.0.1 {port}\npriv_limit admin\n\
             guid a123456789abcdefa123456789abcdef\nendlan\nchassis_control \"{}\"\n\
             sol \"tcp:{}\" 115200\nuser 2 true \"{USERNAME}\" \"{PASSWORD}\" admin 10 md5\n",
            chassis.unwrap_or(&remembering).display(),
            serial.local_addr()?
        );
        fs::write(directory.join("lan.conf"), config)?;
        fs::write(directory.join("bmc.emu"), CONTROLLER)?;
        let process = Command::new("ipmi_sim")
            .args(["-n", "-c", "lan.conf", "-f", "bmc.emu", "-s", "."])
            .current_dir(directory)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| io::Error::other(format!("ipmi_sim: {error}; scripts/with-ipmi fetches it")))?;
        let mut peer = Self { port, serial: None, directory: directory.to_owned(), process };
        timeout(START_TIME, peer.answers(&probe)).await??;
        peer.serial = Some(timeout(START_TIME, serial.accept()).await??.0);
        Ok(peer)
    }

    async fn answers(&mut self, probe: &UdpSocket) -> io::Result<()> {
        let request =
            Message { function: Function::CAPABILITIES, is_answer: false, sequence: 0, data: vec![0x8e, 4] };
        loop {
            if let Some(status) = self.process.try_wait()? {
                return Err(io::Error::other(format!("ipmi_sim ended with {status}")));
            }
            // Until it listens, either call can report the refusal of an earlier datagram.
            let _ = probe.send(&packet::sessionless(&request.write())).await;
            if let Ok(Ok(_)) = timeout(PROBE_TIME, probe.recv(&mut [0; 64])).await {
                return Ok(());
            }
            sleep(PROBE_TIME).await;
        }
    }

    pub fn driver_info(&self) -> Map<String, Value> {
        Sim::ipmi_driver_info("127.0.0.1", self.port)
    }

    /// Whether some session has the serial console, as ipmitool finds it.
    pub async fn console_is_taken(&self) -> io::Result<bool> {
        let line = format!(
            "-I lanplus -C 3 -H 127.0.0.1 -p {} -U {USERNAME} -P {PASSWORD} raw 6 0x4b 1 1",
            self.port
        );
        let output = Command::new("ipmitool").args(line.split(' ')).output().await?;
        let answer = String::from_utf8_lossy(&output.stdout);
        if !output.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&output.stderr)));
        }
        Ok(answer.split_whitespace().take(4).any(|byte| byte != "00"))
    }

    /// What the remembering chassis has been told, such as `power 1` or `boot pxe`, oldest first.
    pub fn changes(&self) -> Vec<String> {
        let changes = fs::read_to_string(self.directory.join("changes")).unwrap_or_default();
        changes.lines().map(str::to_owned).collect()
    }
}
