//! iPXE's scripts. Their URLs are relative, so they lead back to the conductor that was reached.

use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use ironlease_model::BootFiles;

use super::macs;
use super::offers::bad_parameters;
use crate::call::Call;
use crate::error::Answer;

/// Asks for the booting interface until a conductor answers, and then for each of the others. A script
/// that returns had nothing to boot. Only a failing exit sends UEFI firmware on to its next device.
/// `ip` lets the conductor see whether it is reached directly, and `arch` which agent the machine can run.
const ENTRY: &str = "\
#!ipxe
set tries:int32 0
:again
chain --autofree macs/${netX/mac:hexhyp}/ipxe?ip=${netX/ip}&arch=${buildarch} && goto others ||
inc tries
iseq ${tries} 10 && exit 1 ||
sleep 5
goto again
:others
set nic:int32 0
:next
isset ${net${nic}/mac} || exit 1
chain --autofree macs/${net${nic}/mac:hexhyp}/ipxe?ip=${netX/ip}&arch=${buildarch} ||
inc nic
goto next
";

const NOTHING_TO_BOOT: &str = "#!ipxe\necho Ironlease has nothing for this interface to boot.\n";

pub async fn entry(_: Call) -> Answer {
    Ok(script(ENTRY.to_owned()))
}

pub async fn for_machine(call: Call) -> Answer {
    Ok(script(match macs::admit(&call).await? {
        None => NOTHING_TO_BOOT.to_owned(),
        Some((_, offer, key)) => match offer.files {
            BootFiles::Iso(_) => format!("#!ipxe\nsanboot --no-describe boot.iso?key={}\n", key.expose()),
            BootFiles::Kernel { .. } => {
                boot_kernel(&offer.parameters, key.expose()).map_err(bad_parameters)?
            }
        },
    }))
}

fn script(text: String) -> Response {
    ([(CONTENT_TYPE, "text/plain"), (CACHE_CONTROL, "no-store")], text).into_response()
}

/// iPXE has no quoting that all of its releases know, so what it would read as syntax is refused.
fn boot_kernel(parameters: &str, key: &str) -> Result<String, &'static str> {
    if !parameters.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
        return Err("they hold a character that is not printable ASCII");
    }
    let is_syntax = |word: &str| {
        matches!(word, "||" | "&&" | ";")
            || word.starts_with('#')
            || word.contains("${")
            || word.contains('\\')
    };
    if parameters.split(' ').any(is_syntax) {
        return Err("iPXE would take part of them for its own syntax (||, &&, ;, #, ${ or a backslash)");
    }
    // Under UEFI the kernel loads its ramdisk itself, by this name. iPXE leaves the query out of a name.
    Ok(format!(
        "#!ipxe\nkernel kernel?key={key} initrd=ramdisk BOOTIF=${{netX/mac}} {parameters}\ninitrd ramdisk?key={key}\nboot\n"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_cannot_become_commands() {
        for parameters in [
            "a\nshell",
            "a\rshell",
            "a\t||\tshell",
            "a || shell",
            "&& shell",
            "a ; shell",
            "${uuid}",
            "a\\",
            "# a",
        ] {
            assert!(boot_kernel(parameters, "k").is_err(), "{parameters:?}");
        }
        let harmless = r#"a=1;2 url=http://h/?b&&c#d key="x y" $z"#;
        assert!(boot_kernel(harmless, "k").unwrap().lines().nth(1).unwrap().ends_with(harmless));
    }
}
