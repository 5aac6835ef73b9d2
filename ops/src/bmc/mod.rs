//! `ironlease bmc check`: what will work on a BMC, found by the drivers themselves and with no conductor.

mod capture;
mod reads;
mod trial;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use ironlease_drivers::{Bmc, DriverError, Drivers, Hardware, HttpTransport, IPMI, REDFISH, Terms};
use ironlease_types::hardware::{Action, BootMode, Observation};
use ironlease_types::{Cause, Evidence, Guarded, ImageUrl};
use serde_json::{Map, Value, json};

use self::capture::Recorder;
use crate::config::parse;
use crate::findings::{Finding, Findings};
use crate::text_file;

const PASSWORD_VARIABLE: &str = "IRONLEASE_BMC_PASSWORD";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say what will work on a BMC, what will not, and why. It only reads, unless --try-boot is given
    Check(Options),
}

#[derive(clap::Args)]
pub struct Options {
    /// A Redfish BMC's host name or URL, or ipmi://HOST[:PORT]
    address: String,
    /// The BMC's account. Its password is read from --password-file, or else from IRONLEASE_BMC_PASSWORD
    #[arg(long, short)]
    username: Option<String>,
    /// A file whose first line is the password
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Accept any certificate, as redfish_verify_ca=false does
    #[arg(long)]
    insecure: bool,
    /// Another key of a node's driver_info, such as redfish_system_id=1 or redfish_verify_ca=/etc/bmc.pem
    #[arg(long, value_name = "KEY=VALUE")]
    driver_info: Vec<String>,
    /// Also start the machine, which must be off, and power it off again: from this ISO, or else into its set-up screen
    #[arg(long, value_name = "ISO_URL")]
    try_boot: Option<Option<String>>,
    /// uefi or bios: the machine's boot mode, which --try-boot must be told over IPMI
    #[arg(long, value_name = "MODE", requires = "try_boot", value_parser = boot_mode)]
    boot_mode: Option<BootMode>,
    /// Save what a Redfish BMC answered into this new directory, without secrets, for `ironlease sim --capture`
    #[arg(long, value_name = "DIRECTORY")]
    capture: Option<PathBuf>,
    /// How long the BMC may take over one request
    #[arg(long, default_value = "20s", value_parser = timeout)]
    timeout: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn timeout(text: &str) -> Result<Duration> {
    parse::duration(Duration::from_millis(10))(text)
}

fn boot_mode(text: &str) -> Result<BootMode> {
    parse::word("uefi or bios")(text)
}

impl Options {
    fn password(&self) -> Result<Option<String>> {
        let password = match &self.password_file {
            Some(path) => {
                Some(text_file::read(path, text_file::MAX_BYTES)?.lines().next().unwrap_or_default().into())
            }
            None => std::env::var(PASSWORD_VARIABLE).ok().filter(|_| self.username.is_some()),
        };
        ensure!(
            password.is_some() || self.username.is_none(),
            "the account needs its password: give --password-file, or set {PASSWORD_VARIABLE}"
        );
        Ok(password)
    }

    fn bmc(&self, password: Option<&str>) -> Result<Bmc> {
        let (driver, mut info) = if self.address.to_ascii_lowercase().starts_with("ipmi://") {
            let url = url::Url::parse(&self.address)
                .context("write the address as ipmi://HOST or ipmi://HOST:PORT")?;
            ensure!(
                url.username().is_empty(),
                "the address has a login; give --username and the password apart"
            );
            (IPMI, json!({"ipmi_address": url.host_str(), "ipmi_port": url.port()}))
        } else {
            (REDFISH, json!({"redfish_address": self.address, "redfish_verify_ca": !self.insecure}))
        };
        info[format!("{driver}_username")] = json!(self.username);
        info[format!("{driver}_password")] = json!(password);
        for pair in &self.driver_info {
            let (key, value) = pair.split_once('=').context("write --driver-info as KEY=VALUE")?;
            let keys =
                || driver.properties.iter().map(|(key, _)| *key).filter(|key| !key.ends_with("_password"));
            ensure!(
                keys().any(|known| known == key),
                "--driver-info takes {}",
                Vec::from_iter(keys()).join(", ")
            );
            info[key] = value.into();
        }
        let info: Map<String, Value> = serde_json::from_value(info)?;
        (driver.validate)(&info)?;
        Ok(Bmc { driver, driver_info: Guarded::new("driver_info", info)?, machine: None, before_start: None })
    }
}

/// One machine, and the drivers that reach it.
struct Target {
    drivers: Drivers,
    bmc: Bmc,
    terms: Terms,
}

impl Target {
    async fn perform(&self, action: &Action, terms: &Terms) -> Result<Observation, Evidence> {
        self.drivers.perform(&self.bmc, action, terms).await.map_err(|error| match error {
            DriverError::Failed(evidence) => evidence,
            DriverError::NoPermit(_) => {
                Evidence::new(Cause::InternalError, "A read asked to send a command.")
            }
        })
    }

    /// It has no permit, so no command can be sent.
    async fn read(&self, action: Action) -> Result<Observation, Evidence> {
        self.perform(&action, &self.terms).await
    }
}

fn failed(check: &'static str, evidence: &Evidence) -> Finding {
    Finding::new(check, evidence).fail(match evidence.cause {
        Cause::BmcLoginRefused => "Check --username and the password, and that the account is not locked.",
        Cause::BmcSystemNotFound => "Name the system with --driver-info redfish_system_id=PATH.",
        Cause::BmcTlsFailed => {
            "For a certificate, give --driver-info redfish_verify_ca=FILE or --insecure. With no TLS, write http:// before the address."
        }
        cause => cause.verdict().remedy,
    })
}

pub async fn run(Command::Check(options): Command) -> Result<()> {
    let password = options.password()?;
    let bmc = options.bmc(password.as_deref())?;
    let parse_iso =
        |url: &String| url.parse::<ImageUrl>().map_err(|why| anyhow!("the URL of --try-boot {why}"));
    let iso = options.try_boot.as_ref().and_then(Option::as_ref).map(parse_iso).transpose()?;
    if let Some(directory) = &options.capture {
        ensure!(bmc.driver == REDFISH, "only a Redfish BMC can be captured; leave --capture out");
        capture::require_empty(directory)?;
    }
    let recorder = Arc::new(Recorder::new(HttpTransport::default()));
    let drivers = Drivers::new(recorder.clone(), &prometheus::Registry::new());
    let target = Target {
        drivers,
        bmc,
        terms: Terms { retry_for: reads::RETRY_TIME, ..Terms::one_read(options.timeout) },
    };
    let mut findings = Findings::new(options.json);
    let checked = async {
        let is_reached = reads::check(&target, &mut findings).await?;
        if let Some(directory) = options.capture.as_ref().filter(|_| !recorder.is_empty()) {
            let count = recorder.save(directory, password.as_deref())?;
            findings
                .add(Finding::new("capture", format!("{count} resources are in {}", directory.display())))?;
        }
        if options.try_boot.is_some() && is_reached {
            trial::boot(&target, iso, options.boot_mode, &mut findings).await?;
        }
        findings.finish()
    };
    let checked = checked.await;
    target.drivers.close().await;
    checked
}
