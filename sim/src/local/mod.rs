//! Throwaway servers on loopback: the etcd of `ironlease demo --cluster` and of the tests.

mod etcd;
mod etcd_member;
mod port;

use std::path::{Path, PathBuf};
use std::{env, fs, io};

pub use self::etcd::{LocalEtcd, Options, Tls};
pub use self::port::Port;

const LOG_LINES_IN_ERRORS: usize = 10;

/// The file that the environment's `variable` names, or else the program `name` on `PATH`.
pub fn find_program(name: &str, variable: &str, script: &str) -> io::Result<PathBuf> {
    let (candidates, problem) = match env::var_os(variable).filter(|path| !path.is_empty()) {
        Some(path) => (vec![path.into()], format!("{variable} does not name a file")),
        None => (
            env::split_paths(&env::var_os("PATH").unwrap_or_default()).map(|it| it.join(name)).collect(),
            format!("{name} is not on PATH"),
        ),
    };
    let message =
        format!("{problem}: put {script} before the command to fetch {name}, or set {variable} to its path");
    let found = candidates.into_iter().find(|path| path.is_file());
    std::path::absolute(found.ok_or(io::Error::new(io::ErrorKind::NotFound, message))?)
}

/// An error that says `what` a server did, with the end of its log.
pub fn failure(what: &str, log: &Path) -> io::Error {
    let log = fs::read_to_string(log).unwrap_or_default();
    let lines: Vec<_> = log.lines().collect();
    let tail = lines[lines.len().saturating_sub(LOG_LINES_IN_ERRORS)..].join("\n");
    io::Error::other(format!("{what}. Its log ends:\n{tail}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_missing_program_names_the_script_that_fetches_it() {
        // The second variable is set, and names no file.
        for variable in ["ABSENT_BINARY", "PATH"] {
            let error = super::find_program("absent", variable, "scripts/with-absent").unwrap_err();
            assert!(error.to_string().contains("scripts/with-absent"), "{error}");
        }
    }
}
