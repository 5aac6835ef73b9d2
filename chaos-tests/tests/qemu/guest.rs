//! A QEMU machine under software emulation. It is a process while its power is on.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

use crate::lab::{from_script, until};
use crate::network::TAP;

pub const MAC: &str = "52:54:00:1e:a5:e1";
pub const MEMORY_MB: u64 = 768;

#[derive(Clone, Copy, PartialEq)]
pub enum Firmware {
    Bios,
    Uefi,
    /// With its PXE client turned off.
    UefiHttp,
    /// With Secure Boot on, and Microsoft's keys.
    SecureUefi,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Device {
    Disk,
    Cd,
    Network,
}

pub struct Guest {
    pub firmware: Firmware,
    /// Of its disk, from the next start.
    pub sector_bytes: AtomicU32,
    files: TempDir,
    process: Mutex<Option<Child>>,
}

impl Guest {
    pub fn new(firmware: Firmware, disk_bytes: u64) -> Result<Self> {
        let guest =
            Self { firmware, sector_bytes: 512.into(), files: TempDir::new()?, process: Mutex::default() };
        File::create(guest.path("disk"))?.set_len(disk_bytes)?;
        let kind = if firmware == Firmware::SecureUefi { ".ms" } else { "" };
        for (part, name) in [("CODE", "code"), ("VARS", "variables")] {
            std::fs::copy(
                from_script("OVMF_DIR")?.join(format!("OVMF_{part}_4M{kind}.fd")),
                guest.path(name),
            )?;
        }
        Ok(guest)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.files.path().join(name)
    }

    pub async fn is_on(&self) -> bool {
        self.process.lock().await.as_mut().is_some_and(|process| matches!(process.try_wait(), Ok(None)))
    }

    pub async fn power_off(&self) -> Result<()> {
        if let Some(mut process) = self.process.lock().await.take() {
            process.kill().await?;
        }
        Ok(())
    }

    /// The disk comes after `first` in the boot order.
    pub async fn power_on(&self, first: Device) -> Result<()> {
        if self.is_on().await {
            return Ok(());
        }
        let order = |device| if device == first { ",bootindex=0" } else { "" };
        let sector = self.sector_bytes.load(Ordering::SeqCst);
        let mut line = format!(
            "-accel tcg -machine q35 -cpu max -m {MEMORY_MB} -nodefaults -display none \
             -chardev socket,id=console,path=serial,server=on,wait=off,logfile=console,logappend=on \
             -serial chardev:console -device virtio-rng-pci \
             -drive if=none,id=disk,file=disk,format=raw,cache=unsafe \
             -device virtio-blk-pci,drive=disk,bootindex=1,logical_block_size={sector},physical_block_size={sector} \
             -netdev tap,id=net,ifname={TAP},script=no,downscript=no \
             -device virtio-net-pci,netdev=net,mac={MAC}{}",
            order(Device::Network)
        );
        if self.firmware != Firmware::Bios {
            // QEMU's own option ROM is iPXE, which would leave dnsmasq no firmware to hand iPXE to.
            line += ",romfile= -drive if=pflash,format=raw,readonly=on,file=code -drive if=pflash,format=raw,file=variables";
        }
        if self.firmware == Firmware::SecureUefi {
            line += " -machine smm=on -global driver=cfi.pflash01,property=secure,value=on";
        }
        if self.firmware == Firmware::UefiHttp {
            line += " -fw_cfg name=opt/org.tianocore/IPv4PXESupport,string=n \
                     -fw_cfg name=opt/org.tianocore/IPv6PXESupport,string=n";
        }
        if self.path("cd").exists() {
            line += &format!(
                " -drive if=none,id=cd,file=cd,media=cdrom -device ide-cd,drive=cd{}",
                order(Device::Cd)
            );
        }
        if self.path("nvme").exists() {
            line += " -drive if=none,id=nvme,file=nvme,format=raw -device nvme,drive=nvme,serial=worn,smart_critical_warning=4 \
                     -drive if=none,id=ata,file=ata,format=raw -device ide-hd,drive=ata,bus=ide.3";
        }
        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.args(line.split(' ')).current_dir(self.files.path()).stdin(Stdio::null()).kill_on_drop(true);
        *self.process.lock().await = Some(qemu.spawn().context("cannot start QEMU")?);
        Ok(())
    }

    /// All that its serial console has shown, in every boot.
    pub fn console(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path("console")).unwrap_or_default()).into_owned()
    }

    pub async fn shows(&self, text: &str, times: usize) -> Result<()> {
        let is_shown = async || Ok((self.console().matches(text).count() >= times).then_some(()));
        until(&format!("the console to show {text:?} {times} times"), is_shown).await
    }

    /// Types a command into the tiny image's shell, and gives its output.
    pub async fn run(&self, command: &str) -> Result<String> {
        let before = self.console().len();
        let mut serial = UnixStream::connect(self.path("serial")).await?;
        // The quotes keep the echo of the typing from looking like the output.
        serial.write_all(format!("echo '['\"[$({command})]\"']'\n").as_bytes()).await?;
        let output =
            || Some(self.console().get(before..)?.split_once("[[")?.1.split_once("]]")?.0.to_owned());
        until(&format!("the output of {command}"), async || Ok(output())).await
    }

    pub fn write_disk(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        Ok(File::options().write(true).open(self.path("disk"))?.write_all_at(bytes, offset)?)
    }

    pub async fn disk_holds(&self, text: &str) -> Result<bool> {
        let found = Command::new("grep").args(["-qaF", text]).arg(self.path("disk")).status().await?;
        ensure!(matches!(found.code(), Some(0 | 1)), "grep ended with {found}");
        Ok(found.success())
    }
}
