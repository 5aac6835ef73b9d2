//! `ironlease dnsmasq`: the configuration that leads a machine from its firmware to iPXE, and from iPXE
//! to a conductor. It names no machine, so it does not change with the fleet.

use std::io::Write;
use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use ipnet::Ipv4Net;
use ironlease_types::fabric::{ARM_IPXE, BIOS_IPXE, UEFI_IPXE};
use url::Url;

/// The size of DHCP's field for a file name, less its terminator.
const MAX_BOOT_URL_BYTES: usize = 127;

#[derive(clap::Args)]
pub struct Options {
    /// The interface on the provisioning network
    #[arg(long, value_parser = plain)]
    interface: String,
    /// Where machines reach a conductor, or a balancer in front of them, such as http://10.0.0.1:6385
    #[arg(long, value_parser = conductor_url)]
    conductor: String,
    /// The first and last address to hand out
    #[arg(long, num_args = 2, value_names = ["FIRST", "LAST"], required_unless_present = "proxy", action = clap::ArgAction::Set)]
    range: Vec<Ipv4Addr>,
    /// The gateway that machines are given; by default none
    #[arg(long)]
    router: Option<Ipv4Addr>,
    /// The name server that machines are given; by default none
    #[arg(long)]
    dns: Option<Ipv4Addr>,
    /// Leave this subnet's addresses to another DHCP server, and answer only what to boot
    #[arg(long, value_name = "SUBNET", conflicts_with_all = ["range", "router", "dns"])]
    proxy: Option<Ipv4Net>,
    /// The directory that has undionly.kpxe and snponly.efi, and snponly-arm64.efi for aarch64 machines
    #[arg(long, default_value = "/usr/lib/ipxe", value_parser = plain)]
    tftp_root: String,
}

/// Text that is one value to dnsmasq, wherever it stands.
fn plain(text: &str) -> Result<String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-/:~%@+".contains(&byte);
    ensure!(!text.is_empty() && text.bytes().all(is_plain), "use only letters, digits and ._-/:~%@+");
    Ok(text.to_owned())
}

fn conductor_url(text: &str) -> Result<String> {
    let url: Url = crate::config::parse::http_url(text)?;
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "leave the login out: DHCP tells everyone"
    );
    let url = plain(url.as_str().trim_end_matches('/'))?;
    ensure!(
        uefi_http_url(&url, ARM_IPXE).len() <= MAX_BOOT_URL_BYTES,
        "it is too long for DHCP; use a shorter one"
    );
    Ok(url)
}

fn uefi_http_url(conductor: &str, ipxe: &str) -> String {
    format!("{conductor}/boot/files/{ipxe}")
}

pub fn run(options: &Options) -> Result<()> {
    Ok(std::io::stdout().write_all(configuration(options)?.as_bytes())?)
}

fn configuration(options: &Options) -> Result<String> {
    let Options { interface, tftp_root, conductor, .. } = options;
    let script = format!("{conductor}/boot/ipxe");
    let answers = match options.proxy {
        Some(subnet) => as_proxy(subnet, &script)?,
        None => as_server(options, &script)?,
    };
    Ok(format!(
        "\
# Made by `ironlease dnsmasq`. DHCP and TFTP only: port 0 turns DNS off.
port=0
interface={interface}
except-interface=lo
bind-interfaces
enable-tftp
tftp-root={tftp_root}

# iPXE is sent to a conductor. Other firmware is sent iPXE.
dhcp-userclass=set:ipxe,iPXE
{answers}"
    ))
}

fn as_server(options: &Options, script: &str) -> Result<String> {
    ensure!(options.range.is_sorted(), "--range ends before it begins; give the lower address first");
    let range = options.range.iter().map(Ipv4Addr::to_string).collect::<Vec<_>>().join(",");
    // Without a value, the option is left out of the answer.
    let [router, dns] =
        [options.router, options.dns].map(|given| given.map(|it| format!(",{it}")).unwrap_or_default());
    let [uefi_http, arm_http] = [UEFI_IPXE, ARM_IPXE].map(|ipxe| uefi_http_url(&options.conductor, ipxe));
    Ok(format!(
        "\
dhcp-match=set:bios,option:client-arch,0
dhcp-match=set:uefi,option:client-arch,7
dhcp-match=set:uefi,option:client-arch,9
dhcp-match=set:uefi-http,option:client-arch,16
dhcp-match=set:arm,option:client-arch,11
dhcp-match=set:arm-http,option:client-arch,19
dhcp-boot=tag:ipxe,{script}
dhcp-boot=tag:!ipxe,tag:bios,{BIOS_IPXE}
dhcp-boot=tag:!ipxe,tag:uefi,{UEFI_IPXE}
dhcp-boot=tag:!ipxe,tag:uefi-http,{uefi_http}
dhcp-option-force=tag:!ipxe,tag:uefi-http,option:vendor-class,HTTPClient
dhcp-boot=tag:!ipxe,tag:arm,{ARM_IPXE}
dhcp-boot=tag:!ipxe,tag:arm-http,{arm_http}
dhcp-option-force=tag:!ipxe,tag:arm-http,option:vendor-class,HTTPClient

dhcp-range={range},1h
dhcp-option=option:router{router}
dhcp-option=option:dns-server{dns}
# Firmware, iPXE and the agent each name themselves differently, and would each take an address.
dhcp-ignore-clid
"
    ))
}

fn as_proxy(subnet: Ipv4Net, script: &str) -> Result<String> {
    ensure!(
        script.contains('.'),
        "as a proxy, dnsmasq adds .0 to a URL that has no dot; give --conductor an address or a full host name"
    );
    let mut text = format!("dhcp-range={},proxy,{}\n", subnet.network(), subnet.netmask());
    for (firmware, ipxe) in
        [("x86PC", BIOS_IPXE), ("X86-64_EFI", UEFI_IPXE), ("BC_EFI", UEFI_IPXE), ("ARM64_EFI", ARM_IPXE)]
    {
        text += &format!("pxe-service=tag:ipxe,{firmware},Ironlease,{script}\n");
        text += &format!("pxe-service=tag:!ipxe,{firmware},Ironlease,{ipxe}\n");
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        options: Options,
    }

    #[test]
    fn aarch64_firmware_is_sent_its_own_ipxe() {
        for (addresses, lines) in [
            (
                "--range 10.0.0.1 10.0.0.9",
                &[
                    "dhcp-match=set:arm,option:client-arch,11",
                    "dhcp-boot=tag:!ipxe,tag:arm,snponly-arm64.efi",
                    "dhcp-match=set:arm-http,option:client-arch,19",
                    "dhcp-boot=tag:!ipxe,tag:arm-http,http://h.example/boot/files/snponly-arm64.efi",
                ][..],
            ),
            ("--proxy=10.0.0.0/24", &["pxe-service=tag:!ipxe,ARM64_EFI,Ironlease,snponly-arm64.efi"]),
        ] {
            let line = format!("dnsmasq --interface=e --conductor=http://h.example {addresses}");
            let text = configuration(&Line::parse_from(line.split(' ')).options).unwrap();
            assert!(lines.iter().all(|wanted| text.lines().any(|line| line == *wanted)), "{text}");
        }
    }

    #[test]
    fn what_dnsmasq_would_misread_is_refused() {
        let long = format!("--interface=e --conductor=http://h/{} --proxy=10.0.0.0/24", "a".repeat(100));
        for (line, complaint) in [
            ("--interface=e\nport=53 --conductor=http://h.example --proxy=10.0.0.0/24", "only letters"),
            ("--interface=e --conductor=http://h.example/a,b --proxy=10.0.0.0/24", "only letters"),
            ("--interface=e --conductor=http://me:pw@h.example --proxy=10.0.0.0/24", "login"),
            ("--interface=e --conductor=http://h --proxy=10.0.0.0/24", "no dot"),
            ("--interface=e --conductor=http://h --range 10.0.0.9 10.0.0.1", "lower address first"),
            ("--interface=e --conductor=http://h", "--range"),
            (&long, "too long"),
        ] {
            let parsed = Line::try_parse_from(["dnsmasq"].into_iter().chain(line.split(' ')));
            let error = parsed
                .map_err(anyhow::Error::from)
                .and_then(|line| configuration(&line.options))
                .unwrap_err();
            assert!(error.to_string().contains(complaint), "{line}: {error}");
        }
    }
}
