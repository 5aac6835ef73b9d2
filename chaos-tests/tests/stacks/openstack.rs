//! The unmodified `openstack` and `baremetal` clients.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use ironlease::local::TIMEOUT;
use tokio::process::Command;

use crate::cloud::{Cloud, HEAT, examples};

impl Cloud {
    /// Runs `openstack stack ARGUMENTS` among the examples.
    pub async fn stack(&self, arguments: &str) -> Result<String> {
        self.stack_in(&examples(), arguments).await
    }

    /// Returns what it printed, or fails with that.
    pub async fn stack_in(&self, directory: &Path, arguments: &str) -> Result<String> {
        self.run_client("openstack", HEAT, directory, &format!("stack {arguments}")).await
    }

    pub async fn baremetal(&self, arguments: &str) -> Result<String> {
        self.run_client("baremetal", "", &examples(), arguments).await
    }

    async fn run_client(
        &self,
        program: &str,
        root: &str,
        directory: &Path,
        arguments: &str,
    ) -> Result<String> {
        let mut command = Command::new(program);
        // None of the caller's clouds, proxies or credentials may apply.
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.env("HOME", Path::new(env!("CARGO_TARGET_TMPDIR")).join("openstack-home"));
        command.env("OS_AUTH_TYPE", "none").env("OS_ENDPOINT", format!("{}{root}", self.client().url()));
        command.args(arguments.split_whitespace()).current_dir(directory).kill_on_drop(true);
        let output = tokio::time::timeout(TIMEOUT, command.output())
            .await
            .with_context(|| format!("`{program} {arguments}` did not end"))?
            .with_context(|| format!("cannot run `{program}`; run the tests under scripts/with-clients"))?;
        let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        ensure!(output.status.success(), "`{program} {arguments}` failed: {printed}");
        Ok(printed)
    }
}
